import time

import click

from cli import options
from gpugate.core.errors import GpugateError
from gpugate.core.names import HELD_LABEL, State
from gpugate.core.text import printable
from gpugate.kube.client import NODES, Api
from monitor.controller import orders


@click.command()
@click.argument("node")
@click.option("--reason", default="", help="For the node's history.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 3600),
    default=30,
    show_default=True,
    help="Seconds to wait for the controller; 0 only records the order.",
)
@options.kubeconfig
@options.context
def command(node: str, reason: str, timeout: float, kubeconfig: str | None, context: str | None) -> None:
    """Give NODE back with no verification. Its present faults count again only if they recur."""
    api = Api.connect(kubeconfig, context)
    gpunode = orders.get_gpunode(api, node)
    spec = gpunode.get("spec", {})
    if spec.get("state", State.HEALTHY) == State.HEALTHY:
        click.echo(f"{node} is not held.")
        return
    order = orders.new_order(api, reason)
    orders.release(api, gpunode, order)
    click.echo(printable(f"{node} is {spec['state']}: {spec.get('message', '')}"))
    if not timeout:
        click.echo("The release is recorded.")
        return
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        spec = orders.get_gpunode(api, node).get("spec", {})
        if spec.get("released") == order.at:
            if spec["state"] != State.HEALTHY:
                raise GpugateError(f"{node} was released, but is {spec['state']} again: {spec['message']}")
            if HELD_LABEL not in api.get(f"{NODES}/{node}")["metadata"].get("labels", {}):
                click.echo(f"{node} is released.")
                return
        time.sleep(0.1)
    raise GpugateError("the release is recorded, but no controller has carried it out yet: is one running?")
