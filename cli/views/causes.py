"""What is wrong with a node, in the words that `status` and `why` share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from gpugate.api.causes import Cause, FailedCheck, Fault
from gpugate.api.findings import Part, Remedy
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.maintenance import Window
from gpugate.api.names import Condition, State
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
    code: str
    text: str
    source: str  # the condition or the check
    gpus: tuple[int, ...] = ()  # positions in the agent's inventory
    part: Part | None = None
    evidence: str = ""
    remedy: Remedy = Remedy.NONE
    present: bool = True  # false once it has cleared
    waived: bool = False  # an operator released the node in spite of it
    released: bool = False  # it was not seen to go: an operator's release cleared it

    @property
    def label(self) -> str:
        if self.present:
            return self.text
        return f"cleared by a release: {self.text}" if self.released else f"cleared: {self.text}"


def causes(view: NodeSnapshot, settings: Settings, now: float) -> list[ShownCause]:
    """Those that still show come first, and the worst of them first."""
    return sorted(_causes(view, settings, now), key=lambda cause: (not cause.present, -cause.remedy.rank))


def slow_parts(view: NodeSnapshot) -> list[str]:
    inventory = view.record.gpus if view.record else ()
    first = {each.part: each for each in reversed(view.spec.outliers)}
    return [
        f"{_gpu_names(_positions([part], inventory)) or part} is {each.message}"
        for part, each in sorted(first.items())
    ]


def is_planned(view: NodeSnapshot, found: Sequence[ShownCause]) -> bool:
    """Says whether the node is out of service only for maintenance, or is being verified after it."""
    incident = view.spec.incident
    if incident is None or any(cause.present and not cause.waived for cause in found):
        return False
    if view.spec.state is State.MAINTENANCE:
        return True
    return view.spec.state is State.VERIFYING and incident.only_planned


def _causes(view: NodeSnapshot, settings: Settings, now: float) -> Iterator[ShownCause]:
    """Faults and failed checks have details of their own. Any other kind is shown by its properties."""
    incident, inventory = view.spec.incident, view.record.gpus if view.record else ()
    active = {fault.identity for fault in active_faults(view, settings, 0)}
    raised = active_faults(view, settings, 0, waived_too=True)
    for fault in raised:
        yield _of_fault(fault, inventory, present=True)._replace(waived=fault.identity not in active)
    if incident:
        kept = {cause.identity for cause in merge(incident.faults, raised)}
        earlier = kept - {fault.identity for fault in raised}
        for fault in incident.faults:
            if fault.identity in earlier:
                shown = _of_fault(fault, inventory, present=not has_cleared(fault, view, settings))
                yield shown._replace(released=not shown.present and _was_released(fault, view.spec))
        for check in incident.checks:
            yield _of_check(check, inventory)
        yield from _of_other_kinds(Facts(view, view.spec, Fleet(settings), settings, now), inventory)
    failed = view.node.conditions.get(Condition.PREFLIGHT)
    if failed and failed.status == "True" and not (incident and incident.checks):
        yield ShownCause(
            failed.reason, failed.message or f"{Condition.PREFLIGHT} is True", Condition.PREFLIGHT
        )


def _was_released(fault: Fault, spec: GpuNodeSpec) -> bool:
    """Says whether the fault still stood when an operator released the node."""
    releases = (entry for entry in spec.history if entry.reason == Reason.RELEASE_REQUESTED)
    was_named = any(ack.key == fault.key and ack.mended for ack in spec.acknowledged)
    return was_named and any(entry.at >= fault.noticed for entry in releases)


def _of_other_kinds(facts: Facts, inventory: Sequence[str]) -> Iterator[ShownCause]:
    """Yields the incident's causes that are neither faults nor failed checks, as their policies see them."""
    incident = facts.incident
    detailed = {cause.identity for cause in (*incident.faults, *incident.checks)}
    # Neither maintenance nor being new is something wrong with the node.
    others = {cause.identity for cause in incident.causes if cause.needs_hold and not cause.is_planned}
    others -= detailed
    if not others:
        return
    for policy in policies_of(facts):
        if policy.cause.identity in others:
            present = policy.active or policy.only_a_test_clears or policy.unobservable
            yield _of_any_kind(policy.cause, inventory, present=present)


