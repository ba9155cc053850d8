"""`gpugate sandbox inject` breaks a part of a simulated machine."""

import click

from cli import sandboxing
from sandbox.hardware import faults


@click.command("inject")
@click.argument("fault")
@click.argument("node")
@sandboxing.index
def command(fault: str, node: str, index: int) -> None:
    """Inject a fault into a node's simulated hardware.

    `gpugate sandbox faults` lists the faults.

    \b
    Example:
      gpugate sandbox inject xid-79 h100 --index 3
    """
    faults.fault(fault).inject(sandboxing.running_machine(node, index), index)
    click.echo(f"{node}: injected {fault}")
