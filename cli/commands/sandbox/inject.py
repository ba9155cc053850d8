import click

from cli import sandboxing
from sandbox.hardware import faults


@click.command("inject")
@click.argument("fault")
@click.argument("node")
@sandboxing.index
def command(fault: str, node: str, index: int) -> None:
    """Inject FAULT into the simulated hardware of NODE."""
    faults.fault(fault).inject(sandboxing.running_machine(node, index), index)
    click.echo(f"{node}: injected {fault}")
