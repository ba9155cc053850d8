"""The options and checks that `gpugate demo` and the subcommands of `gpugate sandbox` share."""

import click

from gpugate.util.errors import GpugateError, InputError
from sandbox.copied_reports import require_agent
from sandbox.hardware.machine import Machine
from sandbox.paths import machines_dir, run_dir
from sandbox.tiers import TIERS

_MAX_NODES_NAMED = 8

tier = click.option(
    "--tier",
    type=click.Choice(TIERS),
    help="full runs real kubelets and needs root; control-plane runs no pods.  "
    "[default: full for root, else control-plane]",
)
index = click.option(
    "--index", type=click.IntRange(min=0), default=0, help="The number of the GPU or port.  [default: 0]"
)


def require_sandbox() -> None:
    """Raises an error unless a sandbox is up."""
    if not (run_dir() / "kubeconfig").exists():
        raise GpugateError("no sandbox is up; start one with `make up` or `gpugate sandbox up`")


def running_machine(node: str, index: int) -> Machine:
    """Returns a node's simulated machine.

    Raises an error unless the node runs a real agent, and `index` is below its number of GPUs.
    """
    require_sandbox()
    nodes = sorted((folder.name for folder in machines_dir().glob("*")), key=lambda name: (len(name), name))
    if node not in nodes:
        more = f", and {len(nodes) - _MAX_NODES_NAMED} more" if len(nodes) > _MAX_NODES_NAMED else ""
        raise InputError(
            f"there is no node {node!r}; the nodes are: {', '.join(nodes[:_MAX_NODES_NAMED])}{more}"
        )
    machine = Machine(machines_dir() / node)
    if index >= (count := len(machine.uuids())):
        raise InputError(f"--index must be under {count}, which is the number of the node's GPUs")
    require_agent(machine)
    return machine
