"""Builds the explanation of a pod, or of a workload and its pods, from what `read_workload.py` has read."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from cli.views.terminal import counted
from cli.why.blame import STARTED_EVENT, events_by_uid, latest_failure, replica_name
from cli.why.explanation import (
    Advice,
    Blame,
    Explanation,
    ShownFinding,
    TimelineEntry,
    build_timeline,
    entries_from_events,
)
from cli.why.owner import OwnerStatus
from cli.why.pod import PodSummary, RefusingBudgets, summarise_pod
from gpugate.api.findings import Verdict
from gpugate.api.notice import FAULT_EVENT
from gpugate.api.record import Json
from gpugate.kube.events import epoch
from gpugate.kube.exits import error_exit

_WORST_FIRST = (Verdict.UNHEALTHY, Verdict.INCONCLUSIVE, Verdict.HEALTHY)
_MIN_PODS_SHOWN = 3
_BAD_HARDWARE_EVENTS = ("PreflightFailed", FAULT_EVENT)
_NO_RECORD = (
    "Neither its pods nor its Events show a failure that led to this. gpugate reviews an exit about a minute "
    "after it, and Events expire after an hour."
)


def explain_pod(
    pod: Json,
    events: Sequence[Json],
    *,
    opted_in: bool | None,
    owner: OwnerStatus | None = None,
    now: float = math.inf,
    budgets: RefusingBudgets = None,
) -> Explanation:
    """Explains one pod. `owner` is the status of the object that manages the pod, if that is known."""
    summary = summarise_pod(pod, events, opted_in=opted_in, now=now, budgets=budgets)
    failure = latest_failure([pod], events, now=now)
    return Explanation(
        subject=f"pod/{summary.name}",
        verdict=_verdict(summary.verdict, failure, is_over=pod["status"].get("phase") == "Failed"),
        summary=f"Pod {summary.name} {summary.state}.",
        failure=failure,
        findings=tuple(summary.findings),
        timeline=build_timeline(*summary.timeline, *_timeline_entries(events)),
        next=(owner.outlook,) if owner and owner.has_failed else tuple(summary.next),
        advice=(*_advice_for_failure(failure, [pod]), *summary.advice),
    )


def explain_gone(kind: str, name: str, events: Sequence[Json]) -> Explanation:
    """Explains a pod or a workload that has been deleted, from the Events that remain."""
    failure = latest_failure([], events)
    return Explanation(
        subject=f"{kind.lower()}/{name}",
        verdict=_verdict(None, failure, is_over=True),
        summary=f"{kind} {name} is gone. Its Events, which expire, say what happened.",
        failure=failure,
        timeline=build_timeline(*_timeline_entries(events)),
    )


def explain_workload(
    kind: str,
    name: str,
    pods: Sequence[Json],
    events: Sequence[Json],
    *,
    opted_in: bool | None,
    status: OwnerStatus | None = None,
    now: float = math.inf,
    budgets: RefusingBudgets = None,
) -> Explanation:
    """Explains a workload by the pods that are worst off, and counts the rest.

    `status` is the status of the workload object itself, if that is known.
    """
    status, by_uid = status or OwnerStatus(kind, name), events_by_uid(events)
    failure = latest_failure(pods, events, now=now, failed_at=status.failed_at or None)
    if status.has_failed and failure is None:
        failure = Blame(cause="unknown", text=_NO_RECORD)
    summaries = [
        summarise_pod(pod, by_uid[pod["metadata"]["uid"]], opted_in=opted_in, now=now, budgets=budgets)
        for pod in pods
    ]
    summaries.sort(key=lambda summary: (_WORST_FIRST.index(summary.verdict), not summary.next))
    names_replaced = _replaced_pods(pods)
    current = [summary for summary in summaries if summary.name not in names_replaced]
    replaced = [
        replace(summary, group="that failed earlier")
        for summary in summaries
        if summary.name in names_replaced
    ]
    examples = _first_of_each_group(current)
    verdict = _verdict(current[0].verdict if current else None, failure, is_over=status.has_failed)
    sentences = (
        _headline(status, current),
        f"{counted(len(replaced), 'pod')} failed earlier." if replaced else "",
        _about_earlier_failures(events, verdict, failure),
    )
    return Explanation(
        subject=f"{kind.lower()}/{name}",
        verdict=verdict,
        summary=" ".join(filter(None, sentences)),
        failure=failure,
        findings=tuple(_findings([*current, *replaced], examples, failure)),
        timeline=build_timeline(*_timeline_entries(events)),
        next=tuple(_next_steps(status, examples, name_pods=len(pods) > 1)),
        advice=tuple(_advice(status, examples, failure, pods)),
    )


def _next_steps(status: OwnerStatus, examples: Sequence[PodSummary], *, name_pods: bool) -> list[str]:
    """Returns what follows for each example pod, or for the whole workload once it has failed."""
    if status.has_failed:
        return [status.outlook]
    return [
        f"Pod {summary.name}: {line}" if name_pods else line for summary in examples for line in summary.next
    ]


def _advice(
    status: OwnerStatus, examples: Sequence[PodSummary], failure: Blame | None, pods: Sequence[Json]
) -> list[Advice]:
    """Returns the advice for the failure, for the example pods and for the workload. No step repeats."""
    steps = [*_advice_for_failure(failure, pods), *(step for summary in examples for step in summary.advice)]
    steps = list({step.command or step.text: step for step in steps}.values())
    if status.has_failed:
        steps += status.advice(has_pods=bool(pods))
    return steps


def _replaced_pods(pods: Sequence[Json]) -> set[str]:
    """Returns the names of the failed pods that a newer pod has replaced."""
    created = {pod["metadata"]["name"]: epoch(pod["metadata"].get("creationTimestamp")) for pod in pods}
    newest = {replica_name(name): created[name] for name in sorted(created, key=created.__getitem__)}
    failed = (pod["metadata"]["name"] for pod in pods if pod["status"].get("phase") == "Failed")
    return {name for name in failed if created[name] < newest[replica_name(name)]}


def _first_of_each_group(summaries: Sequence[PodSummary]) -> list[PodSummary]:
    """Returns one pod as the example of each group of pods that are in the same situation."""
    firsts: dict[str, PodSummary] = {}
    for summary in summaries:
        firsts.setdefault(summary.group, summary)
    return list(firsts.values())


def _findings(
    summaries: Sequence[PodSummary], examples: Sequence[PodSummary], failure: Blame | None
) -> list[ShownFinding]:
    """Returns the findings about a workload's pods.

    The pod that failed first and each example that is not healthy get a finding of their own. Others fill the
    list up to `_MIN_PODS_SHOWN`, and one last finding counts the rest.
    """
    first = failure.pod if failure else None
    needed = {first, *(summary.name for summary in examples if summary.verdict is not Verdict.HEALTHY)}
    ordered = sorted(summaries, key=lambda summary: (summary.name != first, summary.name not in needed))
    shown = max(_MIN_PODS_SHOWN, sum(summary.name in needed for summary in ordered))
    findings = [_pod_finding(summary, failure) for summary in ordered[:shown]]
    if rest := ordered[shown:]:
        findings.append(ShownFinding(verdict=rest[0].verdict, text=f"and {_count_by_group(rest)}"))
    return findings


def _timeline_entries(events: Sequence[Json]) -> list[TimelineEntry]:
    """Returns the Events as timeline entries, without the kubelet's, which serve only to find the cause."""
    return entries_from_events(event for event in events if event.get("reason") != STARTED_EVENT)


