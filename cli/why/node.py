"""Builds the explanation of a node, or of one of its GPUs, from the facts that `read_node.py` has read.

A *cause* is one reason for a node to be out of service, such as a fault or a failed check. An `Episode` is
one incident in the node's stored history.
"""

import re
from collections.abc import Iterator, Sequence

from cli.history.downtime import is_by_maintenance
from cli.views.causes import (
    ShownCause,
    describe_watch_problems,
    is_planned,
    list_causes,
    open_windows,
    slow_parts,
    state_since,
    track_record,
)
from cli.views.never_passed import inconclusive_failures
from cli.views.terminal import counted
from cli.views.turns import describe_turn
from cli.why.advice import advise
from cli.why.explanation import (
    Advice,
    Explanation,
    Hits,
    ShownFinding,
    TimelineEntry,
    build_timeline,
    entries_from_events,
)
from cli.why.next_steps import next_steps, recorded_wait
from cli.why.node_facts import NodeFacts
from cli.why.node_pods import node_pods
from gpugate.api.findings import Part, Remedy, Verdict
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.history import Episode, Nature
from gpugate.api.maintenance import Window
from gpugate.api.names import State
from gpugate.api.record import Json
from gpugate.api.report import Report, ReportedGpu
from gpugate.api.runs import left_out
from gpugate.fleet.supply import Standing
from gpugate.util.text import age
from monitor.controller.cache.snapshot import NodeSnapshot

_GPU_IN_MESSAGE = re.compile(
    r"(GPU-[0-9a-f-]{36})( \([^()]*\))?"
)  # a UUID, perhaps with an address and a serial


def explain_node(facts: NodeFacts, events: Sequence[Json], now: float, *, gpu: str = "") -> Explanation:
    """Explains a node. If `gpu` is the UUID of one of its GPUs, other GPUs' faults and pods are left out."""
    ctx = facts.context(now)
    all_causes, unknowns = list_causes(ctx.view, ctx.settings, now), _unknowns(facts, now)
    planned = is_planned(ctx.view, all_causes)
    verdict = _verdict(facts, all_causes, planned=planned, has_unknowns=bool(unknowns))
    all_pods = node_pods(facts, ctx) if facts.spec.incident or all_causes else []
    index = ctx.inventory.index(gpu) if gpu else None
    shown_causes, shown_pods = all_causes, all_pods
    if index is not None:  # keep a cause or a pod whose GPUs are unknown, as it may concern this GPU
        shown_causes = [cause for cause in all_causes if not cause.gpus or index in cause.gpus]
        shown_pods = [pod for pod in all_pods if pod.gpus is None or index in pod.gpus]
    explanation = Explanation(
        subject=f"node/{facts.node.name}",
        verdict=verdict,
        summary=_summary(facts, verdict, now, planned=planned),
        findings=(
            *(_cause_finding(cause, facts.report) for cause in shown_causes),
            *unknowns,
            *_withdrawn_gpus(facts),
            *map(_window_finding, open_windows(facts.spec)),
            *map(_note, _notes(facts, ctx.view)),
            *_last_test(facts, now),
            *_boot_test(facts),
            *_what_is_watched(facts, verdict, now),
        ),
        timeline=_timeline(facts, events),
        next=tuple(next_steps(facts, all_causes, now)),
        advice=tuple(advise(facts, ctx, all_pods)),
        wait=recorded_wait(facts.spec),
        pods=tuple(shown_pods),
        hits=_hits(facts.episode),
    )
    return explanation if index is None else _narrow_to_gpu(explanation, facts, index, shown_causes)


def _verdict(facts: NodeFacts, found: Sequence[ShownCause], *, planned: bool, has_unknowns: bool) -> Verdict:
    """Returns the verdict on the whole node. Planned maintenance alone does not make a node unhealthy."""
    spec, supply = facts.spec, facts.node.supply
    if spec.state is State.VERIFYING and not any(cause.present for cause in found):
        return Verdict.INCONCLUSIVE
    if not planned and (found or spec.incident or supply.standing is Standing.HELD):
        return Verdict.UNHEALTHY
    return Verdict.INCONCLUSIVE if has_unknowns or supply.withdrawn else Verdict.HEALTHY


