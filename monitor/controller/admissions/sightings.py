"""The pods of opted-in namespaces that got in unchecked, or whose check cannot start."""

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
from monitor.controller.reconciler import Shared

# An Event is the record that a pod has been counted, and the API server keeps one for an hour.
RECENT = 3000


class Sighting(NamedTuple):
    namespace: str
    name: str
    uid: str
    created: float
    stuck: Stuck | None = None  # None: the pod got in unchecked
    by_claims: bool = False  # only its claims can tell whether it should have had checks

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Sightings:
    def __init__(self, shared: Shared) -> None:
        self._api, self._own_namespace = shared.api, shared.namespace
        self._policies = Policies(shared.settings)
        self._claims = ClaimLookup(shared.api, shared.settings.resource_names)
        self._opted_in = shared.cache.namespaces.add_store(self._read_namespace)
        self._pods = shared.cache.pods.add_store(self._read_pod, self._on_change)
        self._since: dict[Sighting, float] = {}
        self.listeners = self._pods.listeners

    def all(self) -> list[Sighting]:
        return list(self._since.copy())

    def since(self, sighting: Sighting) -> float | None:
        """Returns when the pod was first seen like this, or None if it no longer is."""
        return self._since.get(sighting)

    def live_pod(self, sighting: Sighting) -> Json | None:
        """Returns the pod as the API server has it, unless it is gone or its claims hold no GPU."""
        pod = self._api.find(namespaced(sighting.namespace, "pods", sighting.name))
        if pod is None or pod["metadata"]["uid"] != sighting.uid:
            return None
        if sighting.by_claims:
            claims = self._claims.of(pod["spec"], sighting.namespace)
            return pod if wants_checks(pod, self._policies.of(sighting.namespace), claims) else None
        return pod

    def _on_change(self, key: str, old: Sighting | None, new: Sighting | None) -> None:
        if old:
            del self._since[old]
        if new:
            self._since[new] = self._api.now()

    def _read_namespace(self, namespace: Json) -> float | None:
        """Returns since when a namespace has been opted in."""
        metadata = namespace["metadata"]
        labelled = metadata.get("labels", {}).get(names.PREFLIGHT_LABEL) == names.PREFLIGHT_ENABLED
        exempt = metadata["name"] in ("kube-system", self._own_namespace)
        return opted_in_since(namespace) if labelled and not exempt else None

    def _read_pod(self, pod: Json) -> Sighting | None:
        metadata, phase = pod["metadata"], pod.get("status", {}).get("phase")
        opted_in = self._opted_in.get(metadata["namespace"])
        if opted_in is None or "deletionTimestamp" in metadata:
            return None
        policy, created = self._policies.of(metadata["namespace"]), epoch(metadata["creationTimestamp"])
        sighting = Sighting(metadata["namespace"], metadata["name"], metadata["uid"], created)
        old = created < max(opted_in, self._api.now() - RECENT)
        # A pod whose check cannot start stays Pending, or fails.
        may_be_stuck = phase == "Pending" or (phase == "Failed" and not old)
        if may_be_stuck and (stuck := stuck_check(pod, policy)):
            return sighting._replace(stuck=stuck)
        if old or not is_unmarked(pod):
            return None
        if wants_checks(pod, policy, {}):
            return sighting
        return sighting._replace(by_claims=True) if pod["spec"].get("resourceClaims") else None
