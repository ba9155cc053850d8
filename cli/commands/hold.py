"""`gpugate hold` checks its flags, and hands the work to one of the modules in `cli/holds/`."""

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
@click.option(
    "--reason", help="Why the nodes are held, for whoever finds them so. A new hold needs a reason."
)
@click.option(
    "--drain", is_flag=True, help="Also evict the nodes' GPU pods, by the rules of any other drain."
)
@click.option(
    "--at",
    metavar="TIME",
    help="Plan a maintenance window that begins at this time, such as 2027-01-05T22:00Z or +3h. "
    "Without --until, a reboot ends the window.",
)
@click.option(
    "--until",
    metavar="TIME",
    help="End the hold or the window at this time. A duration such as +3h counts from now.",
)
@click.option(
    "--max-unavailable",
    metavar="COUNT",
    type=click.IntRange(1, MAX_NODES),
    help="Hold this many nodes at a time, idle ones first. The next node's turn begins when a held one has "
    "been rebooted or released, and has passed its test. No turn begins before --at or after --until.",
)
@click.option(
    "--list",
    "list_",
    is_flag=True,
    help="Show the holds and maintenance windows of these nodes, or of all nodes.",
)
@click.option(
    "--cancel", metavar="NAME", help="Delete this GpuMaintenance, which ends it for all of its nodes."
)
@click.option(
    "--follow",
    metavar="NAME",
    help="Show the progress of this rolling maintenance until it is complete or stops.",
)
@click.option(
    "--continue",
    "continue_",
    metavar="NAME",
    help="Let this rolling maintenance go on without the nodes that stopped it.",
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
    """Take nodes out of service, now or at a planned time.

    A held node takes no new GPU pods, and gpugate starts no repair on it. Its running pods stay unless you
    give --drain. The hold lasts until `gpugate release`.

    With --at, this plans a maintenance window instead. With --max-unavailable, it starts a rolling
    maintenance, which holds a few nodes at a time.

    Each of these is stored as a GpuMaintenance. A node can have several, and returns to service when the last
    one has ended.

    \b
    Examples:
      gpugate hold gpu-17 --drain --reason "fan noise"
      gpugate hold gpu-17 --at +2h --until +6h --reason firmware
      gpugate hold -l pool=a --drain --max-unavailable 2 --reason firmware
      gpugate hold --list
    """
    targets = Targets(nodes, selector)
    describes_a_hold = drain or any(value is not None for value in (reason, at, until, max_unavailable))
    names = {"--cancel": cancel, "--follow": follow, "--continue": continue_}
    name_flags = [flag for flag, name in names.items() if name is not None]
    _check_combination(targets, name_flags, list_=list_, describes_a_hold=describes_a_hold)
    if dry_run and (list_ or follow is not None):
        raise InputError("--list and --follow change nothing, so they take no --dry-run")
    if output == "json" and not list_:
        raise InputError("-o json is only for --list")
    if not (list_ or name_flags):
        _check_new_hold(targets, reason)

    api = connect(kubeconfig, context)
    if list_:
        _show_holds(api, targets, output)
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


def _check_combination(
    targets: Targets, name_flags: list[str], *, list_: bool, describes_a_hold: bool
) -> None:
    """Raises an error if the flags ask for two different things.

    `name_flags` lists which of --cancel, --follow and --continue were given.
    """
    if list_ and (describes_a_hold or name_flags):
        raise InputError("--list only shows holds, so it takes only nodes, -l and -o")
    if name_flags and (describes_a_hold or targets or len(name_flags) > 1):
        raise InputError(
            f"{name_flags[0]} takes only the name of a GpuMaintenance; `gpugate release NODE` frees a node"
        )


def _check_new_hold(targets: Targets, reason: str | None) -> None:
    if not targets:
        raise InputError("name the nodes to hold, or give -l SELECTOR, --list or --cancel NAME")
    _check_count(len(set(targets.names)))
    if reason is None or not reason.strip():
        raise InputError("--reason is missing or empty: say why, for whoever finds the node held")


def _check_count(count: int) -> None:
    if count > MAX_NODES:
        raise InputError(
            f"one hold takes at most {MAX_NODES:,} nodes, but you chose {count:,}. "
            "Split them, for example by zone"
        )


def _show_holds(api: Api, targets: Targets, output: str) -> None:
    listed = listing.list_holds(api, set(targets.resolve(api) if targets.selector else targets.names))
    for node in set(targets.names) - {hold.node for hold in listed.holds}:
        # This raises an error for an unknown node, so that a typo does not look like a node with no hold.
        pauses.get_gpunode(api, node)
    if output == "json":
        terminal.show_json(listed)
    else:
        terminal.show(terminal.open_console(), listing.render(listed))
