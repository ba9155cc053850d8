import click

from cli import options
from cli.connection import connect
from cli.holds import listing
from cli.holds.cancel import cancel_hold
from cli.holds.create import create_hold
from cli.holds.times import read_period
from cli.views import terminal
from gpugate.api.maintenance import MAX_NODES, MaintenanceSpec
from gpugate.kube.client import Api
from gpugate.util.errors import InputError
from monitor.controller import orders


@click.command()
@click.argument("nodes", metavar="[NODE]...", nargs=-1)
@click.option("--reason", help="Why, for whoever finds a node held. A new hold needs it.")
@click.option("--drain", is_flag=True, help="Also evict their GPU pods, as any drain would.")
@click.option(
    "--at",
    metavar="TIME",
    help="Plan a window that begins then, as in 2027-01-05T22:00Z or +3h. Without --until, a reboot ends it.",
)
@click.option("--until", metavar="TIME", help="End the hold or the window then. +3h counts from now.")
@click.option("--list", "list_", is_flag=True, help="Show the holds and windows of all nodes, or of these.")
@click.option("--cancel", metavar="NAME", help="Delete this hold or window, for all of its nodes.")
@options.output
@options.kubeconfig
@options.context
def command(
    nodes: tuple[str, ...],
    reason: str | None,
    drain: bool,
    at: str | None,
    until: str | None,
    list_: bool,
    cancel: str | None,
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Take each NODE out of service until `gpugate release`. gpugate starts no repair on it meanwhile.

    It creates a GpuMaintenance. A node can have several, and returns to service when the last has ended.
    """
    describes_a_hold = drain or any(value is not None for value in (reason, at, until))
    if list_ and (describes_a_hold or cancel is not None):
        raise InputError(
            "--list only shows holds, so it takes no --reason, --drain, --at, --until or --cancel"
        )
    if cancel is not None and (describes_a_hold or nodes):
        raise InputError(
            "--cancel takes only the name of a GpuMaintenance; `gpugate release NODE` frees a node"
        )
    if output == "json" and not list_:
        raise InputError("-o json is only for --list")
    if list_:
        _show(connect(kubeconfig, context), nodes, output)
        return
    if cancel is not None:
        cancel_hold(connect(kubeconfig, context), cancel)
        return
    nodes = tuple(dict.fromkeys(nodes))
    if not nodes:
        raise InputError("name the nodes to hold, or give --list or --cancel NAME")
    if len(nodes) > MAX_NODES:
        raise InputError(f"one hold takes at most {MAX_NODES:,} nodes, and {len(nodes):,} are named")
    if reason is None or not reason.strip():
        raise InputError("--reason is missing or empty: say why, for whoever finds the node held")
    api = connect(kubeconfig, context)
    for node in nodes:
        orders.get_gpunode(api, node)
    start, end = read_period(at, until, api.now())
    signature = orders.new_order(api, reason)
    spec = MaintenanceSpec(
        nodes=nodes, reason=signature.reason, requested_by=signature.by, start=start, end=end, drain=drain
    )
    create_hold(api, spec)


def _show(api: Api, nodes: tuple[str, ...], output: str) -> None:
    listed = listing.list_holds(api, nodes)
    for node in set(nodes) - {hold.node for hold in listed.holds}:
        orders.get_gpunode(api, node)  # a mistyped name must not look like a node with no hold
    if output == "json":
        terminal.show_json(listed)
    else:
        terminal.show(terminal.open_console(), listing.render(listed))
