"""`gpugate sandbox reboot` stands in for a repair by hand."""

import click

from cli import sandboxing
from sandbox.reboots import reboot


@click.command("reboot")
@click.argument("node")
def command(node: str) -> None:
    """Reboot a node's simulated machine.

    This ends the faults that a real reboot cures.

    \b
    Example:
      gpugate sandbox reboot h100
    """
    reboot(sandboxing.running_machine(node, 0))
    click.echo(f"{node}: rebooted")
