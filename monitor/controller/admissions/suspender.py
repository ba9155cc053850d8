"""Suspends injection where a check's image cannot be pulled or run, until a probe has done both.

A namespace is suspended only for its own pods' failures. A tenant can make a pull fail, for example by
deleting a pull secret, and must not be able to switch off anyone else's checks that way.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from gpugate.api.record import Json
from gpugate.checking.policy import Policies
from gpugate.config.injection import SuspensionSettings
from gpugate.kube.client import namespaced
from gpugate.kube.events import epoch
from gpugate.kube.suspensions import CONFIG_MAP, Suspension, read_suspensions, suspensions_data
from monitor.controller.admissions.evictor import WaitingPods
from monitor.controller.admissions.image_probe import LABELS, has_worked, probe_name, probe_pod
from monitor.controller.admissions.metrics import Metrics
from monitor.controller.admissions.problem_pods import ProblemPod, ProblemPods
from monitor.controller.events import Event, RecordEvent
from monitor.controller.reconciler import ControllerContext, Reconciler

log = logging.getLogger(__name__)

_LONGEST = 3600.0
_SEVERAL = 2
_BETWEEN_PROBES = 30.0
_TICK = 1.0
# The failure of a pod that was evicted still counts, since its replacement may fail on another node.
_REMEMBERED = 600.0


@dataclass(frozen=True)
class PullFailure:
    namespace: str
    image: str
    node: str
    since: float


@dataclass(frozen=True)
class Ended:
    """The latest suspension of one image in one namespace."""

    at: float
    suspension: Suspension


def to_suspend(
    failures: Iterable[PullFailure],
    current: Collection[Suspension],
    ended: Iterable[Ended],
    settings: SuspensionSettings,
    now: float,
    fleet: int = _SEVERAL,
) -> list[Suspension]:
    """`fleet` is the number of GPU nodes. One node's trouble turns off no checks on the others."""
    suspended = {(each.namespace, each.image) for each in current}
    earlier = {(each.suspension.namespace, each.suspension.image): each for each in ended}
    groups: dict[tuple[str, str], list[PullFailure]] = defaultdict(list)
    for failure in failures:
        key = failure.namespace, failure.image
        # A pod that was stuck before the image came back may be waiting out the kubelet's back-off.
        if key not in suspended and (key not in earlier or failure.since > earlier[key].at):
            groups[key].append(failure)
    return [
        Suspension(
            namespace=namespace,
            image=image,
            node=group[0].node,
            since=now,
            not_before=now + _shortest(earlier.get((namespace, image)), settings, now),
        )
        for (namespace, image), group in groups.items()
        if len({each.node for each in group}) >= min(_SEVERAL, fleet)
        and (len(group) >= settings.pods or now - min(each.since for each in group) >= settings.after)
    ]


def _shortest(earlier: Ended | None, settings: SuspensionSettings, now: float) -> float:
    """The probe cannot use a tenant's pull secret. If that is the fault, each resumption strands pods."""
    if earlier is None or now - earlier.at > _LONGEST:
        return settings.at_least
    return max(
        settings.at_least, min(2 * (earlier.suspension.not_before - earlier.suspension.since), _LONGEST)
    )


