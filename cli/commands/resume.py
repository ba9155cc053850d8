import click

from cli import options
from cli.connection import connect
from cli.requests.pause import set_pauses
from cli.requests.targets import Targets
from cli.views import fleet
from cli.views.installation import if_allowed, installed_settings
from cli.views.terminal import counted, say, some
from gpugate.kube.client import Api
from gpugate.util.errors import InputError
from gpugate.util.text import printable
from monitor.controller import pauses
from monitor.controller.node.breaker import fault_key


@click.command()
@options.nodes
@options.selector
@click.option(
    "--fault", metavar="CODE", help="Lift the brake on this fault, such as Xid79, and end no pause."
)
@options.reason
@options.dry_run
@options.namespace
@options.kubeconfig
@options.context
def command(
    nodes: tuple[str, ...],
    selector: str | None,
    fault: str | None,
    reason: str,
    dry_run: bool,
    namespace: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """End the pause of each NODE or of the whole fleet, or the brake on one fault. Each is on its own."""
    targets = Targets(nodes, selector)
    if targets and fault is not None:
        raise click.UsageError("a brake is lifted for all nodes: give NODE or --fault, not both")
    api = connect(kubeconfig, context)
    if fault is not None:
        _lift_brake(api, namespace, fault, reason, dry_run=dry_run)
    else:
        changed = set_pauses(api, namespace, targets, reason, paused=False, dry_run=dry_run)
        if not targets and (paused := if_allowed(lambda: pauses.paused_nodes(api))):
            say(f"These nodes keep a pause of their own: {some(paused)}. `gpugate resume NODE` ends one.")
        if not (targets or changed) and (braked := _braked(api, namespace)):
            click.echo(printable(f"The brake is on for {', '.join(sorted(braked))}; --fault CODE lifts it."))
    if (targets or fault) and pauses.fleet_state(api, namespace).pause:
        click.echo("The whole fleet is still paused; `gpugate resume` ends that.")


def _braked(api: Api, namespace: str) -> dict[str, set[str]]:
    sources = fleet.sources(api, installed_settings(api, namespace), usage=False)
    return fleet.nodes_by_tripped_fault(fleet.read_once(api, sources))


def _lift_brake(api: Api, namespace: str, fault: str, reason: str, *, dry_run: bool) -> None:
    braked = _braked(api, namespace)
    wanted = fault_key(fault.rpartition("/")[2]).replace("_", "")
    code = next((each for each in braked if fault_key(each).replace("_", "") == wanted), None)
    if code is None:
        others = f"; it is on for {', '.join(sorted(braked))}" if braked else ", or for any other fault"
        raise InputError(printable(f"the brake is not on for {fault[:80]!r}{others}"))
    # One failure of a GPU often has several codes, and each would keep the brake on by itself.
    codes = [code, *sorted(each for each in braked if each != code and braked[each] <= braked[code])]
    pauses.resume_faults(api, namespace, codes, pauses.new_action(api, reason), dry_run=dry_run)
    nodes, go_on = sorted(braked[code]), "would go on" if dry_run else "go on"
    click.echo(
        printable(f"Drains and repairs for {code} {go_on}, on {counted(len(nodes), 'node')}: {some(nodes)}.")
    )
    if codes[1:]:
        others, do = ", ".join(codes[1:]), "would" if dry_run else "do"
        click.echo(printable(f"So {do} those for {others}, which only the same nodes have."))
