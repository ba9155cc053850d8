"""`gpugate release` creates a GpuRequest for each node, and reports the controller's answers."""

import time

import click

from cli import options
from cli.connection import connect
from cli.holds.find import all_maintenances
from cli.requests.live_node import NodeReader
from cli.requests.release import Release
from cli.requests.submit import submit, wait_for_answer
from cli.requests.targets import Failures, Targets
from cli.views.terminal import say
from monitor.controller import pauses


@click.command()
@options.nodes
@options.selector
@click.option(
    "--force",
    is_flag=True,
    help="Return the node untested. Its present faults count again only if they recur.",
)
@click.option(
    "--accept-hardware",
    "accept",
    is_flag=True,
    help="Accept the node's present parts as normal for it, and stop counting its past faults against it.",
)
@click.option("--reason", default="", help="Why you release the node. It goes into the node's history.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 3600),
    default=30,
    show_default=True,
    help="Seconds to wait for the controller; 0 only records the request.",
)
@options.dry_run
@options.namespace
@options.kubeconfig
@options.context
def command(
    nodes: tuple[str, ...],
    selector: str | None,
    force: bool,
    accept: bool,
    reason: str,
    timeout: float,
    dry_run: bool,
    namespace: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Return held nodes to service, once they pass a test.

    Run this after you have repaired a node. gpugate clears the faults that it remembers, such as an Xid, and
    tests the node. A release repairs nothing.

    It also ends the node's manual holds, its maintenance windows that have begun, and its current turn in a
    rolling maintenance. It never cancels a future window or turn.

    \b
    Examples:
      gpugate release gpu-17 --reason "GPU replaced"
      gpugate release -l rack=7 --dry-run
    """
    targets = Targets(nodes, selector).require()
    api = connect(kubeconfig, context)
    chosen, reader = targets.resolve(api), NodeReader(api, namespace)
    # Read the GpuMaintenances once, before any release. Releasing one node can start the next node's turn in
    # a rolling maintenance, and this command must not end that new turn.
    maintenances, now = all_maintenances(api), api.now()
    signature = pauses.new_action(api, reason)
    failures = Failures()
    submitted = []
    for node in chosen:
        with failures.of(node):
            release = Release.plan(reader.read(node), maintenances, now, force=force, accept=accept)
            if release is None:
                continue
            request = submit(api, release.request(signature), dry_run=dry_run)
            if dry_run:
                release.report_dry_run()
                continue
            release.report_start()
            if timeout:
                submitted.append((release, request))
            else:
                release.report_what_stays(release.live.view)
                say(f"The release is recorded, as the GpuRequest {request.name}.")
    deadline = time.monotonic() + timeout
    for release, request in submitted:
        with failures.of(request.node):
            release.report_answer(wait_for_answer(api, request, deadline), reader, deadline)
    failures.raise_any(len(chosen))
