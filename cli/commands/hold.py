import click

from cli import options
from cli.connection import connect
from cli.holds import listing
from cli.holds.cancel import cancel_hold
from cli.holds.create import create_maintenance
from cli.holds.rolls import continue_roll, follow_roll
from cli.holds.times import read_period
from cli.requests.targets import Targets
from cli.views import terminal
from gpugate.api.maintenance import MAX_NODES, MaintenanceSpec
from gpugate.kube.client import Api
from gpugate.util.errors import InputError
from monitor.controller import pauses


@click.command()
@options.nodes
@options.selector
@click.option("--reason", help="Why, for whoever finds a node held. A new hold needs it.")
@click.option("--drain", is_flag=True, help="Also evict their GPU pods, as any drain would.")
@click.option(
    "--at",
    metavar="TIME",
    help="Plan a window that begins then, as in 2027-01-05T22:00Z or +3h. Without --until, a reboot ends it.",
)
@click.option("--until", metavar="TIME", help="End the hold or the window then. +3h counts from now.")
@click.option(
    "--max-unavailable",
    metavar="COUNT",
    type=click.IntRange(1, MAX_NODES),
    help="Roll: hold this many at a time, idle ones first. The next begins when one has rebooted or been "
    "released, and has passed verification. None begins before --at or after --until.",
)
@click.option("--list", "list_", is_flag=True, help="Show the holds and windows of all nodes, or of these.")
@click.option("--cancel", metavar="NAME", help="Delete this hold, window or roll, for all of its nodes.")
@click.option("--follow", metavar="NAME", help="Show this roll's progress until it is complete or stops.")
@click.option(
    "--continue", "continue_", metavar="NAME", help="Let this roll go on without the nodes that stopped it."
)
@options.dry_run
@options.namespace
@options.output
@options.kubeconfig
@options.context
def command(
    nodes: tuple[str, ...],
    selector: str | None,
    reason: str | None,
    drain: bool,
    at: str | None,
    until: str | None,
    max_unavailable: int | None,
    list_: bool,
    cancel: str | None,
    follow: str | None,
    continue_: str | None,
    dry_run: bool,
    namespace: str,
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Take each NODE out of service until `gpugate release`. gpugate starts no repair on it meanwhile.

    It creates a GpuMaintenance. A node can have several, and returns to service when the last has ended.
    """
    targets = Targets(nodes, selector)
    describes_a_hold = drain or any(value is not None for value in (reason, at, until, max_unavailable))
    by_name = {"--cancel": cancel, "--follow": follow, "--continue": continue_}
    given = [option for option, name in by_name.items() if name is not None]
    if list_ and (describes_a_hold or given):
        raise InputError("--list only shows holds, so it takes only nodes, -l and -o")
    if given and (describes_a_hold or targets or given[1:]):
        raise InputError(
            f"{given[0]} takes only the name of a GpuMaintenance; `gpugate release NODE` frees a node"
        )
    if dry_run and (list_ or follow is not None):
        raise InputError("--list and --follow change nothing, so they take no --dry-run")
    if output == "json" and not list_:
        raise InputError("-o json is only for --list")
    if not (list_ or given):
        _check_new_hold(targets, reason)

    api = connect(kubeconfig, context)
    if list_:
        _show(api, targets, output)
    elif cancel is not None:
        cancel_hold(api, namespace, cancel, dry_run=dry_run)
    elif follow is not None:
        follow_roll(api, follow)
    elif continue_ is not None:
        continue_roll(api, continue_, dry_run=dry_run)
    else:
        chosen = targets.resolve(api)
        _check_count(len(chosen))
        start, end = read_period(at, until, api.now())
        signature = pauses.new_action(api, reason or "")
        spec = MaintenanceSpec(
            nodes=tuple(chosen),
            reason=signature.reason,
            requested_by=signature.by,
            start=start,
            end=end,
            drain=drain,
            max_unavailable=max_unavailable,
        )
        create_maintenance(api, namespace, spec, dry_run=dry_run)


def _check_new_hold(targets: Targets, reason: str | None) -> None:
    if not targets:
        raise InputError("name the nodes to hold, or give -l SELECTOR, --list or --cancel NAME")
    _check_count(len(set(targets.names)))
    if reason is None or not reason.strip():
        raise InputError("--reason is missing or empty: say why, for whoever finds the node held")


def _check_count(count: int) -> None:
    if count > MAX_NODES:
        raise InputError(
            f"one hold takes at most {MAX_NODES:,} nodes, and these are {count:,}. Split them, as by zone"
        )


def _show(api: Api, targets: Targets, output: str) -> None:
    listed = listing.list_holds(api, set(targets.resolve(api) if targets.selector else targets.names))
    for node in set(targets.names) - {hold.node for hold in listed.holds}:
        pauses.get_gpunode(api, node)  # a mistyped name must not look like a node with no hold
    if output == "json":
        terminal.show_json(listed)
    else:
        terminal.show(terminal.open_console(), listing.render(listed))
