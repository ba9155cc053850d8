"""Finds which of a workload's pods failed first, and whether the hardware caused the failure.

`workload.py` shows the result as "Cause". This module needs only the pods and Events of the workload's
namespace.

A *replica* is a pod together with the pods that replace it. A *gang* is a set of pods that run one
distributed job. `FAULT_LAG` is how long after an exit its fault may be noticed, and `LONGEST_HANG` is how
long a gang may hang after one member has failed. All times are in seconds.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from cli.why.explanation import Blame, event_time
from cli.why.failures import Cause, Failure, failures_in_events, failures_of_pod
from gpugate.api.explanations import FAULT_LAG, LONGEST_HANG, exit_review_of
from gpugate.api.notice import seconds_of
from gpugate.api.record import Json
from gpugate.kube.events import epoch
from gpugate.kube.exits import program_start

CAUSE_TITLES: dict[Cause, str] = {
    "hardware": "the hardware",
    "application": "probably the application",
    "eviction": "an eviction",
    "notice": "it left after a notice of a drain or maintenance",
    "noFault": "no hardware fault was seen",
    "unknown": "not known",
}
STARTED_EVENT = "Started"  # the kubelet's Event for a container's start; the Event outlasts the pod
# Among failures that are close in time, the one with the best evidence explains the others. The lowest rank
# is the best.
_EVIDENCE_RANK: dict[Cause, int] = {
    "hardware": 0,
    "application": 1,
    "eviction": 2,
    "notice": 2,
    "noFault": 3,
    "unknown": 3,
}
# The longest time until a replacement pod meets the same fault. A Job waits up to six minutes before it
# replaces a pod, and then the new pod's checks must run.
_MAX_BACKOFF = 600
_RANDOM_SUFFIX = re.compile(r"-[a-z0-9]{5}$")


class _Starts:
    """The times at which a workload's programs started, including those of pods that are gone."""

    def __init__(self, pods: Sequence[Json], events: Sequence[Json]) -> None:
        starts = [(pod["metadata"]["name"], program_start(pod)) for pod in pods]
        for event in events:
            about = event["involvedObject"]
            # The prefix matches spec.containers, and so leaves out init containers such as the checks.
            if event.get("reason") == STARTED_EVENT and about.get("fieldPath", "").startswith("spec.cont"):
                starts.append((about["name"], event_time(event)))
        # The controller's review of an exit records when the newest member of the gang had started.
        reviews = filter(None, map(exit_review_of, pods))
        self._gang_starts = {seconds_of(review.last_start) for review in reviews}
        self._by_replica: dict[str, list[tuple[str, float]]] = defaultdict(list)
        for name, at in starts:
            self._by_replica[replica_name(name)].append((name, at))

    def of(self, failure: Failure) -> float:
        """Returns when the program that failed had started, or 0 if that is not known."""
        pod = failure.blame.pod or ""
        starts = self._by_replica[replica_name(pod)]
        return max((at for name, at in starts if name == pod and at < failure.at), default=0)

    def has_started(self, pod: str) -> bool:
        return any(at and name == pod for name, at in self._by_replica[replica_name(pod)])

    def replica_started_between(self, pod: str, since: float, until: float) -> bool:
        """Says whether any pod of this pod's replica started between these two times."""
        return any(since < at < until for _, at in self._by_replica[replica_name(pod)])

    def was_replaced_before(self, failure: Failure, time: float) -> bool:
        """Says whether the failure ended its pod's program, and a replacement had started before `time`."""
        replica_starts = self._by_replica[replica_name(failure.blame.pod or "")]
        starts = [*self._gang_starts, *(at for _, at in replica_starts)]
        is_over = failure.ended and failure.at + FAULT_LAG < time
        return is_over and any(failure.at < at < time for at in starts)


def replica_name(pod: str) -> str:
    """Returns the part of a pod's name that its replacement has too, as `train-3` of `train-3-x7k2p`."""
    return _RANDOM_SUFFIX.sub("", pod)


