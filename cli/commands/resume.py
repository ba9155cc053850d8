import click

from cli import options
from gpugate.kube.client import Api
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
    """End the pause of NODE, or that of the whole fleet. Each has its own."""
    api = Api.connect(kubeconfig, context)
    changed = orders.set_pause(api, namespace, node, orders.new_order(api, reason), paused=False)
    click.echo(f"{node or 'The fleet'} {'is resumed' if changed else 'had no pause of its own'}.")
    if node and orders.fleet_state(api, namespace).pause:
        click.echo("The whole fleet is still paused; `gpugate resume` ends that.")
