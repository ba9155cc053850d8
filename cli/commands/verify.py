"""`gpugate verify` requests a test of each node, and reports the results."""

import secrets
from collections.abc import Sequence

import click

from cli import options
from cli.connection import connect
from cli.requests.live_node import LiveNode, NodeReader
from cli.requests.submit import request_about, submit
from cli.requests.targets import Targets
from cli.verdicts import EXIT_STATUS
from cli.verify.follow import follow_latest, follow_requests
from cli.verify.report import Report, render
from cli.views.terminal import open_console, show, show_json, some
from gpugate.api.checks import Level
from gpugate.api.request import PeerGroup, RequestAction
from gpugate.kube.client import Api
from gpugate.util.errors import GpugateError, InputError
from monitor.controller import pauses
from monitor.controller.cache.snapshot import Request


@click.command()
@options.nodes
@options.selector
@click.option(
    "--level",
    type=click.Choice([level.value for level in Level], case_sensitive=False),
    help="How thorough the test is.  [default: deep]",
)
@click.option(
    "--wait",
    is_flag=True,
    help="Wait for the results. Exit with 0 if healthy, 86 if unhealthy, 87 if inconclusive.",
)
@click.option(
    "--last",
    is_flag=True,
    help="Start no test, and report each node's latest one, such as the burn-in of a new node.",
)
@click.option("--peers", is_flag=True, help="Test only the network between the nodes, with `nccl-peers`.")
@options.reason
@options.namespace
@options.output
@options.kubeconfig
@options.context
def command(
    nodes: tuple[str, ...],
    selector: str | None,
    level: str | None,
    wait: bool,
    last: bool,
    peers: bool,
    reason: str,
    namespace: str,
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Test the free GPUs of nodes now. No pod is evicted.

    The test runs every enabled check, and `compute`. A node that fails is held, except in the mode observe.

    A node that was waiting for a repair by hand returns to service if it passes. If it has a manual hold, or
    `compute` has found a miscalculation, it also needs `gpugate release`.

    \b
    Examples:
      gpugate verify gpu-17 --wait
      gpugate verify -l rack=7 --peers --wait
      gpugate verify -l pool=new --last
    """
    targets = Targets(nodes, selector).require()
    _check_flags(level, last=last, peers=peers)
    api = connect(kubeconfig, context)
    chosen = targets.resolve(api)
    if peers and len(chosen) == 1:
        raise InputError("--peers needs two nodes or more, and three to tell which node is at fault")
    reader = NodeReader(api, namespace)
    if last:
        for name in nodes:
            reader.read(name).require_known_version()
        report = follow_latest(api, chosen, wait=wait)
    else:
        live = [reader.read(name) for name in chosen]
        # A named node whose record is from a newer release stops the whole command. With -l, the command goes
        # on, and the controller refuses only that node's request.
        if nodes:
            for node in live:
                node.require_known_version()
        report = follow_requests(api, _request_tests(api, live, level, reason, peers=peers), wait=wait)
    _show_report(report, output, api)
    if wait and report.verdict:
        raise SystemExit(EXIT_STATUS[report.verdict])


def _check_flags(level: str | None, *, last: bool, peers: bool) -> None:
    if last and (level or peers):
        raise InputError("--last starts no test, so it takes no --level and no --peers")
    if peers and level:
        raise InputError("--peers has only one level")


def _show_report(report: Report, output: str, api: Api) -> None:
    if output == "json":
        show_json(report)
        return
    show(open_console(), render(report, api.now()))
    if not report.verdict:
        click.echo("To wait for the results, repeat the command with --last --wait, and without --level.")


def _request_tests(
    api: Api, nodes: Sequence[LiveNode], level: str | None, reason: str, *, peers: bool
) -> list[Request]:
    """Creates a GpuRequest for each node. If that fails halfway, the error names the nodes that got one."""
    group = PeerGroup(name=f"verify-{secrets.token_hex(5)}", size=len(nodes)) if peers else None
    test_level = Level.QUICK if peers else Level(level or Level.DEEP)
    signature = pauses.new_action(api, reason)
    created: list[Request] = []
    try:
        for node in nodes:
            spec = request_about(node, RequestAction.VERIFY, signature)
            created.append(submit(api, spec.replace(level=test_level, peers=group)))
    except GpugateError as error:
        if not created:
            raise
        tested = some([request.node for request in created])
        raise GpugateError(
            f"{error}\nA test was requested only for {tested}; `kubectl get gpurequests` lists the requests."
        ) from error
    return created
