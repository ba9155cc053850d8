"""The page for the ticket. It is plain text, and has no pod's or namespace's name."""

from collections.abc import Iterator, Sequence

from cli.history.find import Subject
from cli.history.timeline import describe
from gpugate.api.causes import FailedCheck
from gpugate.api.checks import BUILT_IN
from gpugate.api.history import Episode, Nature, PastFault
from gpugate.api.names import AGENT_CONDITIONS, Condition
from gpugate.api.report import Report
from gpugate.hardware.privacy import stored_evidence, without_processes
from gpugate.hardware.rma import CRITERIA
from gpugate.kube.events import timestamp
from gpugate.util.text import printable


def page(subject: Subject, report: Report, files: Sequence[str], missing: Sequence[str], now: float) -> str:
    episodes = [pair for pair in subject.episodes() if _is_of_interest(pair[1])]
    faults = [(fault.code, gpu) for _, e in episodes for fault in e.faults for gpu in fault.gpus]
    faults += [(finding.code, finding.part.uuid or "") for finding in report.findings]
    met = {(gpu, CRITERIA[code]) for code, gpu in faults if code in CRITERIA and gpu in subject.parts}
    named = {gpu for _, gpu in faults}
    parts = [gpu for gpu in subject.parts if gpu in named] or list(subject.parts)
    lines = [
        f"GPU fault report for {subject.name}, written {timestamp(now)}",
        *("", "Parts"),
        *(line for gpu in parts for line in _part(subject, report, gpu)),
        *("", "NVIDIA's criteria for a return"),
        *(f"  {subject.parts[gpu]} is an RMA candidate: {criterion}." for gpu, criterion in sorted(met)),
        *(
            f"  gpugate has not seen that {criterion}."
            for criterion in sorted(set(CRITERIA.values()) - {why for _, why in met})
        ),
        "  Only NVIDIA's Field Diagnostic decides on a return. gpugate has not run it.",
        *("", "What happened, and what was tried"),
        *([line for pair in episodes for line in _episode(subject, *pair)] or ["  No fault is on record."]),
        *("", "Attached"),
        *(f"  {name}" for name in files),
        *(f"  Missing: {why}." for why in missing),
    ]
    return "".join(f"{printable(line)}\n" for line in lines)


def _is_of_interest(episode: Episode) -> bool:
    planned = episode.nature is Nature.PLANNED
    return any(fault.code in CRITERIA or not planned for fault in episode.faults)


def _part(subject: Subject, report: Report, uuid: str) -> Iterator[str]:
    here = next((gpu for gpu in report.gpus if gpu.uuid == uuid), None)
    stays = [(node, stay) for node, stay in subject.stays() if stay.uuid == uuid]
    model = here.model if here else next((subject.histories[node].model for node, _ in stays), "")
    serial = subject.parts[uuid]
    yield f"  {model or 'GPU'}, " + (f"serial {serial}, " if serial != uuid else "no serial number, ") + uuid
    if here:
        yield f"    now in {subject.node} at PCI {here.pci}, driver {report.driver_version}"
    for node, stay in stays if len(stays) > 1 or not here else ():
        yield f"    seen in {node} from {timestamp(stay.since)}" + (
            f" to {timestamp(stay.until)}" if stay.until else ""
        )


def _episode(subject: Subject, node: str, episode: Episode) -> Iterator[str]:
    driver = episode.driver or "not known"
    yield f"  {timestamp(episode.start)} on {node}, driver {driver}: {describe(subject, episode)}"
    for fault in episode.faults:
        part = subject.name_gpus(fault.gpus) or fault.pci or "the node"
        message, evidence = _words_for(fault)
        yield f"    {timestamp(fault.at)} {part}: {message}"
        if evidence:
            yield f"      {evidence}"
    for repair in episode.repairs:
        target = f" for {subject.name_gpus(repair.gpus)}" if repair.gpus else ""
        yield f"    {timestamp(repair.at)} {repair.repair}{target}"


def _words_for(fault: PastFault) -> tuple[str, str]:
    """Returns a fault's message and evidence if gpugate worded them, and otherwise only its name.

    Another tool's condition and a custom check can say anything, such as which pod was on the GPU.
    """
    evidence = stored_evidence(fault.code, fault.evidence)
    if fault.condition in AGENT_CONDITIONS or (
        fault.condition == Condition.PREFLIGHT and _is_built_in(fault)
    ):
        return without_processes(fault.message), evidence
    return f"{fault.condition} ({fault.code})", ""


def _is_built_in(check: PastFault) -> bool:
    """A history keeps a failed check's name only in its message."""
    return any(check.message.startswith(str(FailedCheck(check=name)) + ":") for name in BUILT_IN)
