"""Reads the failures of a workload's pods, from a pod while it exists and otherwise from Events.

`blame.py` then decides which of the failures caused the others.

Two annotations of a pod matter here. The *notice* is the controller's news for the pod: a fault, an Xid or a
coming drain. The *review* is the controller's verdict on an exit, which it gives about a minute later.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from cli.why.explanation import Blame, event_time
from gpugate.api.explanations import (
    AFTER_NOTICE_EVENT,
    FAULT_LAG,
    NO_FAULT_EVENT,
    REVIEWED_WITHIN,
    UNEXPLAINED_EVENT,
    ExitReview,
    coming_disruption,
    exit_review_of,
    facts_of,
    left_after,
)
from gpugate.api.findings import Verdict
from gpugate.api.names import Condition
from gpugate.api.notice import (
    APPLICATION_EVENT,
    FAULT_EVENT,
    PLANNED_EVICTION_EVENT,
    SLOWING,
    fault_condition,
    notice_of,
    seconds_of,
)
from gpugate.api.record import Json
from gpugate.checking.termination import last_termination, read_termination
from gpugate.hardware.kernel_log.policy import CONTAINED, XIDS
from gpugate.hardware.unusable import UNUSABLE
from gpugate.kube.events import epoch, timestamp
from gpugate.kube.exits import Exit, disruption, error_exit
from gpugate.kube.pods import check_containers, has_finished
from monitor.controller.gangs.launchers import needs_its_gang, rank_of

# "notice" means that the program exited after it was told of a coming drain or maintenance.
Cause = Literal["hardware", "application", "eviction", "notice", "noFault", "unknown"]

EVICTION_EVENTS = ("Evicted", PLANNED_EVICTION_EVENT, "EvictedUnstarted")
_CAUSE_BY_EVENT_REASON: dict[str, Cause] = {
    FAULT_EVENT: "hardware",
    "PreflightFailed": "hardware",
    APPLICATION_EVENT: "application",
    AFTER_NOTICE_EVENT: "notice",
    NO_FAULT_EVENT: "noFault",
    UNEXPLAINED_EVENT: "unknown",
    **dict.fromkeys(EVICTION_EVENTS, "eviction"),
}
# A notice about another gang member's fault names only its condition. These can mean an unusable GPU.
_MAY_BE_UNUSABLE = (Condition.XID, Condition.DEVICE)
# The sentences of plans and advice in the controller's Events, notices and conditions. A unit test checks
# that this pattern still matches them.
_PLANS = re.compile(
    r"(?<=not of your program\.) .*|gpugate (is looking into|keeps new pods off) the node\.|Save the work .*"
)


class Failure(NamedTuple):
    """One pod's failure or eviction, with the times and facts that relate it to other pods' failures."""

    at: float  # in epoch seconds; failures are ordered by it
    blame: Blame
    created: float = 0  # when the pod was created, or 0 if that is not known
    in_gang: bool = False
    ended: bool = True  # false if the pod was only told of the fault, and may have run on
    exited: float = 0  # when the program exited, which may be long after a fault; 0 if it has not
    is_indirect: bool = False  # the fault is another pod's or node's, and this pod was only told of it
    unusable: bool = False  # the GPU can run no work, so the program has ended or hangs


class _Evidence(NamedTuple):
    """What a pod's own status shows about its failure."""

    cause: Cause
    text: str
    at: float  # in epoch seconds, or 0 if the time is not known


def without_plans(message: str) -> str:
    """Cuts from a fault's message what gpugate planned or advised at the time, which may be out of date."""
    return _PLANS.sub("", message).strip()


def in_past_tense(message: str) -> str:
    """Rewrites a fault's message for a fault that may be over.

    The controller does not update the notice of a pod that has ended, so such a pod never learns that its
    fault has cleared.
    """
    return without_plans(message).replace(" has a fault", " had a fault")


def fault_text(pod: Json, message: str) -> str:
    """Returns a fault's message in the tense that is known to be true."""
    return in_past_tense(message) if has_finished(pod) else without_plans(message)


