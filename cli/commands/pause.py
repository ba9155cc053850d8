"""`gpugate pause` records a pause, which the controller then obeys."""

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
    """Stop gpugate from acting on some nodes, or on all.

    While a node is paused, gpugate does not taint it for a fault, and does not drain or repair it. A node
    that is held stays held, and `gpugate hold` still taints a node. If you name no node, the whole fleet is
    paused. `gpugate resume` ends a pause.

    \b
    Examples:
      gpugate pause --reason "driver upgrade"
      gpugate pause gpu-17
    """
    targets = Targets(nodes, selector)
    set_pauses(connect(kubeconfig, context), namespace, targets, reason, paused=True, dry_run=dry_run)
