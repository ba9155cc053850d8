"""Sums up what gpugate has to do with one pod, from nothing but the pod and its namespace's Events.

`workload.py` shows the summary of a single pod, and combines the summaries of a workload's pods. A *notice*
is what the controller writes on a pod to tell it of a fault or a coming eviction.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from cli.why.checks import CheckRun, CheckStatus, check_runs, describe_statuses, skipped_checks
from cli.why.disruption_budgets import describe_due_eviction
from cli.why.explanation import Advice, ShownFinding, TimelineEntry
from cli.why.failures import EVICTION_EVENTS, fault_text
from cli.why.owner import controller_kind
from gpugate.api import names
from gpugate.api.explanations import waits_for_held_nodes
from gpugate.api.findings import Verdict
from gpugate.api.notice import Notice, fault_condition, notice_of, seconds_of
from gpugate.api.record import Json
from gpugate.api.serving import Reason, serving_status_of
from gpugate.config.resources import ResourceNames
from gpugate.hardware.unusable import UNUSABLE
from gpugate.kube.events import timestamp
from gpugate.kube.pods import SKIPPED_ANNOTATION, annotations_of, gpu_requests, has_finished
from gpugate.kube.scheduling import may_be_kept_off, refusal
from webhook.neighbours import unknown_gpu_notes

# By pod uid, the PodDisruptionBudgets that refuse the pod's eviction. None if they could not be read.
RefusingBudgets = Mapping[str, Sequence[str]] | None


@dataclass(frozen=True)
class PodSummary:
    """One pod's situation, with what follows from it and what its owner can do."""

    verdict: Verdict
    state: str  # completes the sentence "Pod NAME ..."
    group: str  # completes "3 pods ..."; pods with the same text are counted together
    next: Sequence[str] = ()  # the lines under "What happens next"
    advice: Sequence[Advice] = ()
    findings: Sequence[ShownFinding] = ()
    timeline: Sequence[TimelineEntry] = ()
    name: str = ""


def summarise_pod(
    pod: Json, events: Sequence[Json], *, opted_in: bool | None, now: float, budgets: RefusingBudgets
) -> PodSummary:
    """Sums up a pod by the first situation that applies to it, from a failed check down to a pass.

    `events` are the Events about the pod. `opted_in` says whether the pod's namespace asks for checks, and is
    None if the namespace cannot be read.
    """
    refusing = None if budgets is None else budgets.get(pod["metadata"]["uid"], ())
    runs, skipped = check_runs(pod), skipped_checks(pod)
    reasons = {event.get("reason", "") for event in events}
    summary = (
        _failed_check(pod, runs, ignored="PreflightFailureIgnored" in reasons)
        or _disrupted(pod, now, refusing, evicted=not reasons.isdisjoint(EVICTION_EVENTS))
        or _awaits_restart(pod)
        or _unscheduled(pod)
        or _unchecked(pod, runs, opted_in)
        or _unfinished_checks(pod, runs)
        or _checked(pod, [*runs, *skipped])
    )
    shown = [*runs, *skipped] if _node(pod) else skipped
    return replace(
        summary,
        name=pod["metadata"]["name"],
        findings=[*summary.findings, *_notes(pod), *(run.finding for run in shown)],
        timeline=[run.timeline_entry for run in runs if run.timeline_entry],
    )


def _node(pod: Json) -> str:
    """Returns the name of the pod's node, or an empty string if it has none yet."""
    return str(pod["spec"].get("nodeName", ""))


def _kubectl(verb: str, pod: Json) -> str:
    """Returns the kubectl command that applies the verb to the pod."""
    return f"kubectl {verb} pod {pod['metadata']['name']} -n {pod['metadata']['namespace']}"


def _ask_about_node(pod: Json) -> Advice:
    """Returns the advice to ask an operator about the node, which a tenant cannot read."""
    text = "To learn whether new pods are kept off the node, ask an operator to run:"
    return Advice(text=text, command=f"gpugate why {_node(pod)}")


