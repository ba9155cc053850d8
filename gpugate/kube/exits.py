"""Reads when a pod's program started and how it ended, for the controller and for `gpugate why`."""

from typing import NamedTuple

from gpugate.api.record import Json
from gpugate.checking.termination import last_termination
from gpugate.kube.events import epoch, timestamp
from gpugate.kube.pods import check_containers, sidecars


class Exit(NamedTuple):
    container: str
    code: int
    reason: str
    started: float  # when the container started, in epoch seconds by the node's clock
    at: float  # when the container exited, by the same clock

    def __str__(self) -> str:
        return f"{self.container} exited with {self.code} at {timestamp(self.at)}"


def error_exit(pod: Json) -> Exit | None:
    """Returns the latest exit with an error of one of the pod's own containers.

    Checks and sidecars do not count. Nor does a container that ended because its pod was told to stop.
    """
    status = pod.get("status", {})
    exits = [
        Exit(
            container["name"],
            ended["exitCode"],
            ended.get("reason", ""),
            epoch(ended.get("startedAt")),
            epoch(ended.get("finishedAt")),
        )
        for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
        if (ended := last_termination(container)) and ended["exitCode"] and ended.get("finishedAt")
    ]
    if not exits or status.get("phase") == "Succeeded":
        return None
    ignored = {*check_containers(pod), *(sidecar["name"] for sidecar in sidecars(pod["spec"]))}
    stopped = _stopped_at(pod)
    own = (found for found in exits if found.container not in ignored and found.at < stopped)
    return max(own, key=lambda found: found.at, default=None)


def _stopped_at(pod: Json) -> float:
    """Returns when the pod was deleted or disrupted, or infinity."""
    metadata, times = pod["metadata"], [float("inf")]
    if "deletionTimestamp" in metadata:
        times.append(epoch(metadata["deletionTimestamp"]) - metadata.get("deletionGracePeriodSeconds", 0))
    if condition := disruption(pod):
        times.append(epoch(condition.get("lastTransitionTime")))
    return min(times)


def disruption(pod: Json) -> Json | None:
    """Returns the condition of a pod that was evicted or preempted, or whose node shut down."""
    conditions = pod.get("status", {}).get("conditions", ())
    return next((c for c in conditions if (c["type"], c.get("status")) == ("DisruptionTarget", "True")), None)


def program_start(pod: Json) -> float:
    """Returns when one of the pod's app containers last started, or 0 if none has."""
    states = (
        state
        for container in pod.get("status", {}).get("containerStatuses", ())
        for state in (*container.get("state", {}).values(), *container.get("lastState", {}).values())
    )
    return max((epoch(state.get("startedAt")) for state in states), default=0)