def latest_failure(
    pods: Sequence[Json], events: Sequence[Json], *, now: float = math.inf, failed_at: float | None = None
) -> Blame | None:
    """Returns the cause of a workload's latest failure, or None if there was no failure.

    Among pods that ran together, the first to fail is the cause. An eviction is not a failure, so it counts
    only if a failure followed it.

    `failed_at` is when the whole workload failed for good. If it is given, only the failures that can have
    led to that end count.
    """
    starts = _Starts(pods, events)
    failures = _with_lost_gpus(_all_failures(pods, events, now), pods, events, starts)
    if failed_at is not None:
        failures = [failure for failure in failures if _can_have_ended_workload(failure, failed_at, starts)]
    failures = _without_retries(failures, starts)
    if last := _last_failure(failures):
        return _to_blame(_root_cause(last, failures, starts))
    if failures and failed_at is not None:  # only evictions are left, and the workload failed after them
        return _to_blame(failures[-1])
    return None


def _can_have_ended_workload(failure: Failure, failed_at: float, starts: _Starts) -> bool:
    """Says whether a pod's failure came shortly before the workload's, with no recovery between them."""
    is_early_enough = failure.at <= failed_at + FAULT_LAG
    is_recent_enough = max(failure.at, failure.exited) > failed_at - LONGEST_HANG
    return is_early_enough and is_recent_enough and not starts.was_replaced_before(failure, failed_at)


def _last_failure(failures: Sequence[Failure]) -> Failure | None:
    """Returns the latest failure that is not an eviction.

    A hardware fault, or a failure that ended its program, is preferred to any other. A program may well keep
    running after an Xid that it caused itself.
    """
    candidates = [failure for failure in failures if failure.blame.cause != "eviction"]
    serious = [failure for failure in candidates if failure.ended or failure.blame.cause == "hardware"]
    if serious:
        return serious[-1]
    return candidates[-1] if candidates else None


def _root_cause(last: Failure, failures: Sequence[Failure], starts: _Starts) -> Failure:
    """Returns the failure that led to `last`, which may be `last` itself.

    The earliest related failure is normally the cause. But a fault can be reported late, so among the
    failures within `FAULT_LAG` of the earliest, the one with the best evidence wins.
    """
    look_back = LONGEST_HANG if last.in_gang else FAULT_LAG
    since = max(last.created or starts.of(last), last.at - look_back)

    def is_related(failure: Failure) -> bool:
        if failure.at <= since or starts.was_replaced_before(failure, last.at):
            return False
        return _can_explain(failure, last)

    related = [failure for failure in failures if failure is last or is_related(failure)]
    earliest = [failure for failure in related if failure.at <= related[0].at + FAULT_LAG]
    return min(earliest, key=lambda failure: (_EVIDENCE_RANK[failure.blame.cause], failure.is_indirect))


def _without_retries(failures: Sequence[Failure], starts: _Starts) -> list[Failure]:
    """Leaves out the failures of replacement pods that met their predecessor's fault and so never started."""
    latest: dict[tuple[str, str], Failure] = {}  # by replica and node
    retries = set()
    for failure in failures:
        pod, node = failure.blame.pod, failure.blame.node
        if not (pod and node and failure.blame.cause == "hardware"):
            continue
        earlier = latest.get((replica_name(pod), node))
        if earlier and earlier.blame.pod == pod:
            continue
        latest[replica_name(pod), node] = failure
        if not earlier or failure.at >= earlier.at + _MAX_BACKOFF:
            continue
        if not (starts.has_started(pod) or starts.replica_started_between(pod, earlier.at, failure.at)):
            retries.add(pod)
    return [
        failure
        for failure in failures
        if not (failure.blame.pod in retries and failure.blame.cause == "hardware")
    ]


def _can_explain(failure: Failure, last: Failure) -> bool:
    """Says whether another failure can have caused the last one."""
    if failure.blame.cause == "eviction":
        return last.in_gang and failure.at <= last.at and failure.blame.pod != last.blame.pod
    if failure.ended:
        return True
    # The other pod is not known to have ended. It can still be the cause if its GPU is unusable: it then
    # hangs, and the rest of its gang times out. That cannot explain an Xid of the last pod's own making.
    # For a milder fault, only closeness in time suggests that the fault ended the pod.
    may_have_ended_it = failure.unusable or abs(last.at - failure.at) <= FAULT_LAG
    return may_have_ended_it and failure.blame.cause == "hardware" and last.blame.cause != "application"


