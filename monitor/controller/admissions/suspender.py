"""Suspends the injection of a check whose image cannot be pulled or run.

While a suspension lasts, the webhook leaves that check out of the namespace's new pods. The suspension ends
once a probe pod has pulled and run the image.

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

# All times are in seconds. This is the limit to which a suspension's minimum length doubles.
_MAX_SUSPENSION = 3600.0
_MIN_FAILING_NODES = 2
_PROBE_INTERVAL = 30.0
_POLL_INTERVAL = 1.0
# An evicted pod's failure still counts for this long, since the pod's replacement may fail on another node.
_FAILURE_MEMORY = 600.0


@dataclass(frozen=True)
class PullFailure:
    namespace: str
    image: str
    node: str
    since: float


@dataclass(frozen=True)
class Ended:
    """The latest suspension of one image in one namespace that has ended, and when it ended."""

    at: float
    suspension: Suspension


def to_suspend(
    failures: Iterable[PullFailure],
    current: Collection[Suspension],
    ended: Iterable[Ended],
    settings: SuspensionSettings,
    now: float,
    fleet: int = _MIN_FAILING_NODES,
) -> list[Suspension]:
    """Returns the suspensions that these pull failures call for.

    `fleet` is the number of GPU nodes. A failure on only one of several nodes suspends nothing.
    """
    suspended = {(suspension.namespace, suspension.image) for suspension in current}
    earlier = {(end.suspension.namespace, end.suspension.image): end for end in ended}
    groups: dict[tuple[str, str], list[PullFailure]] = defaultdict(list)
    for failure in failures:
        key = failure.namespace, failure.image
        # Ignore a pod that was already stuck when the last suspension ended. It may only be waiting out the
        # kubelet's back-off.
        if key not in suspended and (key not in earlier or failure.since > earlier[key].at):
            groups[key].append(failure)
    return [
        Suspension(
            namespace=namespace,
            image=image,
            node=group[0].node,
            since=now,
            not_before=now + _min_length(earlier.get((namespace, image)), settings, now),
        )
        for (namespace, image), group in groups.items()
        if len({failure.node for failure in group}) >= min(_MIN_FAILING_NODES, fleet)
        and (len(group) >= settings.pods or now - min(failure.since for failure in group) >= settings.after)
    ]


def _min_length(earlier: Ended | None, settings: SuspensionSettings, now: float) -> float:
    """Returns the minimum length of a suspension. The length doubles when a suspension soon follows another.

    The probe cannot use a tenant's pull secret. If that secret is at fault, the probe succeeds, and new pods
    get stuck again each time that injection resumes.
    """
    if earlier is None or now - earlier.at > _MAX_SUSPENSION:
        return settings.at_least
    return max(
        settings.at_least,
        min(2 * (earlier.suspension.not_before - earlier.suspension.since), _MAX_SUSPENSION),
    )


class Suspender(Reconciler[None]):
    """Begins and ends the suspensions. Its only key is None, since one ConfigMap holds all suspensions."""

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
        # The failures of the pods that gpugate has evicted, each with the time of the eviction.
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
            self.enqueue_after(None, _POLL_INTERVAL)
        elif (ended := self._failures.pop(key, None)) and old and self._waiting.has_evicted(old.uid):
            self._of_evicted.append((self._api.now(), ended))

    def reconcile(self, key: None) -> None:
        """Brings the suspensions up to date. It runs again soon while a pull fails or a suspension lasts."""
        now, failures = self._api.now(), list(self._failures.copy().values())
        if failures:
            failures += [failure for at, failure in self._of_evicted.copy() if now < at + _FAILURE_MEMORY]
        suspensions = self._update(failures, now, self._fleet())
        self._metrics.suspended.set(len({suspension.namespace for suspension in suspensions}))
        if failures or suspensions:
            self.enqueue_after(None, _POLL_INTERVAL)

    def _update(self, failures: list[PullFailure], now: float, fleet: int) -> tuple[Suspension, ...]:
        """Begins and ends suspensions. Returns the suspensions that are now in force."""
        stored = self._api.get(self._path)
        before = read_suspensions(stored)
        selector = ",".join(f"{key}={value}" for key, value in LABELS.items())
        probes = {
            pod["metadata"]["name"]: pod for pod in self._api.items(self._pods, {"labelSelector": selector})
        }
        pulled = {name for name, pod in probes.items() if has_worked(pod)}
        due = [suspension for suspension in before if suspension.not_before <= now]
        over = [suspension for suspension in before if suspension.image not in self._images]
        over += [
            suspension
            for suspension in due
            if probe_name(suspension.image) in pulled and suspension not in over
        ]
        rules = self._settings.injection.suspension
        begun = to_suspend(failures, before, self._ended.values(), rules, now, fleet)
        after = (*(suspension for suspension in before if suspension not in over), *begun)
        if after != before:
            self._api.replace(self._path, stored | {"data": suspensions_data(after)})
        for suspension in begun:
            self._announce_start(suspension)
        for suspension in over:
            self._ended[suspension.namespace, suspension.image] = Ended(now, suspension)
            self._announce_end(suspension)
        self._update_probes(probes, [suspension for suspension in due if suspension not in over], stored)
        return after

    def _update_probes(self, probes: dict[str, Json], waiting: list[Suspension], stored: Json) -> None:
        """Keeps one probe pod for each image that is due to be tried again, and deletes the others."""
        wanted = {probe_name(suspension.image): suspension for suspension in waiting}
        for name, pod in probes.items():
            tried = self._api.now() > epoch(pod["metadata"]["creationTimestamp"]) + _PROBE_INTERVAL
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
    """Refers to the suspended namespace, so that the Event is recorded where its users will see it."""
    name = suspension.namespace
    return {"apiVersion": "v1", "kind": "Namespace", "name": name, "namespace": name}
