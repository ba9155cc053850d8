"""What is wrong with a node, in the words that `status` and `why` share."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpugate.core.findings import Part, Remedy
from gpugate.core.incident import FailedCheck, Fault, Lifecycle
from gpugate.core.names import Condition
from gpugate.core.report import ReportedFinding
from gpugate.core.result import same_gpu
from monitor.controller.plan.view import GpuNode, Node


class Cause(NamedTuple):
    code: str
    text: str
    source: str  # the condition or the check
    gpus: tuple[int, ...] = ()  # positions in the agent's inventory
    part: Part | None = None
    evidence: str = ""
    remedy: Remedy = Remedy.NONE
    present: bool = True  # false once its condition has cleared


def causes(node: Node, record: GpuNode, spec: Lifecycle) -> list[Cause]:
    """Those that still show come first, and the worst of them first."""
    return sorted(_causes(node, record, spec), key=lambda cause: (not cause.present, -cause.remedy.rank))


def _causes(node: Node, record: GpuNode, spec: Lifecycle) -> Iterator[Cause]:
    yield from (_of_fault(each, record.gpus, present=True) for each in record.findings)
    keys, explained = {each.key for each in record.findings}, {each.condition for each in record.findings}
    incident = spec.incident
    for fault in incident.faults if incident else ():
        if fault.key not in keys and (fault.key or fault.condition not in explained):
            condition = node.conditions.get(fault.condition)
            present = bool(condition and condition.status != "False" and fault.condition not in explained)
            yield _of_fault(fault, record.gpus, present=present)
    known = explained | {fault.condition for fault in (incident.faults if incident else ())}
    if incident and incident.failed_check:
        known.add(Condition.PREFLIGHT)
        yield _of_check(incident.failed_check, record.gpus)
    for name, condition in node.conditions.items():
        if condition.status == "True" and name in set(Condition) and name not in known:
            yield Cause(condition.reason or name, condition.message or f"{name} is True", name)


def _of_fault(fault: Fault | ReportedFinding, inventory: Sequence[str], *, present: bool) -> Cause:
    gpus = _positions([fault.part.uuid or ""], inventory)
    where = _gpu_names(gpus) or ("" if fault.part == Part() else str(fault.part))
    text = f"{where}: {fault.message}" if where else fault.message
    return Cause(
        fault.code, text, fault.condition or "", gpus, fault.part, fault.evidence, fault.remedy, present
    )


def _of_check(failed: FailedCheck, inventory: Sequence[str]) -> Cause:
    gpus = _positions(failed.gpus, inventory)
    text = f"{failed.check} failed" + (f": {failed.message}" if failed.message else "")
    witness = (
        "gpugate's own pod" if failed.confirmed else f"the pod {failed.namespace}/{failed.pod}, unconfirmed"
    )
    return Cause(
        failed.code or "CheckFailed",
        f"{_gpu_names(gpus)}: {text}" if gpus else text,
        failed.check,
        gpus,
        Part(uuid=inventory[gpus[0]]) if len(gpus) == 1 else None,
        f"seen by {witness}",
        failed.remedy if failed.confirmed else Remedy.NONE,
    )


def _positions(uuids: Sequence[str], inventory: Sequence[str]) -> tuple[int, ...]:
    return tuple(i for i, gpu in enumerate(inventory) if any(same_gpu(gpu, each) for each in uuids))


def _gpu_names(positions: Sequence[int]) -> str:
    if len(positions) > 2 and positions[-1] - positions[0] == len(positions) - 1:
        return f"GPU {positions[0]}-{positions[-1]}"
    return f"GPU {','.join(map(str, positions))}" if positions else ""
