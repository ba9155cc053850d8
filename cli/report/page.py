"""Writes the summary that `gpugate report` prints for a vendor's ticket.

The summary is plain text, and never names a pod or a namespace. An `Episode` is one incident or maintenance
in a node's stored history.
"""

from collections.abc import Iterator, Sequence

from cli.history.find import Subject
from cli.history.timeline import describe
from gpugate.api.causes import FailedCheck
from gpugate.api.checks import BUILT_IN
from gpugate.api.history import Episode, Nature, PastFault
from gpugate.api.names import AGENT_CONDITIONS, Condition
from gpugate.api.report import Report
from gpugate.hardware.codes import RMA_CRITERIA
from gpugate.hardware.privacy import stored_evidence, without_processes
from gpugate.kube.events import timestamp
from gpugate.util.text import printable


def page(subject: Subject, report: Report, files: Sequence[str], missing: Sequence[str], now: float) -> str:
    """Returns the summary.

    `report` is the agent's latest report. `files` names what the archive holds, and `missing` says what it
    lacks.
    """
    episodes = [(node, episode) for node, episode in subject.episodes() if _is_of_interest(episode)]
    faults = _codes_and_gpus([episode for _, episode in episodes], report)
    events = [line for node, episode in episodes for line in _episode_lines(subject, node, episode)]
    sections = {
        "Parts": _parts_section(subject, report, faults),
        "NVIDIA's criteria for a return": _criteria_section(subject, faults),
        "What happened, and what was tried": events or ["  No fault is on record."],
        "Attached": [*(f"  {name}" for name in files), *(f"  Missing: {why}." for why in missing)],
    }
    lines = [f"GPU fault report for {subject.name}, written {timestamp(now)}"]
    for title, section in sections.items():
        lines += ["", title, *section]
    return "".join(f"{printable(line)}\n" for line in lines)


def _codes_and_gpus(episodes: Sequence[Episode], report: Report) -> list[tuple[str, str]]:
    """Returns the code and the GPU's UUID of each past and present fault."""
    past = [(fault.code, gpu) for episode in episodes for fault in episode.faults for gpu in fault.gpus]
    present = [(finding.code, finding.part.uuid or "") for finding in report.findings]
    return past + present


def _parts_section(subject: Subject, report: Report, faults: Sequence[tuple[str, str]]) -> list[str]:
    """Describes the GPUs that had a fault, or all of the subject's GPUs if no fault names one."""
    faulty = {gpu for _, gpu in faults}
    gpus = [gpu for gpu in subject.parts if gpu in faulty] or list(subject.parts)
    return [line for gpu in gpus for line in _gpu_lines(subject, report, gpu)]


def _criteria_section(subject: Subject, faults: Sequence[tuple[str, str]]) -> list[str]:
    """Says which of NVIDIA's criteria for a return (an RMA) are met, and which are not."""
    met = {(gpu, RMA_CRITERIA[code]) for code, gpu in faults if code in RMA_CRITERIA and gpu in subject.parts}
    not_met = set(RMA_CRITERIA.values()) - {criterion for _, criterion in met}
    return [
        *(f"  {subject.parts[gpu]} is an RMA candidate: {criterion}." for gpu, criterion in sorted(met)),
        *(f"  gpugate has not seen that {criterion}." for criterion in sorted(not_met)),
        "  Only NVIDIA's Field Diagnostic decides on a return. gpugate has not run it.",
    ]


def _is_of_interest(episode: Episode) -> bool:
    """Says whether an incident had a fault. In maintenance, only a fault with an RMA criterion counts."""
    planned = episode.nature is Nature.PLANNED
    return any(fault.code in RMA_CRITERIA or not planned for fault in episode.faults)


def _gpu_lines(subject: Subject, report: Report, uuid: str) -> Iterator[str]:
    """Yields a GPU's model and numbers, where it is now, and the nodes that it has been in."""
    here = next((gpu for gpu in report.gpus if gpu.uuid == uuid), None)
    stays = [(node, stay) for node, stay in subject.stays() if stay.uuid == uuid]
    model = here.model if here else next((subject.histories[node].model for node, _ in stays), "")
    serial = subject.parts[uuid]
    serial_words = f"serial {serial}" if serial != uuid else "no serial number"
    yield f"  {model or 'GPU'}, {serial_words}, {uuid}"
    if here:
        yield f"    now in {subject.node} at PCI {here.pci}, driver {report.driver_version}"
    if len(stays) > 1 or not here:
        for node, stay in stays:
            until = f" to {timestamp(stay.until)}" if stay.until else ""
            yield f"    seen in {node} from {timestamp(stay.since)}{until}"


def _episode_lines(subject: Subject, node: str, episode: Episode) -> Iterator[str]:
    """Yields one incident, with its faults and its repairs."""
    driver = episode.driver or "not known"
    yield f"  {timestamp(episode.began)} on {node}, driver {driver}: {describe(subject, episode)}"
    for fault in episode.faults:
        part = subject.name_gpus(fault.gpus) or fault.pci or "the node"
        message, evidence = _message_and_evidence(fault)
        yield f"    {timestamp(fault.at)} {part}: {message}"
        if evidence:
            yield f"      {evidence}"
    for repair in episode.repairs:
        target = f" for {subject.name_gpus(repair.gpus)}" if repair.gpus else ""
        yield f"    {timestamp(repair.at)} {repair.repair}{target}"


def _message_and_evidence(fault: PastFault) -> tuple[str, str]:
    """Returns a fault's message and evidence if gpugate wrote them, and otherwise only the fault's name.

    The text of another tool's condition or of a custom check can say anything, such as which pod was on the
    GPU.
    """
    evidence = stored_evidence(fault.code, fault.evidence)
    if fault.condition in AGENT_CONDITIONS or (
        fault.condition == Condition.PREFLIGHT and _is_built_in(fault)
    ):
        return without_processes(fault.message), evidence
    return f"{fault.condition} ({fault.code})", ""


def _is_built_in(check: PastFault) -> bool:
    """Says whether a failed check is built in. The history has the check's name only in the message."""
    return any(check.message.startswith(str(FailedCheck(check=name)) + ":") for name in BUILT_IN)
