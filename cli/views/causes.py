"""Describes what is wrong with a node, in the words that `status` and `why` share.

A *cause* is one reason for a node to be out of service, such as a fault or a failed check. An *incident*
lasts from a node's first cause until the node is back in service.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from gpugate.api.causes import Cause, FailedCheck, Fault
from gpugate.api.findings import Part, Remedy
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.maintenance import Window
from gpugate.api.names import AGENT_CONDITIONS, Condition, State
from gpugate.api.report import ReportedWatch
from gpugate.api.result import same_gpu
from gpugate.api.transitions import Reason
from gpugate.config.root import Settings
from gpugate.kube.events import timestamp
from monitor.controller.cache.snapshot import NodeSnapshot
from monitor.controller.node.causes import merge, policies_of
from monitor.controller.node.causes.fault import active_faults, has_cleared
from monitor.controller.node.facts import Facts
from monitor.controller.node.fleet import Fleet


class ShownCause(NamedTuple):
    """One reason for a node to be out of service, prepared for display."""

    code: str
    text: str
    source: str  # the condition or the check
    gpus: tuple[int, ...] = ()  # indices in the agent's inventory
    part: Part | None = None
    evidence: str = ""
    remedy: Remedy = Remedy.NONE  # the repair that the cause calls for
    present: bool = True  # false once the cause has cleared
    waived: bool = False  # an operator released the node in spite of this cause
    released: bool = False  # an operator's release cleared the cause, and nothing saw it go away

    @property
    def label(self) -> str:
        """The text, with a prefix if the cause has cleared."""
        if self.present:
            return self.text
        return f"cleared by a release: {self.text}" if self.released else f"cleared: {self.text}"


def list_causes(view: NodeSnapshot, settings: Settings, now: float) -> list[ShownCause]:
    """Returns the node's causes: first the present ones, then the cleared ones, each group worst first."""
    return sorted(
        _unsorted_causes(view, settings, now), key=lambda cause: (not cause.present, -cause.remedy.rank)
    )


def slow_parts(view: NodeSnapshot) -> list[str]:
    """Returns a sentence for each part that is slower than its peers in the fleet."""
    inventory = _inventory(view)
    first_by_part = {outlier.part: outlier for outlier in reversed(view.spec.outliers)}
    return [
        f"{_gpu_names(_gpu_indices([part], inventory)) or part} is {outlier.message}"
        for part, outlier in sorted(first_by_part.items())
    ]


def _inventory(view: NodeSnapshot) -> Sequence[str]:
    """Returns the UUIDs of the node's GPUs, in the order in which the agent reports them."""
    return view.record.gpus if view.record else ()


def is_planned(view: NodeSnapshot, found: Sequence[ShownCause]) -> bool:
    """Says whether the node is out of service only for maintenance, or is being verified after it."""
    incident = view.spec.incident
    if incident is None or any(cause.present and not cause.waived for cause in found):
        return False
    if view.spec.state is State.MAINTENANCE:
        return True
    return view.spec.state is State.VERIFYING and incident.only_planned


def _unsorted_causes(view: NodeSnapshot, settings: Settings, now: float) -> Iterator[ShownCause]:
    """Yields the faults that the agent reports now, the incident's other causes, and a failed check."""
    incident, inventory = view.spec.incident, _inventory(view)
    not_waived = {fault.identity for fault in active_faults(view, settings, 0)}
    reported = active_faults(view, settings, 0, waived_too=True)
    for fault in reported:
        yield _of_fault(fault, inventory, present=True)._replace(waived=fault.identity not in not_waived)
    if incident:
        yield from _earlier_faults(view, settings, incident.faults, reported)
        for check in incident.checks:
            yield _of_check(check, inventory)
        yield from _of_other_kinds(Facts(view, view.spec, Fleet(settings), settings, now), inventory)
    condition = view.node.conditions.get(Condition.PREFLIGHT)
    if condition and condition.status == "True" and not (incident and incident.checks):
        text = condition.message or f"{Condition.PREFLIGHT} is True"
        yield ShownCause(condition.reason, text, Condition.PREFLIGHT)


