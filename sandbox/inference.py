"""Creates an inference workload with a Service, and reads which replicas get its traffic."""

from gpugate.api.names import SERVING_LABEL
from gpugate.api.record import Json
from gpugate.kube.client import Api, namespaced
from sandbox.workloads import deployment

NAME = "model"
SERVING = {"app": NAME, SERVING_LABEL: "true"}


def create_replicas(
    api: Api, namespace: str, spec: Json, replicas: int, selector: Json | None = None
) -> None:
    """Creates a Deployment that has opted in, and its Service."""
    made = deployment(NAME, spec, replicas)
    made["spec"]["template"]["metadata"]["labels"] = SERVING
    made["spec"]["selector"] = {"matchLabels": selector or {"app": NAME}}
    api.create(namespaced(namespace, "deployments", group="apps/v1"), made)
    service = {"metadata": {"name": NAME}, "spec": {"selector": SERVING, "ports": [{"port": 8000}]}}
    api.create(namespaced(namespace, "services"), service)


def create_budget(api: Api, namespace: str, selector: Json) -> None:
    """Creates a disruption budget that allows no replica to be evicted."""
    budget = {
        "metadata": {"name": NAME},
        "spec": {"maxUnavailable": 0, "selector": {"matchLabels": selector}},
    }
    api.create(namespaced(namespace, "poddisruptionbudgets", group="policy/v1"), budget)


def endpoints(api: Api, namespace: str) -> set[str]:
    """Returns the names of the pods that the namespace's EndpointSlices list as ready."""
    slices = api.items(namespaced(namespace, "endpointslices", group="discovery.k8s.io/v1"))
    listed = (endpoint for found in slices for endpoint in found.get("endpoints") or ())
    return {endpoint["targetRef"]["name"] for endpoint in listed if endpoint["conditions"].get("ready")}


def events_of(api: Api, namespace: str, pod: str, reason: str) -> list[str]:
    query = {"fieldSelector": f"involvedObject.name={pod},reason={reason}"}
    return [event["message"] for event in api.items(namespaced(namespace, "events"), query)]
