"""Creates Kubernetes Events, and converts between the API's timestamps and epoch seconds."""

import logging
from datetime import UTC, datetime

from gpugate.api.record import Json
from gpugate.kube.client import Api, ApiError, namespaced
from gpugate.util.text import printable

log = logging.getLogger(__name__)


def timestamp(seconds: float) -> str:
    """Formats epoch seconds as the API writes a time."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def epoch(stamp: str | None) -> float:
    """Converts one of the API's times to epoch seconds. A time that is not set becomes 0."""
    return datetime.fromisoformat(stamp).timestamp() if stamp else 0


def node_reference(name: str) -> Json:
    # The kubelet uses a Node's name as its uid in Events, and `kubectl describe node` looks for that.
    return {"apiVersion": "v1", "kind": "Node", "name": name, "uid": name}


def pod_reference(namespace: str, name: str, uid: str) -> Json:
    return {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid}


def record_event(
    api: Api,
    about: Json,
    *,
    reason: str,
    message: str,
    component: str,
    warning: bool = True,
    annotations: dict[str, str] | None = None,
) -> None:
    """Creates an Event. A failure is only logged, because no step may depend on its Event."""
    try:
        create_event(
            api,
            about,
            reason=reason,
            message=message,
            component=component,
            warning=warning,
            at=api.now(),
            annotations=annotations,
        )
    except ApiError as error:
        log.warning("event not recorded", extra={"reason": reason, "error": str(error)})


def create_event(
    api: Api,
    about: Json,
    *,
    reason: str,
    message: str,
    component: str,
    warning: bool,
    at: float,
    annotations: dict[str, str] | None = None,
) -> None:
    """Creates an Event about the object of an ObjectReference."""
    now = timestamp(at)
    event = {
        "metadata": {"generateName": f"{about['name'][:200]}-"}
        | ({"annotations": annotations} if annotations else {}),
        "involvedObject": about,
        "reason": reason,
        "message": printable(message),
        "type": "Warning" if warning else "Normal",
        "source": {"component": component},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    api.create(namespaced(about.get("namespace", "default"), "events"), event)