def _notes(pod: Json) -> Iterator[ShownFinding]:
    """Yields what is worth knowing about a pod in any situation."""
    notice = notice_of(pod)
    if notice and (other := notice.fault_elsewhere) and other.fault:
        yield ShownFinding(verdict=Verdict.INCONCLUSIVE, text=fault_text(pod, other.fault), note=True)
    if pod["metadata"].get("labels", {}).get(names.SERVING_LABEL) == "false":
        text = (
            f"Its label {names.SERVING_LABEL} is false, so a Service that selects on it sends it no traffic. "
            "gpugate sets that value while a fault makes the pod's GPU unusable."
        )
        yield ShownFinding(verdict=Verdict.INCONCLUSIVE, text=text, note=True)


def _failed_check(pod: Json, runs: list[CheckRun], *, ignored: bool) -> PodSummary | None:
    """Sums up a pod with a failed check. `ignored` says that the controller has ignored the failure."""
    failed = next((run for run in runs if run.status is CheckStatus.FAILED), None)
    if failed is None:
        return None
    outcome = "did not start" if failed.blocks else "was let through"
    state = f"{outcome}: a GPU check failed on node {_node(pod)}"
    what_follows, advice = _after_failed_check(pod, failed, ignored=ignored)
    group = "with a failed check that gpugate doubts" if ignored else "with a failed check"
    return PodSummary(
        Verdict.UNHEALTHY, state, group, [what_follows], [*advice, _read_check_log(pod, failed)]
    )


def _after_failed_check(pod: Json, run: CheckRun, *, ignored: bool) -> tuple[str, list[Advice]]:
    """Returns what follows a failed check, and the advice.

    Neither says what becomes of the node, because a user with rights in only one namespace cannot see that.
    """
    owner = controller_kind(pod)
    if not run.blocks:
        return "Nothing: gpugate only observes here, so the pod runs on GPUs that failed a check.", []
    if ignored:
        return (
            "Nothing: gpugate could not confirm earlier failures of this workload or namespace on any node.",
            [Advice(text="Look at the pod's own settings, such as its NCCL variables.")],
        )
    if owner:
        fate = "has ended" if has_finished(pod) else "cannot start here"
        what_follows = f"The pod {fate}. Its {owner}, not gpugate, decides about replacements."
        return what_follows, [_ask_about_node(pod)]
    return (
        "The pod is kept, as nothing would re-create it.",
        [Advice(text="Delete the pod and create it again:", command=_kubectl("delete", pod))],
    )


def _read_check_log(pod: Json, run: CheckRun) -> Advice:
    """Returns the advice to read a check's log."""
    metadata = pod["metadata"]
    command = f"kubectl logs {metadata['name']} -n {metadata['namespace']} -c {run.container}"
    return Advice(text="Read the check's log, while the pod still exists:", command=command)


def _disrupted(pod: Json, now: float, budgets: Sequence[str] | None, *, evicted: bool) -> PodSummary | None:
    """Sums up a pod that a fault or an eviction affects. Returns None for any other pod."""
    notice, node = notice_of(pod), _node(pod)
    if notice and notice.fault:
        summary = _affected_by_fault(pod, notice)
        if summary.verdict is not Verdict.UNHEALTHY or evicted or "deletionTimestamp" in pod["metadata"]:
            return summary
        what_follows, advice = _after_fault(pod, notice, now, budgets)
        return replace(summary, next=[what_follows], advice=advice)
    if evicted:
        if has_finished(pod):
            return PodSummary(Verdict.INCONCLUSIVE, f"was evicted from node {node}", "evicted")
        return PodSummary(Verdict.INCONCLUSIVE, f"is being evicted from node {node}", "being evicted")
    if not (notice and notice.evict_after) or has_finished(pod):
        return None
    what_follows, advice = _about_eviction(pod, seconds_of(notice.evict_after), now, budgets)
    if is_eviction_due(pod, now):
        state, group = f"is to be evicted from node {node}", "to be evicted"
    else:
        state, group = f"is on node {node}, which gpugate is to drain", "on a node that is to be drained"
    return PodSummary(Verdict.INCONCLUSIVE, state, group, [what_follows], advice)


