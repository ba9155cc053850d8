"""Watches the cluster, and remembers every hold and every start of a workload."""

import time
from dataclasses import dataclass

from gpugate.core import names
from gpugate.core.record import Json
from gpugate.kube.client import NODES, Api, namespaced
from gpugate.kube.events import epoch
from gpugate.kube.mirror import Mirror


@dataclass
class Span:
    node: str
    began: float
    ended: float = float("inf")

    def covers(self, node: str, moment: float) -> bool:
        return node == self.node and self.began < moment < self.ended


@dataclass(frozen=True)
class Start:
    node: str
    scheduled: float
    started: float


class Witness:
    def __init__(self, api: Api, namespace: str) -> None:
        self.holds: list[Span] = []
        self.starts: dict[str, Start] = {}
        self._nodes = Mirror(api, NODES, keep=_held_since, on_change=self._on_hold).start()
        self._pods: Mirror[Json] = Mirror(api, namespaced(namespace, "pods"), keep=self._on_pod).start()

    def is_held(self, node: str) -> bool:
        return self._nodes.get(node) is not None

    def held_at(self, node: str, second: float) -> bool:
        """The API cuts its times to whole seconds, so this asks whether all of that second was in a hold."""
        return any(hold.covers(node, second) and hold.covers(node, second + 1) for hold in self.holds)

    def stop(self) -> None:
        self._nodes.stop()
        self._pods.stop()

    def _on_hold(self, node: str, old: float | None, new: float | None) -> None:
        for hold in self.holds:
            if (hold.node, hold.began) == (node, old):
                hold.ended = new or time.time()
        if new:
            self.holds.append(Span(node, new))

    def _on_pod(self, pod: Json) -> None:
        for status in pod["status"].get("containerStatuses", []):
            state = status["state"].get("running") or status["state"].get("terminated") or {}
            if status.get("containerID") and state.get("startedAt"):
                changed = {each["type"]: each["lastTransitionTime"] for each in pod["status"]["conditions"]}
                start = Start(
                    pod["spec"]["nodeName"], epoch(changed["PodScheduled"]), epoch(state["startedAt"])
                )
                self.starts.setdefault(pod["metadata"]["uid"], start)


def _held_since(node: Json) -> float | None:
    since = node["metadata"]["labels"].get(names.HELD_SINCE_LABEL)
    tainted = any(taint["key"] == names.UNHEALTHY_TAINT for taint in node["spec"].get("taints", []))
    return int(since) / 1000 if since and tainted else None
