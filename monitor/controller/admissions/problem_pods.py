"""Tracks the pods of opted-in namespaces that were admitted without checks, or whose check cannot start."""

from typing import NamedTuple

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.checking.policy import Policies
from gpugate.kube.claims import ClaimLookup
from gpugate.kube.client import namespaced
from gpugate.kube.events import epoch
from monitor.controller.admissions.read_admission import (
    Stuck,
    is_unmarked,
    opted_in_since,
    stuck_check,
    wants_checks,
)
from monitor.controller.reconciler import ControllerContext

# Seconds for which a pod counts as recent. Only a pod's Event shows that the pod has been counted, and the
# API server keeps an Event for an hour. So an older pod could be counted twice.
RECENT = 3000


class ProblemPod(NamedTuple):
    namespace: str
    name: str
    uid: str
    created: float
    stuck: Stuck | None = None  # None if the pod was admitted without checks
    by_claims: bool = False  # only the pod's DRA claims can tell whether it should have had checks

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class ProblemPods:
    def __init__(self, context: ControllerContext) -> None:
        self._api, self._own_namespace = context.api, context.namespace
        self._policies = Policies(context.settings)
        self._claims = ClaimLookup(context.api, context.settings.resource_names)
        self._opted_in = context.cache.namespaces.add_store(self._read_namespace)
        self._pods = context.cache.pods.add_store(self._read_pod, self._on_change)
        self._since: dict[ProblemPod, float] = {}
        self.listeners = self._pods.listeners

    def all(self) -> list[ProblemPod]:
        return list(self._since.copy())

    def since(self, problem: ProblemPod) -> float | None:
        """Returns when this problem of the pod was first seen, or None if the pod no longer has it."""
        return self._since.get(problem)

    def live_pod(self, problem: ProblemPod) -> Json | None:
        """Returns the pod from the API server, or None if it is gone or its claims call for no checks."""
        pod = self._api.find(namespaced(problem.namespace, "pods", problem.name))
        if pod is None or pod["metadata"]["uid"] != problem.uid:
            return None
        if problem.by_claims:
            claims = self._claims.of(pod["spec"], problem.namespace)
            return pod if wants_checks(pod, self._policies.of(problem.namespace), claims) else None
        return pod

    def _on_change(self, key: str, old: ProblemPod | None, new: ProblemPod | None) -> None:
        if old:
            del self._since[old]
        if new:
            self._since[new] = self._api.now()

    def _read_namespace(self, namespace: Json) -> float | None:
        """Returns when a namespace opted in to checks, or None if it has not or is exempt."""
        metadata = namespace["metadata"]
        labelled = metadata.get("labels", {}).get(names.PREFLIGHT_LABEL) == names.PREFLIGHT_ENABLED
        exempt = metadata["name"] in ("kube-system", self._own_namespace)
        return opted_in_since(namespace) if labelled and not exempt else None

    def _read_pod(self, pod: Json) -> ProblemPod | None:
        """Returns what went wrong with a pod's admission, or None if nothing did."""
        metadata, phase = pod["metadata"], pod.get("status", {}).get("phase")
        opted_in = self._opted_in.get(metadata["namespace"])
        if opted_in is None or "deletionTimestamp" in metadata:
            return None
        policy, created = self._policies.of(metadata["namespace"]), epoch(metadata["creationTimestamp"])
        problem = ProblemPod(metadata["namespace"], metadata["name"], metadata["uid"], created)
        old = created < max(opted_in, self._api.now() - RECENT)
        # A pod whose check cannot start stays Pending, or fails.
        may_be_stuck = phase == "Pending" or (phase == "Failed" and not old)
        if may_be_stuck and (stuck := stuck_check(pod, policy)):
            return problem._replace(stuck=stuck)
        if old or not is_unmarked(pod):
            return None
        if wants_checks(pod, policy, {}):
            return problem
        return problem._replace(by_claims=True) if pod["spec"].get("resourceClaims") else None
