"""Watches tests for `gpugate verify` until they have begun, or with --wait until they have ended."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import click

from cli.requests.collection import CONTROLLER_TIMEOUT, GPU_REQUESTS
from cli.verify.report import NodeReport, Report, report_latest_test, report_request, summarise
from gpugate.api.findings import Verdict
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.names import State
from gpugate.api.record import Json
from gpugate.api.request import RequestAction
from gpugate.api.stored import open_spec
from gpugate.kube.client import GPUNODES, REQUESTS, Api, Query
from gpugate.kube.informer import Informer
from gpugate.util.errors import GpugateError
from gpugate.util.text import printable
from monitor.controller.cache.read_operators import read_request
from monitor.controller.cache.snapshot import Request

T = TypeVar("T")

_POLL_INTERVAL = 0.2  # seconds


def follow_requests(api: Api, requests: Sequence[Request], *, wait: bool) -> Report:
    """Reports the results of these GpuRequests, and ignores any other tests that the nodes get meanwhile."""
    known = {request.uid: request for request in requests}

    def read(obj: Json) -> Request | None:
        return read_request(obj) if obj["metadata"]["uid"] in known else None

    def report(request: Request) -> NodeReport:
        current = watched.get(request.name)
        # Remember the latest status, as a finished request may be deleted while other tests still run.
        if current:
            known[request.uid] = current
        spec, status = specs.get(request.node), known[request.uid].status
        if spec is None and not status.is_final:
            return _inconclusive(request.node, State.HEALTHY, "the node was deleted")
        spec = spec or GpuNodeSpec()
        if current is None and not status.is_final:
            return _inconclusive(request.node, spec.state, f"the GpuRequest {request.name} was deleted")
        return report_request(request.node, spec, status, request.spec.level)

    query = _query_for([request.name for request in requests])
    GPU_REQUESTS.require_list(api, query)
    nodes = [request.node for request in requests]
    with _watch(api, REQUESTS, query, read) as watched, _watch_specs(api, nodes) as specs:
        return _poll(lambda: [report(request) for request in requests], wait=wait)


def follow_latest(api: Api, nodes: Sequence[str], *, wait: bool) -> Report:
    """Reports each node's latest test, whoever asked for it."""
    wanted = set(nodes)

    def read(obj: Json) -> Request | None:
        request = read_request(obj)
        return request if request.node in wanted and request.spec.action is RequestAction.VERIFY else None

    def current_reports() -> Iterator[NodeReport]:
        latest = {request.node: request for request in sorted(watched.snapshot().values(), key=_recency)}
        for node in nodes:
            if spec := specs.get(node):
                yield report_latest_test(node, spec, latest.get(node))
            else:
                yield _inconclusive(node, State.HEALTHY, "the node was deleted")

    GPU_REQUESTS.require_list(api)
    with _watch(api, REQUESTS, {}, read) as watched, _watch_specs(api, nodes) as specs:
        return _poll(lambda: list(current_reports()), wait=wait)


def _recency(request: Request) -> tuple[bool, float, float, bool]:
    """Returns a sort key that orders requests by when they ended, and puts unfinished ones last.

    The times have whole seconds only. If two requests tie, the one that ran no test counts as the later,
    because the other needed time for its test.
    """
    status = request.status
    finished = status.finished_at.timestamp() if status.finished_at else 0
    return not status.is_final, finished, request.created, status.test is None


def _poll(current_reports: Callable[[], list[NodeReport]], *, wait: bool) -> Report:
    """Returns the report once the controller has seen every request.

    With `wait`, it returns only once all tests have ended, and prints each change to standard error.
    """
    printed: dict[str, str] = {}
    pending_since: dict[str, float] = {}
    while True:
        nodes, now = current_reports(), time.monotonic()
        for node in nodes:
            line = node.verdict or node.note
            if wait and printed.get(node.name) != line:
                printed[node.name] = line
                click.echo(printable(f"{node.name}: {line}"), err=True)
        pending_since = {node.name: pending_since.get(node.name, now) for node in nodes if not node.taken}
        # Give up if any request has waited too long for the controller.
        if now > min(pending_since.values(), default=now) + CONTROLLER_TIMEOUT:
            raise GpugateError(
                "the request is recorded, but no controller has taken it yet: is one running? "
                "`kubectl get gpurequests` lists the requests"
            )
        report = summarise(nodes)
        if report.verdict or not (wait or pending_since):
            return report
        time.sleep(_POLL_INTERVAL)


@contextmanager
def _watch_specs(api: Api, nodes: Sequence[str]) -> Iterator[Informer[GpuNodeSpec]]:
    """Watches the specs of these nodes' GpuNodes."""
    wanted, query = set(nodes), _query_for(nodes)

    def read(gpunode: Json) -> GpuNodeSpec | None:
        return open_spec(gpunode.get("spec", {}))[0] if gpunode["metadata"]["name"] in wanted else None

    # This read raises an error if the user lacks the right to list. An informer would retry for ever.
    api.get(GPUNODES, {**query, "limit": 1})
    with _watch(api, GPUNODES, query, read) as informer:
        yield informer


@contextmanager
def _watch(api: Api, path: str, query: Query, read: Callable[[Json], T | None]) -> Iterator[Informer[T]]:
    """Runs an informer for the length of the block, which begins once the first list is complete."""
    informer = Informer(api, path, query=query, transform=read).start()
    try:
        informer.synced.wait()
        yield informer
    finally:
        informer.stop()


def _query_for(names: Sequence[str]) -> Query:
    """Returns a query for the named object if there is just one name, and otherwise for all objects.

    A field selector cannot name several objects.
    """
    return {"fieldSelector": f"metadata.name={names[0]}"} if len(names) == 1 else {}


def _inconclusive(node: str, state: State, why: str) -> NodeReport:
    return NodeReport(name=node, state=state, verdict=Verdict.INCONCLUSIVE, note=why)
