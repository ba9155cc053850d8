import time

import click

from cli import options
from cli.connection import connect
from cli.requests.collection import CONTROLLER_TIMEOUT
from cli.requests.live_node import NodeReader
from cli.requests.submit import request_about, submit, wait_for_answer
from gpugate.api.request import RequestAction, RequestPhase
from gpugate.util.errors import GpugateError
from gpugate.util.text import printable
from monitor.controller import orders


@click.command()
@click.argument("node")
@options.reason
@options.namespace
@options.kubeconfig
@options.context
def command(node: str, reason: str, namespace: str, kubeconfig: str | None, context: str | None) -> None:
    """Say that you have seen NODE. Its alerts are quiet until its state or its faults change."""
    api = connect(kubeconfig, context)
    live = NodeReader(api, namespace).read(node)
    live.require_known_version()
    spec = live.view.spec
    if not (spec.incident or spec.outliers or spec.intermittent):
        click.echo(f"{node} has nothing to acknowledge.")
        return
    request = submit(api, request_about(live, RequestAction.ACKNOWLEDGE, orders.new_order(api, reason)))
    answer = wait_for_answer(api, request, time.monotonic() + CONTROLLER_TIMEOUT)
    if answer.phase is RequestPhase.REFUSED:
        raise GpugateError(
            printable(f"{node} is not acknowledged, as {answer.message}. See `gpugate why {node}`")
        )
    click.echo(f"{node} is acknowledged. Its alerts are quiet until something changes.")
