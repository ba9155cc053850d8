"""`gpugate sandbox faults` lists the entries of `sandbox/hardware/faults/`."""

import click

from sandbox.hardware.faults import all_faults


@click.command("faults")
def command() -> None:
    """List the faults that can be injected."""
    width = max(map(len, all_faults()))
    for name, fault in sorted(all_faults().items()):
        click.echo(f"{name:<{width}}  {fault.summary}")