def _earlier_faults(
    view: NodeSnapshot, settings: Settings, recorded: Sequence[Fault], reported: Sequence[Fault]
) -> Iterator[ShownCause]:
    """Yields the incident's recorded faults that the agent no longer reports.

    Such a fault has not always cleared, so it may still be shown as present.
    """
    kept = {cause.identity for cause in merge(recorded, reported)}
    earlier = kept - {fault.identity for fault in reported}
    for fault in recorded:
        if fault.identity in earlier:
            shown = _of_fault(fault, _inventory(view), present=not has_cleared(fault, view, settings))
            yield shown._replace(released=not shown.present and _was_released(fault, view.spec))


def _was_released(fault: Fault, spec: GpuNodeSpec) -> bool:
    """Says whether the fault was still active when an operator released the node."""
    releases = (entry for entry in spec.history if entry.reason == Reason.RELEASE_REQUESTED)
    was_named = any(ack.key == fault.key and ack.mended for ack in spec.acknowledged)
    return was_named and any(entry.at >= fault.noticed for entry in releases)


def _of_other_kinds(facts: Facts, inventory: Sequence[str]) -> Iterator[ShownCause]:
    """Yields the incident's causes that are neither faults nor failed checks.

    Each cause's `Policy`, the controller's present view of it, decides whether it is shown as present.
    """
    incident = facts.incident
    detailed = {cause.identity for cause in (*incident.faults, *incident.checks)}
    # Leave out maintenance and the cause for a new node, because neither is something wrong with the node.
    others = {cause.identity for cause in incident.causes if cause.needs_hold and not cause.is_planned}
    others -= detailed
    if not others:
        return
    for policy in policies_of(facts):
        if policy.cause.identity in others:
            present = policy.active or policy.only_a_test_clears or policy.unobservable
            yield _of_any_kind(policy.cause, inventory, present=present)


def _of_any_kind(cause: Cause, inventory: Sequence[str], *, present: bool) -> ShownCause:
    """Describes a cause by the properties that every kind of cause has."""
    code = cause.code or cause.kind[0].upper() + cause.kind[1:]
    gpus, text = _gpu_indices(cause.named_gpus, inventory), str(cause) or code
    return ShownCause(
        code,
        f"{_gpu_names(gpus)}: {text}" if gpus else text,
        cause.condition or "GpuNode",
        gpus,
        None if cause.part == Part() else cause.part,
        cause.evidence,
        cause.remedy,
        present,
    )


def _of_fault(fault: Fault, inventory: Sequence[str], *, present: bool) -> ShownCause:
    """Describes a fault that the agent has reported, beginning with its GPU or other part."""
    gpus = _gpu_indices([fault.part.uuid or ""], inventory)
    where = _gpu_names(gpus) or ("" if fault.part == Part() else str(fault.part))
    text = f"{where}: {fault.message}" if where else fault.message
    return ShownCause(
        fault.code, text, fault.condition, gpus, fault.part, fault.evidence, fault.remedy, present
    )


def _of_check(failed: FailedCheck, inventory: Sequence[str]) -> ShownCause:
    """Describes a failed check. The evidence says who saw it fail, and whether gpugate confirmed that."""
    gpus = _gpu_indices(failed.gpus, inventory)
    text = f"{failed.check} failed" + (f": {failed.message}" if failed.message else "")
    pod = f"the pod {failed.namespace}/{failed.pod}"
    where = f"on the GPUs of {pod}" if failed.pod_uid else "in the boot test"
    tester = f"gpugate's runner, {where}" if failed.by_runner else "gpugate's test pod"
    seen_by = tester if failed.confirmed else f"{pod}, unconfirmed"
    return ShownCause(
        failed.code or "CheckFailed",
        f"{_gpu_names(gpus)}: {text}" if gpus else text,
        failed.check,
        gpus,
        Part(uuid=inventory[gpus[0]]) if len(gpus) == 1 else None,
        f"seen by {seen_by}",
        failed.remedy if failed.confirmed else Remedy.NONE,
        present=failed.cleared is None,
    )


