"""Tells a node's agent what hardware the other nodes of its instance type have.

A node's *shape* is that hardware, such as its number of GPUs and of ports.
"""

from gpugate.api.report import Shape
from monitor.controller.cache.snapshot import NodeSnapshot
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effects, Update


def update(ctx: Context) -> Effects:
    """Sets the usual shape for the agent to compare with, but only on a node that may lack some hardware."""
    if ctx.record is None or not ctx.record.inventory.model:
        return
    own = shape_of(ctx.view)
    usual = ctx.fleet.usual_shape(own[0]) if own else None
    falls_short = own and usual and any(value < getattr(usual, name) for name, value in own[1])
    yield Update(usual_shape=usual if falls_short or ctx.record.uneven else None)


def shape_of(view: NodeSnapshot) -> tuple[str, Shape] | None:
    """Returns the name of the group of nodes that this node is compared with, and this node's shape."""
    record, kind = view.record, view.node.instance_type
    if not (kind and record and record.shape):
        return None
    name = f"{kind} {record.inventory.model}"
    if not view.node.fixed_gpu_count:
        # Round the count up to a power of two. Machines are built with 1, 2, 4 or 8 GPUs, so a machine with 3
        # is compared with those that have 4.
        name += f" x{1 << (record.shape.gpus - 1).bit_length()}"
    return name, record.shape