class Suspender(Reconciler[None]):
    """Has only one key, since one ConfigMap holds all suspensions."""

    name = "suspensions"
    longest_pause = 5.0

    def __init__(
        self,
        context: ControllerContext,
        problem_pods: ProblemPods,
        waiting: WaitingPods,
        metrics: Metrics,
        record_event: RecordEvent,
        fleet: Callable[[], int],
    ) -> None:
        """`fleet` returns the number of GPU nodes."""
        super().__init__(context)
        settings, namespace = context.settings, context.namespace
        self._waiting, self._metrics, self._fleet = waiting, metrics, fleet
        self._record_event = record_event
        self._failures: dict[str, PullFailure] = {}  # by the pod's namespace and name
        self._of_evicted: deque[tuple[float, PullFailure]] = deque(maxlen=256)
        problem_pods.listeners.append(self._on_problem)
        self._path = namespaced(namespace, "configmaps", CONFIG_MAP)
        self._pods = namespaced(namespace, "pods")
        policy = Policies(settings).of("")
        self._images = {check.image for check in (*policy.catalogue.values(), *policy.on_node.values())}
        self._ended: dict[tuple[str, str], Ended] = {}

    def initial_keys(self) -> Iterable[None]:
        return [None]

    def _on_problem(self, key: str, old: ProblemPod | None, new: ProblemPod | None) -> None:
        if new and new.stuck and new.stuck.for_image and new.stuck.image:
            self._failures[key] = PullFailure(new.namespace, new.stuck.image, new.stuck.node, self._api.now())
            self.enqueue_after(None, _TICK)
        elif (ended := self._failures.pop(key, None)) and old and self._waiting.has_evicted(old.uid):
            self._of_evicted.append((self._api.now(), ended))

    def reconcile(self, key: None) -> None:
        now, failures = self._api.now(), list(self._failures.copy().values())
        if failures:
            failures += [failure for at, failure in self._of_evicted.copy() if now < at + _REMEMBERED]
        suspensions = self._update(failures, now, self._fleet())
        self._metrics.suspended.set(len({suspension.namespace for suspension in suspensions}))
        if failures or suspensions:
            self.enqueue_after(None, _TICK)

    def _update(self, failures: list[PullFailure], now: float, fleet: int) -> tuple[Suspension, ...]:
        """Begins and ends suspensions. Returns those that are now in force."""
        stored = self._api.get(self._path)
        before = read_suspensions(stored)
        selector = ",".join(f"{key}={value}" for key, value in LABELS.items())
        probes = {
            pod["metadata"]["name"]: pod for pod in self._api.items(self._pods, {"labelSelector": selector})
        }
        pulled = {name for name, pod in probes.items() if has_worked(pod)}
        due = [each for each in before if each.not_before <= now]
        over = [each for each in before if each.image not in self._images]
        over += [each for each in due if probe_name(each.image) in pulled and each not in over]
        rules = self._settings.injection.suspension
        begun = to_suspend(failures, before, self._ended.values(), rules, now, fleet)
        after = (*(each for each in before if each not in over), *begun)
        if after != before:
            self._api.replace(self._path, stored | {"data": suspensions_data(after)})
        for each in begun:
            self._announce_start(each)
        for each in over:
            self._ended[each.namespace, each.image] = Ended(now, each)
            self._announce_end(each)
        self._tend_probes(probes, [each for each in due if each not in over], stored)
        return after

    def _tend_probes(self, probes: dict[str, Json], waiting: list[Suspension], stored: Json) -> None:
        wanted = {probe_name(each.image): each for each in waiting}
        for name, pod in probes.items():
            tried = self._api.now() > epoch(pod["metadata"]["creationTimestamp"]) + _BETWEEN_PROBES
            if name not in wanted or (pod["status"]["phase"] == "Failed" and tried):
                self._api.delete(f"{self._pods}/{name}", {"gracePeriodSeconds": 0})
        owner = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "name": CONFIG_MAP,
            "uid": stored["metadata"]["uid"],
        }
        for name in wanted.keys() - probes.keys():
            self._api.create(self._pods, probe_pod(wanted[name], self._settings.images, owner))

    def _announce_start(self, suspension: Suspension) -> None:
        log.error("injection suspended", extra={"namespace": suspension.namespace, "image": suspension.image})
        message = (
            f"The image {suspension.image} cannot be pulled or run, so new GPU pods in this namespace start "
            "without its checks until it can. Pods that already wait for it are evicted, unless the mode is "
            "observe."
        )
        self._record_event(Event(_reference(suspension), "InjectionSuspended", message))

    def _announce_end(self, suspension: Suspension) -> None:
        log.info("injection resumed", extra={"namespace": suspension.namespace, "image": suspension.image})
        message = f"The suspension for {suspension.image} is over: new GPU pods get their checks."
        self._record_event(Event(_reference(suspension), "InjectionResumed", message, warning=False))


def _reference(suspension: Suspension) -> Json:
    """The Event is recorded in the namespace itself, where its users will see it."""
    name = suspension.namespace
    return {"apiVersion": "v1", "kind": "Namespace", "name": name, "namespace": name}