def _gpu_indices(uuids: Sequence[str], inventory: Sequence[str]) -> tuple[int, ...]:
    """Returns the indices of these GPUs in the inventory. A GPU that is not there is left out."""
    return tuple(index for index, gpu in enumerate(inventory) if any(same_gpu(gpu, uuid) for uuid in uuids))


def _gpu_names(indices: Sequence[int]) -> str:
    """Writes indices as `GPU 1,5` or `GPU 0-7`. Returns an empty string if there are none."""
    if len(indices) > 2 and indices[-1] - indices[0] == len(indices) - 1:
        return f"GPU {indices[0]}-{indices[-1]}"
    return f"GPU {','.join(map(str, indices))}" if indices else ""


def track_record(view: NodeSnapshot) -> list[tuple[str, str]]:
    """Returns a reason and a message for each of these: an RMA candidate, a repeat offender, and probation.

    The most serious comes first.
    """
    spec, notes = view.spec, []
    for candidate in spec.rma:
        gpu = _gpu_names(_gpu_indices([candidate.gpu], _inventory(view)))
        notes.append(("RmaCandidate", f"{gpu} is an RMA candidate: {candidate.criterion}"))
    if spec.offender:
        until = timestamp(spec.offender.until)
        notes.append(("RepeatOffender", f"a repeat offender until {until}: {spec.offender.why}"))
    if spec.probation_until:
        until = timestamp(spec.probation_until)
        if spec.unstable_link:
            notes.append(("Probation", f"on probation until {until}: {spec.unstable_link}"))
        else:
            notes.append(("Probation", f"on probation after a repair, until {until}"))
    return notes


def state_since(spec: GpuNodeSpec) -> float:
    """Returns when the node entered its state.

    `spec.since` alone is not enough, because a pause or a new reason moves it forward.
    """
    in_this_state = takewhile(lambda entry: entry.state is spec.state, reversed(spec.history))
    return min([spec.since, *(entry.at for entry in in_this_state)])


def why_unwatched(view: NodeSnapshot) -> str:
    """Says why this node's watches are expected not to work. Returns an empty string if they should work.

    A watch is one of the agent's continuous readings. No watch can read a GPU that is lost, is being reset or
    is being serviced.
    """
    conditions = view.node.conditions  # a paused node gets no incident for its fault
    has_fault = any(conditions[name].status == "True" for name in AGENT_CONDITIONS if name in conditions)
    if has_fault:
        return "with a fault"
    if view.spec.incident and view.spec.incident.failures:  # the fault may have cleared since
        return "with an open incident"
    if view.spec.state is State.MAINTENANCE:
        return "in maintenance"
    return "with the driver released" if view.record and view.record.driver_released else ""


def describe_watch_problems(watches: Iterable[ReportedWatch]) -> list[str]:
    """Says which watches are unavailable, and what the others have seen but cannot judge."""
    unavailable, doubts = defaultdict(list), []
    for watch in watches:
        if watch.needs_attention and watch.in_doubt:
            doubts.append(f"the watch {watch.name} has seen something that it cannot judge: {watch.reason}")
        elif watch.needs_attention:
            unavailable[watch.reason].append(watch.name)
    return [*(f"not watching {', '.join(names)}: {reason}" for reason, names in unavailable.items()), *doubts]


def open_windows(spec: GpuNodeSpec) -> list[Window]:
    """Returns the manual holds and maintenance windows that have not ended.

    The ones that are in effect come first, and the others follow in the order of their start.
    """
    found = [window for window in spec.maintenance if not window.over]
    return sorted(found, key=lambda window: (not window.near, window.at or 0))