def is_eviction_due(pod: Json, now: float) -> bool:
    """Says whether the time that the pod's notice gives for its eviction has come."""
    notice = notice_of(pod)
    return bool(
        notice and notice.evict_after and seconds_of(notice.evict_after) <= now and not has_finished(pod)
    )


def _about_eviction(
    pod: Json, time: float, now: float, budgets: Sequence[str] | None
) -> tuple[str, list[Advice]]:
    """Says when the pod is evicted or what refuses the eviction, and what its owner can do."""
    if "deletionTimestamp" in pod["metadata"]:
        return "It is terminating.", []
    if now < time:
        what_follows = f"It is evicted after {timestamp(time)}, unless the node is back in service by then."
        return what_follows, [Advice(text="Save its work before then.")]
    # The notice gives only the earliest time. It does not say whether the drain has begun.
    may_wait = "The drain of its node may not have begun yet"
    if budgets is not None and not budgets:
        return f"It can be evicted at any time, and no PodDisruptionBudget refuses it now. {may_wait}.", [
            Advice(text="If it stays, see what the drain waits for:", command=f"gpugate why {_node(pod)}")
        ]
    namespace = pod["metadata"]["namespace"]
    show = " ".join(["kubectl describe poddisruptionbudget", *(budgets or ()), "-n", namespace])
    remedy = (
        "Let only one budget select the pod."
        if budgets and len(budgets) > 1
        else (
            "Make room in its budget: replace its pods that are not ready or not serving, or loosen it. "
            "More replicas help only with minAvailable."
        )
    )
    return f"{describe_due_eviction(budgets)} {may_wait}, and cannot end until the pod has left.", [
        Advice(text=f"{remedy} To see the current status:", command=show),
        Advice(text="Or, if you can spare the pod, delete it yourself:", command=_kubectl("delete", pod)),
    ]


def _after_fault(
    pod: Json, notice: Notice, now: float, budgets: Sequence[str] | None
) -> tuple[str, list[Advice]]:
    """Returns what follows for a pod whose devices have a fault, and the advice."""
    owner = controller_kind(pod)
    if has_finished(pod):
        successor = f"Its {owner}, not gpugate, decides about replacements." if owner else "It has no owner."
        return f"The pod has ended. {successor}", [_ask_about_node(pod)]
    what_follows, advice = "It has no notice of an eviction now.", list[Advice]()
    if notice.evict_after:
        what_follows, advice = _about_eviction(pod, seconds_of(notice.evict_after), now, budgets)
    delete = _kubectl("delete", pod)
    if notice.fatal_fault and all(step.command != delete for step in advice):
        is_unusable = (fault_condition(pod) or {}).get("reason") in UNUSABLE
        when = "Its GPU can run no work, so delete the pod" if is_unusable else "If it hangs, delete the pod"
        then = f". Its {owner} decides whether to create another:" if owner else " and create it again:"
        advice.append(Advice(text=when + then, command=delete))
    return what_follows, [*advice, _ask_about_node(pod)]


def _affected_by_fault(pod: Json, notice: Notice) -> PodSummary:
    """Sums up a pod that a fault affects, or affected when the pod ended."""
    text, where = fault_text(pod, notice.fault or ""), f"on node {_node(pod)}"
    fault = ShownFinding(verdict=Verdict.UNHEALTHY, text=text)
    note = ShownFinding(verdict=Verdict.INCONCLUSIVE, text=text, note=True)
    effect = "hit by a hardware fault" if notice.fatal_fault else "slowed by heat or a power limit"
    if pod["status"].get("phase") == "Succeeded":
        state = f"has succeeded, although it was {effect} {where}"
        return PodSummary(Verdict.INCONCLUSIVE, state, f"that succeeded although {effect}", findings=[note])
    if notice.fatal_fault:
        return PodSummary(Verdict.UNHEALTHY, f"was {effect} {where}", effect, findings=[fault])
    if has_finished(pod):
        return PodSummary(Verdict.INCONCLUSIVE, f"was {effect} {where}", effect, findings=[note])
    return PodSummary(Verdict.UNHEALTHY, f"is {effect} {where}", effect, findings=[fault])