def _to_blame(failure: Failure) -> Blame:
    """Returns the failure's `Blame`.

    An evicted pod has not failed, so it is not named as the first to fail.
    """
    is_eviction = failure.blame.cause == "eviction"
    return failure.blame.replace(pod=None, node=None, rank=None) if is_eviction else failure.blame


def events_by_uid(events: Sequence[Json]) -> dict[str, list[Json]]:
    """Groups Events by the uid of the object that they are about."""
    by_uid: dict[str, list[Json]] = defaultdict(list)
    for event in events:
        by_uid[event["involvedObject"].get("uid", "")].append(event)
    return by_uid


def _all_failures(pods: Sequence[Json], events: Sequence[Json], now: float) -> list[Failure]:
    """Returns the failures that the pods and the Events show.

    A failure is read from the failed pod itself while that pod exists. An eviction is read from its Event.
    """
    by_uid = events_by_uid(events)
    created = {pod["metadata"]["name"]: epoch(pod["metadata"].get("creationTimestamp")) for pod in pods}
    succeeded = {pod["metadata"]["name"] for pod in pods if pod["status"].get("phase") == "Succeeded"}
    from_events = _failures_known_only_from_events(events, created)
    evicted = {failure.blame.pod for failure in from_events if failure.blame.cause == "eviction"}

    def has_better_source(failure: Failure, source: Json) -> bool:
        """Says whether to drop a failure that was read from the pod `source`.

        It is dropped if an Event records the same eviction, or if the failure is another pod's and that pod
        still exists.
        """
        if failure.blame.cause == "eviction" and failure.blame.pod in evicted:
            return True
        name = failure.blame.pod or ""
        still_exists = name not in succeeded and created.get(name, math.inf) <= failure.at
        return still_exists and name != source["metadata"]["name"]

    from_pods = [
        failure
        for pod in pods
        for failure in failures_of_pod(pod, by_uid[pod["metadata"]["uid"]], now)
        if not has_better_source(failure, pod)
    ]
    return [*from_pods, *from_events]


def _with_lost_gpus(
    failures: Sequence[Failure], pods: Sequence[Json], events: Sequence[Json], starts: _Starts
) -> list[Failure]:
    """Returns the failures in order of time, with each fault that took a program's GPU for good.

    Such a fault is the program's failure even after it has cleared, whether the program still hangs or has
    exited since. By then, only the fault's Event says how bad it was.
    """
    in_order = sorted(failures_in_events(events), key=lambda failure: failure.at)
    losses = {failure.blame.pod: failure for failure in in_order if failure.unusable}

    def explained(failure: Failure) -> Failure:
        loss = losses.get(failure.blame.pod)
        is_unexplained = failure.blame.cause in ("unknown", "noFault")
        return loss if loss and is_unexplained and starts.of(failure) <= loss.at <= failure.at else failure

    found, have_failed = list(map(explained, failures)), {failure.blame.pod for failure in failures}
    for pod in pods:
        loss = losses.get(pod["metadata"]["name"])
        hangs = loss and pod["status"].get("phase") == "Running" and 0 < program_start(pod) <= loss.at
        if loss and hangs and loss.blame.pod not in have_failed:
            found.append(loss)
    return sorted(found, key=lambda failure: failure.at)


def _failures_known_only_from_events(events: Sequence[Json], created: Mapping[str, float]) -> list[Failure]:
    """Returns each pod's latest eviction, and the latest failure of each pod that is gone.

    `created` has the creation time of each existing pod, by name. A failure from before that time belongs to
    an earlier pod of the same name.
    """
    latest: dict[tuple[str | None, bool], Failure] = {}
    for failure in sorted(failures_in_events(events), key=lambda failure: failure.at):
        pod, is_eviction = failure.blame.pod, failure.blame.cause == "eviction"
        if is_eviction or failure.at < created.get(pod or "", math.inf):
            earlier = latest.get((pod, is_eviction))
            if not (earlier and _is_repeated_by(earlier, failure)):
                latest[pod, is_eviction] = failure
    return list(latest.values())


def _is_repeated_by(earlier: Failure, later: Failure) -> bool:
    """Says whether a later Event about a pod adds nothing to an earlier one."""
    is_weaker = _EVIDENCE_RANK[later.blame.cause] >= _EVIDENCE_RANK[earlier.blame.cause]
    return is_weaker and later.at < earlier.at + FAULT_LAG
