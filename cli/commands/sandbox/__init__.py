"""`gpugate sandbox` controls a local cluster. Each module in this folder is one subcommand."""

import click

from cli.lazy import LazyGroup


@click.group("sandbox", cls=LazyGroup, package=__name__)
def command() -> None:
    """Try gpugate yourself, on a cluster with simulated GPUs.

    \b
    Examples:
      gpugate sandbox up
      gpugate sandbox inject overheat h100
      gpugate sandbox down
    """