def _narrow_to_gpu(
    explanation: Explanation, facts: NodeFacts, index: int, shown: Sequence[ShownCause]
) -> Explanation:
    """Turns a node's explanation into one about the GPU at `index`, beginning with that GPU's own health.

    A GPU is not called unhealthy only because its node is held.
    """
    uuid, present = facts.record.gpus[index], [cause for cause in shown if cause.present]
    verdict = explanation.verdict
    if any(cause.gpus for cause in present):
        how = "has a fault"
    elif present:
        how = "may be affected by a fault that names no GPU"
    else:
        how = "shows no fault of its own"
        verdict = Verdict.INCONCLUSIVE if verdict is Verdict.UNHEALTHY else verdict
    summary = f"{uuid} is GPU {index} of node {facts.node.name}, and {how}. {explanation.summary}"
    return explanation.replace(subject=f"gpu/{uuid}", verdict=verdict, summary=summary)


def explain_absent_gpu(uuid: str, last_node: str, episode: Episode | None) -> Explanation:
    """Explains a GPU that only the history knows. `episode` is its latest incident."""
    faults = episode.about([uuid]).faults if episode else ()
    return Explanation(
        subject=f"gpu/{uuid}",
        verdict=Verdict.INCONCLUSIVE,
        summary=f"No agent sees {uuid} now. It was last in the node {last_node}.",
        timeline=tuple(
            TimelineEntry(at=fault.at, reason=fault.code, message=fault.message) for fault in faults
        ),
        advice=(Advice(text="See the GPU's whole history:", command=f"gpugate history {uuid}"),),
        hits=_hits(episode),
    )


def _hits(episode: Episode | None) -> Hits | None:
    """Returns the workloads that an incident has affected. The ones that had the faulty part come first.

    If maintenance has turned into a fault, the workloads that only the maintenance moved are left out.
    """
    if episode is None:
        return None
    is_planned = episode.nature is Nature.PLANNED
    hits = (hit for hit in episode.hits if is_planned or not is_by_maintenance(episode, hit))
    workloads = sorted(hits, key=lambda hit: (bool(hit.drained), hit.namespace, hit.workload))
    return (
        Hits(opened=episode.opened, closed=episode.closed, workloads=tuple(workloads)) if workloads else None
    )


def _note(text: str) -> ShownFinding:
    return ShownFinding(verdict=Verdict.INCONCLUSIVE, text=text, note=True)


def _notes(facts: NodeFacts, view: NodeSnapshot) -> Iterator[str]:
    """Yields what is worth knowing about the node, but is neither a fault nor a gap in what gpugate knows."""
    yield from map(describe_turn, facts.turns)
    for window in facts.spec.maintenance:
        # The work of the node's turn is over, but the verification that follows has no outcome yet.
        if window.turn and window.over and not window.outcome:
            yield (
                f"in the rolling maintenance {window.source} ({window.note}), "
                "its turn ends when it passes verification"
            )
    yield from slow_parts(view)
    yield from (text for _, text in track_record(view))
    for watch in facts.report.watches:
        if watch.starting:
            yield f"the watch {watch.name} is still starting: {watch.reason}"
    yield from facts.unread


def _ages(spec: GpuNodeSpec, now: float) -> str:
    """Says how long the node has been in its state, as `status` does, and how old its incident is."""
    in_state = age(now - state_since(spec))
    in_all, incident = in_state, spec.incident
    if incident and not incident.only_planned:
        in_all = age(now - (incident.failed_at or incident.opened))
    return f"for {in_state}" if in_state == in_all else f"for {in_state}; the incident began {in_all} ago"