def _verdict(pods_verdict: Verdict | None, failure: Blame | None, *, is_over: bool) -> Verdict:
    """Returns the verdict on the hardware. For work that is over, the verdict follows from what ended it."""
    if not (is_over and failure):
        return pods_verdict or Verdict.INCONCLUSIVE
    if failure.cause == "hardware":
        return Verdict.UNHEALTHY
    if failure.cause == "unknown" or pods_verdict is Verdict.INCONCLUSIVE:
        return Verdict.INCONCLUSIVE
    is_healthy = failure.cause == "noFault" or pods_verdict is Verdict.HEALTHY
    return Verdict.HEALTHY if is_healthy else Verdict.INCONCLUSIVE


def _headline(status: OwnerStatus, summaries: Sequence[PodSummary]) -> str:
    """Returns the workload's state, and how many of its pods are in each situation."""
    subject, why = f"{status.kind} {status.name}", f" ({status.why.rstrip('.')})" if status.why else ""
    if status.state:
        return f"{subject} {status.state}{why}. It has {_count_by_group(summaries)}."
    return f"{subject} has {_count_by_group(summaries)}."


def _about_earlier_failures(events: Sequence[Json], verdict: Verdict, failure: Blame | None) -> str:
    """Returns a sentence about earlier hardware faults, unless the verdict is already unhealthy."""
    reasons = {event.get("reason") for event in events}
    if verdict is Verdict.UNHEALTHY:
        return ""
    if not reasons.isdisjoint(_BAD_HARDWARE_EVENTS):
        return "The timeline shows a hardware fault."
    if failure:
        return ""
    if "Evicted" in reasons:
        return (
            "No failure is on record. gpugate has evicted a pod from a node with a fault: see the timeline."
        )
    return "No failure is on record."


def _count_by_group(summaries: Sequence[PodSummary]) -> str:
    """Counts the pods in each situation, as in `1 pod being checked, 3 pods on GPUs that passed`."""
    groups = Counter(summary.group for summary in summaries)
    return ", ".join(f"{counted(count, 'pod')} {group}" for group, count in groups.items()) or "no pods"


def _pod_finding(summary: PodSummary, failure: Blame | None) -> ShownFinding:
    """Sums up one pod in a finding.

    Its evidence is the pod's own findings, without the checks that passed.
    """
    shown = [item for item in summary.findings if item.verdict is not Verdict.HEALTHY or item.note]
    lines = (line for item in shown for line in (item.text, *item.evidence))
    evidence = tuple(line for line in lines if not (failure and line == failure.text))
    return ShownFinding(verdict=summary.verdict, text=f"{summary.name} {summary.state}", evidence=evidence)


def _advice_for_failure(failure: Blame | None, pods: Sequence[Json]) -> list[Advice]:
    """Returns the advice for a failure that was not blamed on the hardware, an eviction or a notice."""
    if failure is None or failure.cause in ("hardware", "eviction", "notice"):
        return []
    advice = []
    pod = next((pod for pod in pods if pod["metadata"]["name"] == failure.pod), None)
    if pod and (ended := error_exit(pod)):
        command = f"kubectl logs {failure.pod} -n {pod['metadata']['namespace']} -c {ended.container}"
        if _is_running(pod, ended.container):  # it has been restarted since
            command += " --previous"
        advice.append(Advice(text="Read the program's log:", command=command))
    if failure.cause == "unknown" and failure.node:
        advice.append(
            Advice(
                text="To see the node's present state, an operator can run:",
                command=f"gpugate why {failure.node}",
            )
        )
    return advice


def _is_running(pod: Json, container: str) -> bool:
    statuses = (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ()))
    return any(status["name"] == container and "running" in status.get("state", {}) for status in statuses)
