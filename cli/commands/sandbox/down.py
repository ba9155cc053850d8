"""`gpugate sandbox down` ends the cluster that runs in the background."""

import click

from sandbox import background


@click.command("down")
def command() -> None:
    """End the sandbox that `up` started."""
    background.down()
