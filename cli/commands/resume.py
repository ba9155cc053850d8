"""`gpugate resume` ends a pause, or resumes a fault that many nodes have had."""

import time
from collections.abc import Collection

import click

from cli import options
from cli.connection import connect
from cli.requests.pause import set_pauses
from cli.requests.targets import Targets
from cli.views import fleet
from cli.views.installation import if_allowed, installed_settings
from cli.views.terminal import counted, say, some
from gpugate.api.stored import open_spec
from gpugate.kube.client import GPUNODES, Api
from gpugate.util.errors import InputError
from gpugate.util.text import printable
from monitor.controller import pauses
from monitor.controller.node.breaker import fault_key


@click.command()
@options.nodes
@options.selector
@click.option("--fault", metavar="CODE", help="Reset the circuit breaker for this fault. This ends no pause.")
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
    """End a pause, or reset a fault's circuit breaker.

    If you name no node, this ends the pause of the whole fleet. A node with a pause of its own stays paused
    until you name it.

    The circuit breaker trips when many nodes get the same fault, and stops the drains and repairs for that
    fault. --fault lets them go on where the node's mode allows them, and counts the fault against each
    node's hardware. That works for a day after the fault, even if the nodes are back in service.

    \b
    Examples:
      gpugate resume
      gpugate resume gpu-17
      gpugate resume --fault Xid79
    """
    targets = Targets(nodes, selector)
    if targets and fault is not None:
        raise click.UsageError("a fault is resumed for all nodes: give NODE or --fault, not both")
    api = connect(kubeconfig, context)
    if fault is not None:
        _resume_fault(api, namespace, fault, reason, dry_run=dry_run)
    else:
        changed = set_pauses(api, namespace, targets, reason, paused=False, dry_run=dry_run)
        if not targets:
            _report_paused_nodes(api)
            if not changed:  # the fleet was not paused, so the operator may have meant the circuit breaker
                _report_tripped_faults(api, namespace)
    if (targets or fault) and pauses.fleet_state(api, namespace).pause:
        click.echo("The whole fleet is still paused; `gpugate resume` ends that pause.")


def _report_paused_nodes(api: Api) -> None:
    if paused := if_allowed(lambda: pauses.paused_nodes(api)):
        say(f"These nodes keep a pause of their own: {some(paused)}. `gpugate resume NODE` ends one.")


def _report_tripped_faults(api: Api, namespace: str) -> None:
    if tripped := _tripped_faults(api, namespace):
        codes = ", ".join(sorted(tripped))
        click.echo(printable(f"The circuit breaker has tripped for {codes}; --fault CODE resumes a fault."))


def _tripped_faults(api: Api, namespace: str) -> dict[str, set[str]]:
    """Returns, by fault code, the nodes for which the circuit breaker has stopped drains and repairs."""
    sources = fleet.sources(api, installed_settings(api, namespace), usage=False)
    return fleet.nodes_by_tripped_fault(fleet.read_once(api, sources))


def _widespread_faults(api: Api) -> dict[str, set[str]]:
    """Returns, by fault code, the nodes with an incident that counts as widespread until it is resumed."""
    found: dict[str, set[str]] = {}
    for gpunode in api.items(GPUNODES):
        spec, _ = open_spec(gpunode.get("spec", {}))
        for code in spec.resumable_codes(time.time()):
            found.setdefault(code, set()).add(gpunode["metadata"]["name"])
    return found


def _matching_code(typed: str, tripped: Collection[str], widespread: Collection[str]) -> str:
    """Returns the code that the operator means. For example, `xid-79` matches Xid79."""
    wanted, codes = fault_key(typed.rpartition("/")[2]).replace("_", ""), sorted({*tripped, *widespread})
    for code in codes:
        if fault_key(code).replace("_", "") == wanted:
            return code
    others = f"; these faults can be resumed: {', '.join(codes)}" if codes else ", or for any other fault"
    problem = f"there is nothing to resume, as the circuit breaker is not tripped for {typed[:80]!r}"
    raise InputError(printable(problem + others))


def _resume_fault(api: Api, namespace: str, fault: str, reason: str, *, dry_run: bool) -> None:
    """Resumes the fault, and also each tripped fault whose nodes all have this fault too.

    One failure of a GPU often has several codes, and any code that stayed tripped would keep the repairs
    stopped. A fault that no node has any more can be resumed too.
    """
    tripped, widespread = _tripped_faults(api, namespace), _widespread_faults(api)
    code = _matching_code(fault, tripped, widespread)
    nodes = tripped.get(code, set())
    related = sorted(other for other in tripped if other != code and tripped[other] <= nodes)
    pauses.resume_faults(api, namespace, [code, *related], pauses.new_action(api, reason), dry_run=dry_run)
    is_reset = "would be reset" if dry_run else "is reset"
    if nodes:
        say(f"The circuit breaker {is_reset} for {code}, on {_listed(nodes)}.")
    if related:
        say(f"It {is_reset} for {', '.join(related)} too, which only the same nodes have.")
    if earlier := widespread.get(code, set()) - nodes:
        counts = "would count" if dry_run else "now counts"
        say(f"An earlier {code} {counts} as the node's own fault on {_listed(earlier)}.")
        say("Such a fault can put its node on probation, and no longer counts towards the circuit breaker.")


def _listed(nodes: Collection[str]) -> str:
    return f"{counted(len(nodes), 'node')}: {some(sorted(nodes))}"
