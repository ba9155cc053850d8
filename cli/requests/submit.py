"""Creates a GpuRequest, and reads the answer from that request's own status."""

import time

from cli.requests.collection import GPU_REQUESTS, POLL_INTERVAL
from cli.requests.live_node import LiveNode
from gpugate.api.operator_action import OperatorAction
from gpugate.api.request import RequestAction, RequestSpec, RequestStatus
from gpugate.kube.client import Api
from gpugate.util.errors import GpugateError
from monitor.controller.cache.read_operators import read_request
from monitor.controller.cache.snapshot import Request
from monitor.controller.node.seen import faults_of, incident_of


def request_about(node: LiveNode, action: RequestAction, signature: OperatorAction) -> RequestSpec:
    """Returns a request that names the node's present incident and faults, so it ignores later ones."""
    return RequestSpec(
        node=node.name,
        action=action,
        reason=signature.reason,
        requested_by=signature.by,
        incident=incident_of(node.view),
        faults=faults_of(node.view, node.settings),
    )


def submit(api: Api, spec: RequestSpec, *, dry_run: bool = False) -> Request:
    """Creates the GpuRequest, and returns it as the API server stored it."""
    return read_request(GPU_REQUESTS.create(api, f"{spec.action}-{spec.node}", spec, dry_run=dry_run))


def wait_for_answer(api: Api, request: Request, deadline: float) -> RequestStatus:
    """Returns the request's status once it is final. `deadline` is on the monotonic clock."""
    while True:
        found = GPU_REQUESTS.find(api, request.name)
        if found is None or found["metadata"]["uid"] != request.uid:
            raise GpugateError(
                f"the GpuRequest {request.name} was deleted before its answer could be read. "
                f"See `gpugate why {request.node}`"
            )
        status = read_request(found).status
        if status.is_final:
            return status
        if time.monotonic() >= deadline:
            raise GpugateError(
                f"the GpuRequest {request.name} is recorded, but no controller has carried it out yet: "
                f"is one running? `kubectl delete gpurequest {request.name}` withdraws it"
            )
        time.sleep(POLL_INTERVAL)
