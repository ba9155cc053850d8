import click

from cli import sandboxing
from sandbox.hardware import faults


@click.command("clear")
@click.argument("fault")
@click.argument("node")
@sandboxing.index
def command(fault: str, node: str, index: int) -> None:
    """Take FAULT out of the simulated hardware of NODE.

    After a failed check or an Xid, the node stays held until `gpugate release NODE`.
    """
    faults.fault(fault).clear(sandboxing.running_machine(node, index), index)
    click.echo(f"{node}: cleared {fault}")