def _awaits_restart(pod: Json) -> PodSummary | None:
    """Sums up a replica that stays out of its Service although its GPU's fault is over."""
    status = serving_status_of(pod)
    if not (status and status.reason is Reason.AWAITS_RESTART) or has_finished(pod):
        return None
    return PodSummary(
        Verdict.UNHEALTHY,
        f"lost its GPU to {status.code} on node {_node(pod)}, and has not restarted since",
        "that lost a GPU and must restart",
        ["The fault is over, but the pod stays out of its Service until its program has restarted."],
        [Advice(text="Delete the pod, so that a new one starts:", command=_kubectl("delete", pod))],
    )


def _unscheduled(pod: Json) -> PodSummary | None:
    """Sums up a pod that has no node, and says whether gpugate's holds may be the reason."""
    if _node(pod):
        return None
    refused_because = refusal(pod)
    findings = (
        [ShownFinding(verdict=Verdict.INCONCLUSIVE, text=f"the scheduler says: {refused_because}")]
        if refused_because
        else []
    )
    findings += _unknown_gpus(pod)
    if not (waits_for_held_nodes(pod) and may_be_kept_off(pod)):
        what_follows = "It waits until the scheduler finds a node for it."
        advice = [Advice(text="See what the scheduler has tried:", command=_kubectl("describe", pod))]
        if has_finished(pod):
            return PodSummary(Verdict.INCONCLUSIVE, "ended before it had a node", "that ended with no node")
        return PodSummary(
            Verdict.INCONCLUSIVE, "has no node yet", "with no node yet", [what_follows], advice, findings
        )
    what_follows = (
        "gpugate holds a node while it is faulty, untested or in maintenance. "
        "The scheduler tries again when one is back in service, or another node has room. "
        "The pod may then still lack something else, such as CPUs or a volume."
    )
    return PodSummary(
        Verdict.INCONCLUSIVE,
        "is Pending, and gpugate holds one or more nodes that have enough GPUs for it",
        "waiting for nodes that gpugate holds",
        [what_follows],
        [Advice(text="To learn why and for how long, ask an operator to run:", command="gpugate status")],
        findings,
    )


def _unknown_gpus(pod: Json) -> list[ShownFinding]:
    """Returns the webhook's warnings about GPU resource names that the webhook does not know.

    A tenant cannot read the settings, so only the default names are known here. A name that the site has
    added still causes no false warning: a pod that uses such a name has checks, and so is skipped.
    """
    if check_runs(pod) or SKIPPED_ANNOTATION in annotations_of(pod):
        return []
    notes = unknown_gpu_notes(pod["spec"], ResourceNames())
    return [ShownFinding(verdict=Verdict.INCONCLUSIVE, text=note) for note in notes]


def _unchecked(pod: Json, runs: list[CheckRun], opted_in: bool | None) -> PodSummary | None:
    """Sums up a pod that has no checks. Returns None if it has some."""
    if runs:
        return None
    findings = [] if opted_in is False else _unknown_gpus(pod)
    advice = []
    if not opted_in and _asks_for_gpus(pod):
        label = f"{names.PREFLIGHT_LABEL}={names.PREFLIGHT_ENABLED}"
        command = f"kubectl label namespace {pod['metadata']['namespace']} {label}"
        advice.append(Advice(text="To have new pods checked, ask an operator to run:", command=command))
    state = f"has no GPU checks: {_why_unchecked(pod, opted_in)}"
    return PodSummary(Verdict.INCONCLUSIVE, state, "with no GPU checks", advice=advice, findings=findings)


