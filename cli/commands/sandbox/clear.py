"""`gpugate sandbox clear` undoes `gpugate sandbox inject`."""

import click

from cli import sandboxing
from sandbox.hardware import faults


@click.command("clear")
@click.argument("fault")
@click.argument("node")
@sandboxing.index
def command(fault: str, node: str, index: int) -> None:
    """Remove a fault from a node's simulated hardware.

    After a failed check or an Xid, the node stays held until `gpugate release NODE`.

    \b
    Example:
      gpugate sandbox clear overheat h100
    """
    faults.fault(fault).clear(sandboxing.running_machine(node, index), index)
    click.echo(f"{node}: cleared {fault}")
