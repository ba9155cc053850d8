import click

from cli.lazy import LazyGroup


@click.group("sandbox", cls=LazyGroup, package=__name__)
def command() -> None:
    """Run a local cluster with simulated GPUs."""
