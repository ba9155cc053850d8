"""Builds and renders the timeline of one node or GPU, for `gpugate history NODE|SERIAL`.

In a node's stored history, an `Episode` is one incident or maintenance, and a `Stay` is a GPU's time in the
node. These records are also the command's JSON output, so keys may only be added.
"""

from collections.abc import Iterator
from typing import Literal

from rich.console import Group
from rich.text import Text

from cli.history.find import Subject
from cli.views.terminal import columns, counted, plain
from gpugate.api.history import Episode, Nature, PastRun
from gpugate.api.record import Record
from gpugate.api.runs import left_out
from gpugate.api.speeds import Metric
from gpugate.fleet.offenders import joined
from gpugate.kube.events import timestamp
from gpugate.util.text import age

_WORKED = {True: "worked", False: "did not work", None: "outcome not known"}


class TimelineEntry(Record):
    """One line of the timeline."""

    at: float  # epoch seconds
    node: str
    reason: str
    message: str


class Timeline(Record):
    """All that `gpugate history` says about one node or GPU."""

    v: Literal[1] = 1
    subject: str
    node: str  # the node itself; for a GPU, the node that it was last in
    gpus: dict[str, str]  # each UUID with its serial number, or else the UUID again
    hardware_incidents: int  # incidents within a day of each other count once
    moments: tuple[TimelineEntry, ...]  # oldest first
    incidents: tuple[Episode, ...]
    runs: tuple[PastRun, ...]  # the tests that gpugate has run


def timeline_of(subject: Subject) -> Timeline:
    """Merges the subject's changes of state, moves between nodes, incidents and tests, in order of time."""
    episodes = subject.episodes()
    runs = [
        (node, run)
        for node, history in subject.histories.items()
        for run in _tests_of(subject, node, history.runs)
    ]
    moments = [
        *_transitions(subject),
        *_moves(subject),
        *(_summary(subject, node, episode) for node, episode in episodes),
        *(
            TimelineEntry(at=run.at, node=node, reason="Tested", message=_describe_test(subject, run))
            for node, run in runs
        ),
    ]
    hardware = (episode.span(node) for node, episode in episodes if episode.nature is Nature.HARDWARE)
    return Timeline(
        subject=subject.name,
        node=subject.node,
        gpus=subject.parts,
        hardware_incidents=len(joined(hardware)),
        moments=tuple(sorted(moments, key=lambda moment: moment.at)),
        incidents=tuple(episode for _, episode in episodes),
        runs=tuple(run for _, run in runs),
    )


def _summary(subject: Subject, node: str, episode: Episode) -> TimelineEntry:
    reason = "Maintenance" if episode.nature is Nature.PLANNED else "Incident"
    return TimelineEntry(at=episode.began, node=node, reason=reason, message=describe(subject, episode))


def _transitions(subject: Subject) -> Iterator[TimelineEntry]:
    """Yields a node's changes of state. A GPU has none."""
    history = subject.histories.get(subject.node)
    if not (subject.is_node and history):
        return
    for entry in history.entries:
        message = f"{entry.state}: {entry.message}"
        yield TimelineEntry(at=entry.at, node=subject.node, reason=entry.reason, message=message)


def _moves(subject: Subject) -> Iterator[TimelineEntry]:
    """Yields when each of the subject's GPUs entered and left a node.

    If the subject is a node, its GPUs' stays in that same node are left out.
    """
    for node, stay in subject.stays():
        if not (subject.is_node and node == subject.node):
            yield TimelineEntry(
                at=stay.since, node=node, reason="PartSeen", message=f"GPU {stay.name} is in {node}"
            )
            if stay.until:
                yield TimelineEntry(
                    at=stay.until, node=node, reason="PartRemoved", message=f"GPU {stay.name} has left"
                )


def _tests_of(subject: Subject, node: str, runs: tuple[PastRun, ...]) -> Iterator[PastRun]:
    """Yields the tests among one node's `runs` that concern the subject.

    For a GPU, these are the tests that ran while the GPU was in that node, with only that GPU's speeds.
    """
    stays = [stay for where, stay in subject.stays() if where == node]
    for run in runs:
        if subject.is_node and node == subject.node:
            yield run
        elif not subject.is_node and any(stay.since <= run.at <= (stay.until or run.at) for stay in stays):
            own = {part: speeds for part, speeds in run.speeds.items() if part in subject.parts}
            yield run.model_copy(update={"speeds": own})


def _describe_test(subject: Subject, run: PastRun) -> str:
    """Gives a test's verdict, and for a GPU also the speeds that the test measured."""
    parts = [f"a {run.level} test of the node was {run.verdict}"]
    if run.untested:
        parts.append(left_out(run.untested))
    if not subject.is_node:
        for speeds in run.speeds.values():
            parts += [f"{metric} {value:g} {Metric(metric).unit}" for metric, value in speeds.items()]
    return "; ".join(parts)


def describe(subject: Subject, episode: Episode) -> str:
    """Sums up an incident in one line.

    If the faults are on different GPUs, the line names the GPUs of each fault and repair.
    """
    several = len({fault.gpus for fault in episode.faults}) > 1

    def with_gpus(what: str, preposition: str, gpus: tuple[str, ...]) -> str:
        return f"{what} {preposition} GPU {subject.name_gpus(gpus)}" if several and gpus else what

    faults = ", ".join(dict.fromkeys(with_gpus(fault.code, "on", fault.gpus) for fault in episode.faults))
    if not faults:
        faults = "maintenance" if episode.nature is Nature.PLANNED else "no fault was confirmed"
    repairs = [
        f"{with_gpus(repair.repair, 'for', repair.gpus)}: {_WORKED[repair.worked]}"
        for repair in episode.repairs
    ]
    end = f"over after {age(episode.closed - episode.began)}" if episode.closed else "not over"
    return "; ".join([f"{episode.nature}: {faults}", *repairs, end])


def render(timeline: Timeline) -> Group:
    """Returns a headline that counts the hardware incidents, and then one line for each entry."""
    name = (
        timeline.subject
        if timeline.subject == timeline.node
        else f"GPU {timeline.subject}, in {timeline.node},"
    )
    listed = sum(moment.message.startswith(Nature.HARDWARE) for moment in timeline.moments)
    once = "; faults within a day count once" if listed > timeline.hardware_incidents else ""
    headline = plain(
        f"{name} has had {counted(timeline.hardware_incidents, 'hardware incident')}{once}.", "bold"
    )
    rows = [
        (
            Text(timestamp(moment.at), "dim"),
            plain(moment.node),
            plain(moment.reason[:40]),
            plain(moment.message),
        )
        for moment in timeline.moments
    ]
    return Group(headline, Text(), columns(*rows)) if rows else Group(headline)
