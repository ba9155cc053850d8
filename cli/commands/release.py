import time
from collections.abc import Sequence

import click

from cli import options
from cli.connection import connect
from cli.holds.find import all_maintenances, has_begun, unfinished
from cli.requests.collection import POLL_INTERVAL
from cli.requests.live_node import NodeReader
from cli.requests.submit import request_about, submit, wait_for_answer
from cli.views.terminal import say
from gpugate.api.names import HELD_LABEL, State
from gpugate.api.request import RequestAction, RequestPhase
from gpugate.kube.events import timestamp
from gpugate.util.errors import GpugateError
from gpugate.util.text import printable
from monitor.controller import orders
from monitor.controller.cache.snapshot import NodeMaintenance, NodeSnapshot


@click.command()
@click.argument("node")
@click.option(
    "--force", is_flag=True, help="Give it back untested. Its present faults count only if they recur."
)
@click.option(
    "--accept-hardware",
    "accept",
    is_flag=True,
    help="Take its present parts as its normal, and stop holding its past against it.",
)
@click.option("--reason", default="", help="For the node's history.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 3600),
    default=30,
    show_default=True,
    help="Seconds to wait for the controller; 0 only records the request.",
)
@options.namespace
@options.kubeconfig
@options.context
def command(
    node: str,
    force: bool,
    accept: bool,
    reason: str,
    timeout: float,
    namespace: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Clear NODE's latched faults and have it verified. It returns to service if it passes.

    It also ends the node's holds, and its windows that have begun. It never cancels a future window.
    """
    api = connect(kubeconfig, context)
    reader = NodeReader(api, namespace)
    live, now = reader.read(node), api.now()
    view, planned = live.view, unfinished(all_maintenances(api), node, now)
    future = [entry for entry in planned if not has_begun(entry, now)]
    to_end = [entry.name for entry in planned if has_begun(entry, now)]
    to_end += [window.source for window in view.spec.maintenance if window.near and not window.by_operator]
    if view.damage and view.damage.newer and not force:
        raise GpugateError(
            f"{node} cannot be verified, as {view.damage.problem}; --force returns it untested"
        )
    if not (to_end or view.damage or (accept and (view.spec.outliers or view.spec.is_distrusted))):
        if view.spec.state is State.HEALTHY and not view.node.held:
            say(f"{node} is not held.")
            _report_future_windows(view, future)
            return
        if view.spec.state is State.MAINTENANCE and _held_for(view, future) and not accept:
            _report_future_windows(view, future)
            raise GpugateError(f"{node} is not released, as it is held only for a window that has not begun")

    spec = request_about(live, RequestAction.RELEASE, orders.new_order(api, reason))
    request = submit(api, spec.replace(maintenance=tuple(to_end), force=force, accept_hardware=accept))
    if view.damage:
        state = view.node.labels.get(HELD_LABEL, "set aside")
        say(f"Releasing {node}, which was {state}: {view.damage.problem}")
    elif view.spec.incident:
        say(f"Releasing {node}, which was {view.spec.state}: {view.spec.message}")
    if not timeout:
        _report_future_windows(view, future)
        say(f"The release is recorded, as the GpuRequest {request.name}.")
        return

    deadline = time.monotonic() + timeout
    answer = wait_for_answer(api, request, deadline)
    if answer.phase is RequestPhase.REFUSED:
        raise GpugateError(
            printable(f"{node} is not released, as {answer.message}. See `gpugate why {node}`")
        )
    for ended in answer.ended:
        say(f"Ended {ended}.")
    view = _wait_until_hold_is_lifted(reader, node, deadline)
    _report_future_windows(view, future)
    if view.spec.state is State.HEALTHY:
        say(f"{node} is released.")
    elif force and view.spec.state is State.MAINTENANCE:
        raise GpugateError(printable(f"{node} is not back in service: {answer.message}"))
    elif force:
        raise GpugateError(printable(f"{node} was released, but is {view.spec.state}: {view.spec.message}"))
    else:
        say(f"{node}: {answer.message}. `gpugate why {node}` shows how it stands.")


def _wait_until_hold_is_lifted(reader: NodeReader, node: str, deadline: float) -> NodeSnapshot:
    """Returns the node once its Node object agrees with a Healthy record, or at once in any other state."""
    while True:
        view = reader.read(node).view
        if view.spec.state is not State.HEALTHY or not view.node.held:
            return view
        if time.monotonic() >= deadline:
            raise GpugateError(f"{node} was released, but its hold is not lifted yet. See `gpugate doctor`")
        time.sleep(POLL_INTERVAL)


def _held_for(view: NodeSnapshot, future: Sequence[NodeMaintenance]) -> list[NodeMaintenance]:
    """Returns the future windows that are so near that the node already takes no new work."""
    near = {window.uid for window in view.spec.maintenance if window.near}
    return [entry for entry in future if entry.uid in near]


def _report_future_windows(view: NodeSnapshot, future: Sequence[NodeMaintenance]) -> None:
    holding = _held_for(view, future)
    for entry in future:
        effect = f", and already keeps {entry.node} held" if entry in holding else ""
        say(
            f"The window at {timestamp(entry.start or 0)} ({entry.note}) stays{effect}. "
            f"`gpugate hold --cancel {entry.name}` cancels it."
        )