def failures_in_events(events: Sequence[Json]) -> Iterator[Failure]:
    """Yields a failure for each of gpugate's Events that reports one, by the facts in its annotation."""
    for event in events:
        cause, facts = _CAUSE_BY_EVENT_REASON.get(event.get("reason", "")), facts_of(event)
        # Heat and a power brake only slow a program down, so they are no failure.
        if not (cause and facts and facts.pod) or facts.condition in SLOWING:
            continue
        blame = Blame(
            cause="application" if facts.out_of_memory else cause,
            text=in_past_tense(event.get("message", "")),
            pod=facts.pod,
            node=None if facts.elsewhere else facts.node,
            rank=facts.rank,
        )
        yield Failure(
            seconds_of(facts.exited_at) or event_time(event),  # a review follows its exit by a minute or more
            blame,
            in_gang=facts.needs_gang,
            # An Event with no code is about an exit or an eviction. A contained memory error ends the
            # program, although the GPU stays usable.
            ended=facts.code in (None, f"Xid{CONTAINED}") or facts.code in UNUSABLE,
            is_indirect=facts.elsewhere,
            unusable=facts.needs_restart,
        )


def failures_of_pod(pod: Json, events: Sequence[Json], now: float) -> Iterator[Failure]:
    """Yields the pod's own latest failure, and then any fault elsewhere that explains it.

    `events` are the Events about this pod.
    """
    if pod["status"].get("phase") == "Succeeded":
        return
    if own := _own_failure(pod, events, now):
        yield own
        if indirect := _fault_elsewhere(pod, own):
            yield indirect


def _own_failure(pod: Json, events: Sequence[Json], now: float) -> Failure | None:
    """Returns the pod's latest failure. The strongest evidence is tried first."""
    metadata, program_exit, rank = pod["metadata"], error_exit(pod), rank_of(pod)
    unusable = (fault_condition(pod) or {}).get("reason") in UNUSABLE
    evidence = (
        _hardware_fault(pod, program_exit, unusable=unusable)
        or _failed_check(pod, events)
        or _application_xid(pod, program_exit)
        or (_exit_with_error(pod, program_exit, now) if program_exit else _other_end(pod))
    )
    if evidence is None:
        return None
    created = epoch(metadata.get("creationTimestamp"))
    blame = Blame(
        cause=evidence.cause,
        text=evidence.text,
        pod=metadata["name"],
        node=pod["spec"].get("nodeName"),
        rank=int(rank) if rank else None,
    )
    return Failure(
        at=evidence.at or created,
        blame=blame,
        created=created,
        in_gang=needs_its_gang(pod),
        ended=bool(program_exit) or pod["status"].get("phase") == "Failed" or "deletionTimestamp" in metadata,
        exited=program_exit.at if program_exit else 0,
        unusable=unusable,
    )


def _fault_elsewhere(pod: Json, own: Failure) -> Failure | None:
    """Returns the fault of another pod or node that the pod was told of, if it can explain the pod's exit."""
    notice = notice_of(pod)
    other = notice.fault_elsewhere if notice and error_exit(pod) else None
    if not (other and other.fatal_fault) or seconds_of(other.since) > own.at + FAULT_LAG:
        return None
    blame = own.blame.replace(cause="hardware", text=fault_text(pod, other.fatal_fault))
    indirect = own._replace(blame=blame, ended=True, is_indirect=True, unusable=False)
    if not other.pod:
        return indirect
    # The notice names another member of the gang, so the failure is that member's.
    return indirect._replace(
        at=seconds_of(other.since) or own.at,
        blame=blame.replace(pod=other.pod, node=other.node, rank=None),
        ended=other.cause in _MAY_BE_UNUSABLE,
    )


def _hardware_fault(pod: Json, program_exit: Exit | None, *, unusable: bool) -> _Evidence | None:
    """Reads the pod's condition about a hardware fault as a failure.

    A fault that has cleared counts only if the program exited during it. A fault that leaves the GPU usable
    is a failure only once the program has exited, or the pod has been evicted or has failed.
    """
    notice, condition = notice_of(pod), fault_condition(pod)
    if condition is None:
        return None
    changed = epoch(condition.get("lastTransitionTime"))
    since = seconds_of(notice.since) if notice else 0
    # A fault can be found up to FAULT_LAG after the exit that it caused.
    if program_exit and since and program_exit.at > since - FAULT_LAG:
        # If the fault has cleared, `changed` is when it did.
        at, exited_during_fault = min(since, program_exit.at), program_exit.at <= changed
    else:
        at, exited_during_fault = since or changed, False
    if condition["status"] != "True" and not exited_during_fault:
        return None
    failed_at = at if unusable else _end_after_mild_fault(pod, program_exit, at)
    if failed_at is None:
        return None
    return _Evidence("hardware", fault_text(pod, condition.get("message", "")), failed_at)


def _end_after_mild_fault(pod: Json, program_exit: Exit | None, fault_at: float) -> float | None:
    """Returns when a pod whose GPU stayed usable failed or was evicted, or None if neither has happened."""
    if program_exit:
        return max(fault_at, program_exit.at)
    if stopped := disruption(pod):
        return epoch(stopped.get("lastTransitionTime"))
    if pod["status"].get("phase") == "Failed" and "deletionTimestamp" not in pod["metadata"]:
        return fault_at
    return None


