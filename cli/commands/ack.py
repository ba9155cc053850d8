"""`gpugate ack` creates a GpuRequest for each node, and waits for the controller's answers."""

import time

import click

from cli import options
from cli.connection import connect
from cli.requests.collection import CONTROLLER_TIMEOUT
from cli.requests.live_node import NodeReader
from cli.requests.submit import request_about, submit, wait_for_answer
from cli.requests.targets import Failures, Targets
from cli.views.terminal import say
from gpugate.api.request import RequestAction, RequestPhase
from gpugate.util.errors import GpugateError
from monitor.controller import pauses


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
    """Acknowledge a node's fault, to quiet its alerts and pages.

    The acknowledgement lasts until the node's incident ends, gets worse, or needs a human for the first time.
    Your own holds, drains, tests and releases do not end it.

    \b
    Example:
      gpugate ack gpu-17 --reason "ticket 4711"
    """
    targets = Targets(nodes, selector).require()
    api = connect(kubeconfig, context)
    chosen, reader = targets.resolve(api), NodeReader(api, namespace)
    signature = pauses.new_action(api, reason)
    failures = Failures()
    requests = []
    for node in chosen:
        with failures.of(node):
            live = reader.read(node)
            live.require_known_version()
            spec = live.view.spec
            if not (spec.incident or spec.marked_parts):
                say(f"{node} has nothing to acknowledge.")
                continue
            request = submit(api, request_about(live, RequestAction.ACKNOWLEDGE, signature), dry_run=dry_run)
            if dry_run:
                state = f"{spec.state}: {spec.message}" if spec.message else spec.state
                say(f"{node} would be acknowledged. It is {state}")
            else:
                requests.append(request)
    deadline = time.monotonic() + CONTROLLER_TIMEOUT
    for request in requests:
        node = request.node
        with failures.of(node):
            answer = wait_for_answer(api, request, deadline)
            if answer.phase is RequestPhase.REFUSED:
                raise GpugateError(
                    f"{node} is not acknowledged, as {answer.message}. See `gpugate why {node}`"
                )
            say(f"{node} is acknowledged. Its alerts are quiet unless it gets worse.")
    failures.raise_any(len(chosen))
