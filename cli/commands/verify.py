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
from cli.verify.report import render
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
    help="[default: deep]",
)
@click.option("--wait", is_flag=True, help="Wait for the results, and exit with 0, 86 or 87.")
@click.option(
    "--last", is_flag=True, help="Start no test: report the latest, such as the burn-in of new nodes."
)
@click.option("--peers", is_flag=True, help="Test only the network between them, with `nccl-peers`.")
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
    """Test the free GPUs of each NODE with every enabled check, and with `compute`. It evicts nothing.

    A failure holds the node, except in the mode observe. A pass gives back one that waited for a repair by
    hand, unless it needs `gpugate release`.
    """
    targets = Targets(nodes, selector).require()
    if last and (level or peers):
        raise InputError("--last starts no test, so it takes no --level and no --peers")
    if peers and level:
        raise InputError("--peers has only one level")
    api = connect(kubeconfig, context)
    chosen = targets.resolve(api)
    if peers and len(chosen) == 1:
        raise InputError("--peers needs two nodes or more, and three to tell whose fault a failure is")
    reader = NodeReader(api, namespace)
    if last:
        for name in nodes:
            reader.read(name).require_known_version()
        report = follow_latest(api, chosen, wait=wait)
    else:
        live = [reader.read(name) for name in chosen]
        if nodes:  # of those that a selector finds, the controller refuses only that node's request
            for node in live:
                node.require_known_version()
        group = PeerGroup(name=f"verify-{secrets.token_hex(5)}", size=len(chosen)) if peers else None
        depth = Level.QUICK if peers else Level(level or Level.DEEP)
        report = follow_requests(api, _request_tests(api, live, depth, group, reason), wait=wait)
    if output == "json":
        show_json(report)
    else:
        show(open_console(), render(report, api.now()))
    if wait and report.verdict:
        raise SystemExit(EXIT_STATUS[report.verdict])
    if not report.verdict and output == "text":
        click.echo("To wait for the results, repeat the command with --last --wait in place of any --level.")


def _request_tests(
    api: Api, nodes: Sequence[LiveNode], level: Level, peers: PeerGroup | None, reason: str
) -> list[Request]:
    """Creates a GpuRequest for each node. If that fails part of the way, the error says which ones exist."""
    signature = pauses.new_action(api, reason)
    created: list[Request] = []
    try:
        for node in nodes:
            spec = request_about(node, RequestAction.VERIFY, signature)
            created.append(submit(api, spec.replace(level=level, peers=peers)))
    except GpugateError as error:
        if not created:
            raise
        tested = some([request.node for request in created])
        raise GpugateError(
            f"{error}\nA test was requested only for {tested}; `kubectl get gpurequests` lists the requests."
        ) from error
    return created