def _failed_check(pod: Json, events: Sequence[Json]) -> _Evidence | None:
    """Reads a check that kept the pod's program from starting."""
    checks = check_containers(pod)
    for status in pod["status"].get("initContainerStatuses", ()):
        check, termination = checks.get(status["name"]), last_termination(status)
        if not (check and termination and termination["exitCode"]):
            continue
        at = epoch(termination.get("finishedAt"))
        verdict, *_ = read_termination(check, termination)
        if verdict is not Verdict.UNHEALTHY:
            if "deletionTimestamp" in pod["metadata"]:
                return None
            return _Evidence(
                "unknown", f"The check {check} gave no answer, and kept its program from starting.", at
            )
        if any(event.get("reason") == "PreflightFailureIgnored" for event in events):
            return _Evidence(
                "unknown", f"The check {check} failed, but gpugate could not repeat such failures.", at
            )
        return _Evidence("hardware", f"The check {check} failed on its GPUs before its program began.", at)
    return None


def _application_xid(pod: Json, program_exit: Exit | None) -> _Evidence | None:
    """Reads an Xid that the pod's own program probably caused."""
    notice = notice_of(pod)
    if not (notice and notice.xids and notice.xids[0] in XIDS):
        return None
    xid = XIDS[notice.xids[0]]
    text = f"Its GPU logged Xid {notice.xids[0]}: {xid.meaning}. {xid.advice}"
    return _Evidence("application", text, program_exit.at if program_exit else 0)


def _exit_with_error(pod: Json, program_exit: Exit, now: float) -> _Evidence:
    """Reads a program's exit with an error, for a pod that has no hardware fault of its own."""
    cause, why = _explain_exit(pod, program_exit, now)
    return _Evidence(cause, f"Its container {program_exit}. {why}", program_exit.at)


def _explain_exit(pod: Json, program_exit: Exit, now: float) -> tuple[Cause, str]:
    """Returns the cause of an exit, and a sentence about it.

    Only the controller's review can say that no fault was seen, since only the controller knows which
    watches were working.
    """
    if program_exit.reason == "OOMKilled":
        return "application", "It ran out of memory, by its own limit or the node's."
    notice, latest_review = notice_of(pod), exit_review_of(pod)
    review = (
        latest_review if latest_review and latest_review.exited_at.timestamp() == program_exit.at else None
    )
    # A pod that restarts in place may have got its notice only after this exit.
    if pod["status"].get("phase") == "Failed" and (coming := coming_disruption(notice)):
        return "notice", left_after(coming)
    if review and review.after_notice:
        return "notice", left_after(review.after_notice)
    if review and review.healthy:
        return "noFault", review.message
    if notice and notice.cause in SLOWING:
        return "unknown", "Heat or a power limit had slowed its GPUs, which seldom ends a program."
    if review:
        return "unknown", review.message
    return "unknown", _why_not_reviewed(program_exit, latest_review, now)


def _why_not_reviewed(program_exit: Exit, earlier_review: ExitReview | None, now: float) -> str:
    """Says why the controller has no review of this exit, and what it found at an earlier one."""
    if now < program_exit.at + REVIEWED_WITHIN:
        why = (
            "gpugate has not reviewed that exit yet. "
            "A review takes about a minute, because some faults are found late."
        )
    else:
        why = (
            "gpugate has no record of whether its GPUs were watched: its controller was not running then, "
            "or the pod has no GPUs that it knows."
        )
    if earlier_review and earlier_review.healthy:
        exited = timestamp(earlier_review.exited_at.timestamp())
        why += f" At its earlier exit, at {exited}, no hardware fault was seen."
    return why


def _other_end(pod: Json) -> _Evidence | None:
    """Reads the end of a pod whose program did not fail. A pod that was simply deleted has no failure."""
    status, name = pod["status"], pod["metadata"]["name"]
    if condition := disruption(pod):
        why = condition.get("message") or condition.get("reason", "")
        return _Evidence(
            "eviction", f"Pod {name} was stopped: {why}", epoch(condition.get("lastTransitionTime"))
        )
    if status.get("phase") != "Failed" or "deletionTimestamp" in pod["metadata"]:
        return None
    why = status.get("message") or status.get("reason") or "It failed, and its status does not say why."
    changes = (epoch(condition.get("lastTransitionTime")) for condition in status.get("conditions", ()))
    return _Evidence("unknown", why, max(changes, default=0))
