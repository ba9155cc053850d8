"""The story of one node or GPU. These records are also its JSON, so keys may only be added."""

from collections.abc import Iterator
from typing import Literal

from rich.console import Group
from rich.text import Text

from cli.history.find import Subject
from cli.views.terminal import age, columns, counted, plain
from gpugate.api.history import Episode, Nature, PastRun
from gpugate.api.record import Record
from gpugate.api.speeds import Metric
from gpugate.fleet.offenders import joined
from gpugate.kube.events import timestamp

_WORKED = {True: "worked", False: "did not work", None: "outcome not known"}


class Moment(Record):
    at: float  # epoch seconds
    node: str
    reason: str
    message: str


class Timeline(Record):
    v: Literal[1] = 1
    subject: str
    node: str
    gpus: dict[str, str]
    hardware_incidents: int  # those within a day of each other count once
    moments: tuple[Moment, ...]  # oldest first
    incidents: tuple[Episode, ...]
    runs: tuple[PastRun, ...]


def timeline_of(subject: Subject) -> Timeline:
    episodes = subject.episodes()
    runs = [
        (node, run)
        for node, history in subject.histories.items()
        for run in _runs(subject, node, history.runs)
    ]
    moments = [
        *_own(subject),
        *_moves(subject),
        *(
            Moment(at=episode.start, node=node, reason="Incident", message=describe(subject, episode))
            for node, episode in episodes
        ),
        *(
            Moment(at=run.at, node=node, reason="Tested", message=_figures(subject, run))
            for node, run in runs
        ),
    ]
    return Timeline(
        subject=subject.name,
        node=subject.node,
        gpus=subject.parts,
        hardware_incidents=len(joined(e.span(node) for node, e in episodes if e.nature is Nature.HARDWARE)),
        moments=tuple(sorted(moments, key=lambda moment: moment.at)),
        incidents=tuple(episode for _, episode in episodes),
        runs=tuple(run for _, run in runs),
    )


def _own(subject: Subject) -> Iterator[Moment]:
    history = subject.histories.get(subject.node) if subject.is_node else None
    for entry in history.entries if history else ():
        yield Moment(
            at=entry.at, node=subject.node, reason=entry.reason, message=f"{entry.state}: {entry.message}"
        )


def _moves(subject: Subject) -> Iterator[Moment]:
    for node, stay in subject.stays():
        if not (subject.is_node and node == subject.node):
            yield Moment(at=stay.since, node=node, reason="PartSeen", message=f"GPU {stay.name} is in {node}")
            if stay.until:
                yield Moment(
                    at=stay.until, node=node, reason="PartRemoved", message=f"GPU {stay.name} has left"
                )


def _runs(subject: Subject, node: str, runs: tuple[PastRun, ...]) -> Iterator[PastRun]:
    stays = [stay for where, stay in subject.stays() if where == node]
    for run in runs:
        if subject.is_node and node == subject.node:
            yield run
        elif not subject.is_node and any(s.since <= run.at <= (s.until or run.at) for s in stays):
            own = {part: speeds for part, speeds in run.speeds.items() if part in subject.parts}
            yield run.model_copy(update={"speeds": own})


def _figures(subject: Subject, run: PastRun) -> str:
    figures = (
        f"; {metric} {value:g} {Metric(metric).unit}"
        for speeds in run.speeds.values()
        for metric, value in speeds.items()
    )
    return f"a {run.level} test of the node was {run.verdict}" + ("" if subject.is_node else "".join(figures))


def describe(subject: Subject, episode: Episode) -> str:
    """Sums up an incident in one line. If its faults are on different GPUs, it says which concerns which."""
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
    end = f"over after {age(episode.closed - episode.start)}" if episode.closed else "not over"
    return "; ".join([f"{episode.nature}: {faults}", *repairs, end])


def render(timeline: Timeline) -> Group:
    name = (
        timeline.subject
        if timeline.subject == timeline.node
        else f"GPU {timeline.subject}, in {timeline.node},"
    )
    listed = sum(moment.message.startswith(Nature.HARDWARE) for moment in timeline.moments)
    once = "; faults within a day count once" * (listed > timeline.hardware_incidents)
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
