import click

from cli import options
from cli.connection import connect
from cli.requests.pause import set_pauses
from cli.requests.targets import Targets


@click.command()
@options.nodes
@options.selector
@options.reason
@options.dry_run
@options.namespace
@options.kubeconfig
@options.context
def command(
    nodes: tuple[str, ...],
    selector: str | None,
    reason: str,
    dry_run: bool,
    namespace: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Freeze each NODE, or the whole fleet: holds stay, and nothing new is tainted, evicted or repaired."""
    targets = Targets(nodes, selector)
    set_pauses(connect(kubeconfig, context), namespace, targets, reason, paused=True, dry_run=dry_run)