def _summary(facts: NodeFacts, verdict: Verdict, now: float, *, planned: bool) -> str:
    """Returns the first line of the explanation: the node's state, and whether it takes new pods."""
    name, spec, held = facts.node.name, facts.spec, facts.node.supply.standing is Standing.HELD
    hold = "it takes no new pods" if held else "it is not held, so pods can still land on it"
    if facts.damage:
        return f"Node {name}: {facts.damage.problem}; {hold}."
    if planned and spec.state is State.MAINTENANCE:
        return f"Node {name} is in maintenance ({_ages(spec, now)}), and shows no fault: {hold}."
    if planned:
        return f"Node {name} is Verifying after maintenance ({_ages(spec, now)}), and shows no fault: {hold}."
    if spec.incident:
        state = "needs a human" if spec.state is State.NEEDS_HUMAN else f"is {spec.state}"
        return f"Node {name} {state} ({_ages(spec, now)}): {hold}."
    if verdict is Verdict.UNHEALTHY:
        return f"Node {name} has {'a taint of gpugate but no incident' if held else 'a fault'}: {hold}."
    if count := facts.node.supply.withdrawn:
        return f"Node {name} shows no fault, but its device plugin has withdrawn {counted(count, 'GPU')}."
    if inconclusive_failures(spec):
        return f"Node {name} has failed a check that gpugate cannot judge yet: {hold}."
    if verdict is Verdict.INCONCLUSIVE:
        return f"Node {name} shows no fault, but gpugate cannot confirm that it is healthy."
    return f"Node {name} is healthy" + (", but has a slow part." if spec.outliers else ".")


def _window_finding(window: Window) -> ShownFinding:
    """Returns the note about a manual hold or a maintenance window, with where it comes from."""
    origin = "the GpuMaintenance" if window.by_operator else "the Node's mark"
    return ShownFinding(
        verdict=Verdict.INCONCLUSIVE, text=str(window), evidence=(f"{origin} {window.source}",), note=True
    )


def _cause_finding(cause: ShownCause, report: Report) -> ShownFinding:
    """Returns the finding for one cause. A cause that only a release has cleared is not shown as healthy."""
    remedy = "" if cause.remedy is Remedy.NONE else f", remedy: {cause.remedy}"
    origin = ": ".join(dict.fromkeys((cause.source, cause.code)))
    evidence = (cause.evidence, _part_identity(cause.part, report), origin + remedy)
    once_cleared = Verdict.INCONCLUSIVE if cause.released else Verdict.HEALTHY
    return ShownFinding(
        verdict=Verdict.UNHEALTHY if cause.present else once_cleared,
        text=cause.label,
        evidence=tuple(filter(None, evidence)),
    )


def _part_identity(part: Part | None, report: Report) -> str:
    """Returns what a ticket for the part needs: its UUID, PCI address and serial number."""
    if part is None:
        return ""
    gpu: ReportedGpu | Part = next((gpu for gpu in report.gpus if gpu.uuid == part.uuid), part)
    pci, serial = part.pci or gpu.pci, part.serial or gpu.serial
    return ", ".join(filter(None, (part.uuid, pci and f"PCI {pci}", serial and f"serial {serial}")))


def _unknowns(facts: NodeFacts, now: float) -> list[ShownFinding]:
    """Returns a finding for each reason why gpugate cannot tell that the node is healthy."""
    report, texts = facts.report, []
    if not facts.node.supply.ready:
        texts.append("the node is not ready")
    if not report.heartbeat:
        texts.append("no agent has reported from this node")
    elif facts.is_agent_silent(now):
        texts.append(f"its agent has been silent for {age(now - report.heartbeat)}")
    texts += [text for _, text in inconclusive_failures(facts.spec)]
    if suspicion := facts.spec.intermittent:
        texts.append(_name_gpus_by_index(str(suspicion), report))
    texts += [_name_gpus_by_index(text, report) for text in describe_watch_problems(report.watches)]
    if not texts and facts.node.supply.standing is Standing.UNKNOWN:
        texts.append("its conditions do not say that its GPUs are healthy")
    return [ShownFinding(verdict=Verdict.INCONCLUSIVE, text=text) for text in texts]


