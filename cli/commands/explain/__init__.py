"""`gpugate explain` judges saved output. Each module in this folder handles one tool."""

import click

from cli.lazy import LazyGroup


@click.group("explain", cls=LazyGroup, package=__name__)
def command() -> None:
    """Judge a saved kernel log, or the output of NVIDIA's tools.

    This needs no cluster and no GPU. It exits with 0 if healthy, 86 if unhealthy, 87 if inconclusive.

    \b
    Example:
      dmesg | gpugate explain kernel-log -
    """
