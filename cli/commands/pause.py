import click

from cli import options
from cli.connection import connect
from monitor.controller import orders


@click.command()
@click.argument("node", required=False)
@options.reason
@options.namespace
@options.kubeconfig
@options.context
def command(
    node: str | None, reason: str, namespace: str, kubeconfig: str | None, context: str | None
) -> None:
    """Freeze NODE, or the whole fleet: holds stay, and nothing new is tainted, evicted or repaired."""
    api = connect(kubeconfig, context)
    changed = orders.set_pause(api, namespace, node, orders.new_order(api, reason), paused=True)
    click.echo(f"{node or 'The fleet'} is {'paused' if changed else 'already paused'}.")
