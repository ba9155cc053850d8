import click

from cli import sandboxing
from sandbox.hardware import faults


@click.command("clear")
@click.argument("fault")
@click.argument("node")
@sandboxing.index
def command(fault: str, node: str, index: int) -> None:
    """Take FAULT out of the simulated hardware of NODE.

    A fault that the kernel log announced, such as an Xid, holds the node until `gpugate release NODE`.
    """
    faults.fault(fault).clear(sandboxing.running_machine(node, index), index)
    click.echo(f"{node}: cleared {fault}")