def _of_any_kind(cause: Cause, inventory: Sequence[str], *, present: bool) -> ShownCause:
    code = cause.code or cause.kind[0].upper() + cause.kind[1:]
    gpus, text = _positions(cause.named_gpus, inventory), str(cause) or code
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
    gpus = _positions([fault.part.uuid or ""], inventory)
    where = _gpu_names(gpus) or ("" if fault.part == Part() else str(fault.part))
    text = f"{where}: {fault.message}" if where else fault.message
    return ShownCause(
        fault.code, text, fault.condition, gpus, fault.part, fault.evidence, fault.remedy, present
    )


def _of_check(failed: FailedCheck, inventory: Sequence[str]) -> ShownCause:
    gpus = _positions(failed.gpus, inventory)
    text = f"{failed.check} failed" + (f": {failed.message}" if failed.message else "")
    pod = f"the pod {failed.namespace}/{failed.pod}"
    where = f"on the GPUs of {pod}" if failed.pod_uid else "in the boot test"
    own = f"gpugate's runner, {where}" if failed.by_runner else "gpugate's own pod"
    witness = own if failed.confirmed else f"{pod}, unconfirmed"
    return ShownCause(
        failed.code or "CheckFailed",
        f"{_gpu_names(gpus)}: {text}" if gpus else text,
        failed.check,
        gpus,
        Part(uuid=inventory[gpus[0]]) if len(gpus) == 1 else None,
        f"seen by {witness}",
        failed.remedy if failed.confirmed else Remedy.NONE,
        present=failed.cleared is None,
    )


def _positions(uuids: Sequence[str], inventory: Sequence[str]) -> tuple[int, ...]:
    return tuple(i for i, gpu in enumerate(inventory) if any(same_gpu(gpu, each) for each in uuids))


def _gpu_names(positions: Sequence[int]) -> str:
    if len(positions) > 2 and positions[-1] - positions[0] == len(positions) - 1:
        return f"GPU {positions[0]}-{positions[-1]}"
    return f"GPU {','.join(map(str, positions))}" if positions else ""


def standing(view: NodeSnapshot) -> list[tuple[str, str]]:
    """Returns what is known of the node besides faults and windows, with codes, the weightiest first."""
    spec, inventory = view.spec, view.record.gpus if view.record else ()
    found = [
        (
            "RmaCandidate",
            f"{_gpu_names(_positions([each.gpu], inventory))} is an RMA candidate: {each.criterion}",
        )
        for each in spec.rma
    ]
    if spec.offender:
        found.append(
            (
                "RepeatOffender",
                f"a repeat offender until {timestamp(spec.offender.until)}: {spec.offender.why}",
            )
        )
    if spec.probation_until:
        until = timestamp(spec.probation_until)
        if spec.unstable_link:
            found.append(("Probation", f"on probation until {until}: {spec.unstable_link}"))
        else:
            found.append(("Probation", f"on probation after a repair, until {until}"))
    return found


def state_since(spec: GpuNodeSpec) -> float:
    """Returns when the node entered its state. `spec.since` also moves with a pause or a new reason."""
    in_this_state = takewhile(lambda entry: entry.state is spec.state, reversed(spec.history))
    return min([spec.since, *(entry.at for entry in in_this_state)])


def why_unwatched(view: NodeSnapshot) -> str:
    """Says why blind watches on this node are no fault of gpugate, or nothing if they may be.

    A GPU that is lost, is being reset or is being serviced cannot be seen.
    """
    if view.spec.incident and view.spec.incident.failures:
        return "with a fault"
    if view.spec.state is State.MAINTENANCE:
        return "in maintenance"
    return "with the driver released" if view.record and view.record.driver_released else ""


def unsure_watches(watches: Iterable[ReportedWatch]) -> list[str]:
    """Says which watches cannot see, and what the others have seen and cannot judge."""
    blind, doubts = defaultdict(list), []
    for watch in watches:
        if watch.needs_attention and watch.in_doubt:
            doubts.append(f"the watch {watch.name} has seen something that it cannot judge: {watch.reason}")
        elif watch.needs_attention:
            blind[watch.reason].append(watch.name)
    return [*(f"not watching {', '.join(names)}: {reason}" for reason, names in blind.items()), *doubts]


def open_windows(spec: GpuNodeSpec) -> list[Window]:
    """Returns the holds and windows that have not ended: those in effect first, and then by their start."""
    found = [window for window in spec.maintenance if not window.over]
    return sorted(found, key=lambda window: (not window.near, window.at or 0))
