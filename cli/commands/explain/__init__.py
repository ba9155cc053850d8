import click

from cli.lazy import LazyGroup


@click.group("explain", cls=LazyGroup, package=__name__)
def command() -> None:
    """Judge output that you already have. Exits 0 if healthy, 86 if unhealthy, 87 if inconclusive."""
