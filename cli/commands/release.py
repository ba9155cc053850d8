import time

import click

from cli import options
from cli.connection import connect
from cli.holds.find import all_maintenances
from cli.requests.failures import Failures
from cli.requests.live_node import NodeReader
from cli.requests.release import Release
from cli.requests.submit import submit, wait_for_answer
from cli.requests.targets import Targets
from cli.views.terminal import say
from monitor.controller import pauses


@click.command()
@options.nodes
@options.selector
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
    """Clear each NODE's latched faults and have it verified. It returns to service if it passes.

    It also ends the node's holds, its windows that have begun, and its turn in a roll. It never cancels a
    future window or turn.
    """
    targets = Targets(nodes, selector).require()
    api = connect(kubeconfig, context)
    chosen, reader = targets.resolve(api), NodeReader(api, namespace)
    # These are read once and first, so a turn that one of these releases makes room for is not ended too.
    maintenances, now = all_maintenances(api), api.now()
    signature, failures, submitted = pauses.new_action(api, reason), Failures(), []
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