def _last_test(facts: NodeFacts, now: float) -> Iterator[ShownFinding]:
    """Yields the result of gpugate's latest test of the node, if there has been one."""
    if last := facts.spec.last_test:
        when = f"{age(now - last.at)} ago at the level {last.level}"
        text = f"gpugate's last test, {when}, was {last.node_verdict}"
        if last.untested:
            text += f"; {left_out(last.untested)}"
        results = (f"{check.check}: {check.verdict or 'not run'}" for check in last.checks)
        yield ShownFinding(verdict=last.node_verdict, text=text, evidence=(", ".join(results),))


def _boot_test(facts: NodeFacts) -> Iterator[ShownFinding]:
    """Yields a note if the boot test has not tested every GPU, unless the node has an incident."""
    test = facts.spec.boot_test
    if test is None or (test.ended and not test.note) or facts.spec.incident:
        return
    progress = "has ended without testing every GPU" if test.ended else "has yet to test every GPU"
    evidence = (test.note,) if test.note else ()
    yield ShownFinding(
        verdict=Verdict.INCONCLUSIVE, text=f"the boot test {progress}", evidence=evidence, note=True
    )


def _withdrawn_gpus(facts: NodeFacts) -> Iterator[ShownFinding]:
    """Yields a finding for each resource of which the device plugin has withdrawn GPUs."""
    if not facts.node.supply.withdrawn:
        return
    for offer in facts.node.supply.offers:
        if offer.allocatable < offer.capacity:
            yield ShownFinding(
                verdict=Verdict.INCONCLUSIVE,
                text=f"Kubernetes is offered {offer.allocatable} of {offer.capacity} {offer.resource}",
                evidence=(
                    "NVIDIA's device plugin withdraws a GPU for good after most Xids, harmless ones too",
                ),
            )


def _what_is_watched(facts: NodeFacts, verdict: Verdict, now: float) -> Iterator[ShownFinding]:
    """Yields the basis of a healthy verdict: the GPUs, the working watches and the agent's last report."""
    if verdict is not Verdict.HEALTHY:
        return
    report = facts.report
    working = ", ".join(watch.name for watch in report.watches if watch.armed)
    inapplicable = [
        f"not watching {watch.name}: {watch.reason}" for watch in report.watches if not watch.applicable
    ]
    gpus = counted(len(report.gpus), "GPU")
    yield ShownFinding(
        verdict=verdict,
        text=f"{gpus} ({facts.record.inventory.model}), driver {report.driver_version}",
        evidence=(
            f"watching {working}",
            *inapplicable,
            f"the agent last reported {age(now - report.heartbeat)} ago",
        ),
    )


def _timeline(facts: NodeFacts, events: Sequence[Json]) -> tuple[TimelineEntry, ...]:
    """Returns the node's timeline.

    Events expire, so the transitions come from the GpuNode. Events add only what the GpuNode does not record.
    """
    history = facts.spec.history
    transitions = [
        TimelineEntry(at=entry.at, reason=entry.reason, message=f"{entry.state}: {entry.message}")
        for entry in history
    ]
    recorded = {entry.reason for entry in history}
    others = entries_from_events(event for event in events if event.get("reason") not in recorded)
    return tuple(
        entry.model_copy(update={"message": _name_gpus_by_index(entry.message, facts.report)})
        for entry in build_timeline(*transitions, *others)
    )


def _name_gpus_by_index(text: str, report: Report) -> str:
    """Replaces each GPU's UUID by a name like `GPU 5`. A GPU that has left the node keeps its UUID."""
    names = {gpu.uuid: f"GPU {index}" for index, gpu in enumerate(report.gpus)}
    return _GPU_IN_MESSAGE.sub(lambda match: names.get(match[1], match[0]), text)