def _why_unchecked(pod: Json, opted_in: bool | None) -> str:
    """Returns the words that complete "has no GPU checks: ..."."""
    annotations = annotations_of(pod)
    if SKIPPED_ANNOTATION in annotations:
        return "every check was left out"
    if not annotations.get(names.CHECKS_ANNOTATION, "all").strip():
        return f"its annotation {names.CHECKS_ANNOTATION} asks for none"
    if not _asks_for_gpus(pod):
        return "it asks for no GPU under NVIDIA's usual resource names"
    if opted_in is None:
        return "its namespace has not opted in, or the webhook did not answer when it was created"
    if not opted_in:
        return "its namespace has not opted in"
    return "it is older than its namespace's opt-in, or the webhook did not answer when it was created"


def _asks_for_gpus(pod: Json) -> bool:
    """Says whether the pod requests a GPU under a default resource name, or has any resource claim."""
    return bool(gpu_requests(pod["spec"], ResourceNames()) or pod["spec"].get("resourceClaims"))


def _unfinished_checks(pod: Json, runs: list[CheckRun]) -> PodSummary | None:
    """Sums up a pod whose checks are stuck or have not all run. Returns None once they are over."""
    node = _node(pod)
    if stuck := next((run for run in runs if run.blocks), None):
        retry = "The pod has ended." if has_finished(pod) else "The kubelet tries again, unless the pod ends."
        advice = [_read_check_log(pod, stuck)] if stuck.ended else []
        advice.append(Advice(text="If this lasts, show these findings to the cluster's operators."))
        state = f"is held up on node {node} by a check with no answer"
        what_follows = f"No node is blamed for a check that gives no answer. {retry}"
        return PodSummary(Verdict.INCONCLUSIVE, state, "held up by a check", [what_follows], advice)
    if not any(run.status is CheckStatus.PENDING for run in runs):
        return None
    if has_finished(pod):
        return PodSummary(
            Verdict.INCONCLUSIVE, f"ended on node {node} before its checks did", "that ended unchecked"
        )
    state = f"is being checked on node {node}"
    return PodSummary(Verdict.INCONCLUSIVE, state, "being checked", ["It starts once the checks pass."])


def _checked(pod: Json, runs: list[CheckRun]) -> PodSummary:
    """Sums up a pod that got past its checks. The summary says which checks did not pass or did not run."""
    where, phase = f"on node {_node(pod)}", f"and is {pod['status'].get('phase', 'Pending')}"
    passed = [run.check for run in runs if run.status is CheckStatus.PASSED]
    if len(passed) == len(runs):
        has_failed = pod["status"].get("phase") == "Failed"
        group = "that failed on GPUs that had passed" if has_failed else "on GPUs that passed"
        return PodSummary(Verdict.HEALTHY, f"passed its GPU checks {where}, {phase}", group)
    gaps = describe_statuses([run for run in runs if run.status is not CheckStatus.PASSED])
    did = f"passed only {', '.join(passed)}" if passed else "was let through"
    is_tested = any(run.status in (CheckStatus.PASSED, CheckStatus.REUSED) for run in runs)
    verdict = Verdict.HEALTHY if is_tested and not any(map(_leaves_doubt, runs)) else Verdict.INCONCLUSIVE
    return PodSummary(verdict, f"{did} {where}, {phase}: {gaps}", f"for which {gaps}")


def _leaves_doubt(run: CheckRun) -> bool:
    """Says whether a check's outcome keeps the pod's GPUs from being called healthy.

    A check that was not run because it does not apply leaves no doubt. `nccl-peers` is the exception, because
    a distributed job does use the network that this check would have tested.
    """
    untested_peers = run.check == names.NCCL_PEERS and run.status is CheckStatus.NOT_RUN
    return untested_peers or run.status is CheckStatus.UNANSWERED
