"""Adds what a GpuNode (the `record`) says now to its node's history.

These functions edit the history in place, and do no I/O. Merging the same GpuNode twice adds nothing.
"""

import zlib

from gpugate.api.gpunode import GpuNodeSpec, Transition
from gpugate.api.history import (
    DELETED,
    MAX_EPISODES,
    Entry,
    History,
    Nature,
    PastRun,
    Stay,
    Tenure,
    is_part_name,
)
from gpugate.api.incident import Incident
from gpugate.config.root import Settings
from monitor.controller.cache.snapshot import GpuNode
from monitor.controller.history import episodes
from monitor.controller.history.gpu_faults import note_gpu_faults

PART_ADDED, PART_REMOVED, NODE_DELETED = "PartAdded", "PartRemoved", "NodeDeleted"
# With these limits, a history full of the longest texts stays under 500 KB, a third of etcd's limit.
_MAX_ENTRIES, _MAX_RUNS, _MAX_STAYS, _MAX_TENURES = 120, 6, 64, 400
_MAX_GPU_FAULTS = 32
_MAX_NOTIFICATION_AGE = 86400.0  # seconds; a new receiver is not sent older transitions


def parts_of(record: GpuNode) -> dict[str, str]:
    """Returns the serial number of each of a node's GPUs, by UUID. A GPU with no valid serial gets ""."""
    serials = (*record.serials.split("\t"), *[""] * len(record.gpus))
    pairs = zip(record.gpus, serials, strict=False)
    return {uuid: serial if is_part_name(serial) else "" for uuid, serial in pairs if is_part_name(uuid)}


def digest(record: GpuNode, spec: GpuNodeSpec) -> int:
    """Returns a number that changes whenever the record has something new for the history."""
    recorded = (spec.incident, *spec.closed_incidents)
    incidents = [_essentials(incident) for incident in recorded if incident]
    latest = [(change.at, change.reason) for change in spec.history[-1:]]
    tested = spec.last_test.at if spec.last_test else None
    return zlib.crc32(repr((record.gpus, incidents, latest, tested, spec.disrupted_at)).encode())


def _essentials(incident: Incident) -> tuple[object, ...]:
    failures = [
        (cause.identity, cause.code, cause.named_gpus, cause.remedy, cause.needs_proof)
        for cause in incident.failures
    ]
    repairs = [(attempt.at, attempt.worked) for attempt in incident.effective_attempts]
    return incident.faulty_since or incident.opened, episodes.nature_of(incident), failures, repairs


def merge(
    history: History, record: GpuNode, spec: GpuNodeSpec, settings: Settings, now: float, pool: str = ""
) -> None:
    """Adds a GpuNode's new transitions, GPUs, incidents and tests to its node's history."""
    told = history.last  # a new receiver is sent only the entries after this number
    for change in _unseen(history, spec):
        planned = _was_planned(spec, change.at)
        _add(history, change.at, change.state, change.reason, change.message, planned=planned)
        if change.at < now - _MAX_NOTIFICATION_AGE:
            told = history.last
    history.through = spec.history[-1].at if spec.history else history.through
    note_parts(history, parts_of(record), spec, now)
    episodes.note_episodes(history, record, spec, pool, now)
    note_gpu_faults(history, record.gpus, spec, now)
    if (test := spec.last_test) and all(run.at != test.at for run in history.runs):
        surveyed = spec.speeds if spec.run and spec.run.plan.survey else {}
        speeds = {
            part: {str(m): s.latest for m, s in part_speeds.series.items()}
            for part, part_speeds in surveyed.items()
        }
        run = PastRun(
            at=test.at, level=test.level, verdict=test.node_verdict, untested=test.untested, speeds=speeds
        )
        history.runs += (run,)
    receivers = settings.notifications.receivers
    history.delivered = {receiver.name: history.delivered.get(receiver.name, told) for receiver in receivers}
    history.model, history.digest = record.inventory.model or history.model, digest(record, spec)
    trim(history, now - settings.history.keep_for)


def _unseen(history: History, spec: GpuNodeSpec) -> list[Transition]:
    """Returns the GpuNode's transitions that the history lacks.

    If the last copied transition is still in the GpuNode's list, all transitions after it are new. Times are
    only the fallback, because the clocks of two leaders can differ by a moment.
    """
    # Several transitions can have the same time.
    reasons = {entry.reason for entry in history.entries if entry.at == history.through}
    seen = [
        place
        for place, change in enumerate(spec.history)
        if change.at == history.through and change.reason in reasons
    ]
    if seen:
        return list(spec.history[seen[-1] + 1 :])
    return [change for change in spec.history if change.at > history.through]


def _was_planned(spec: GpuNodeSpec, at: float) -> bool:
    """Says whether maintenance was all that kept the node out of service at that time."""
    for incident in (spec.incident, *reversed(spec.closed_incidents)):
        if incident and incident.opened <= at:
            causes = [cause for cause in incident.causes if cause.noticed <= at]
            return bool(causes) and all(cause.is_planned for cause in causes)
    return False


def _add(
    history: History, at: float, state: str, reason: str, message: str, *, planned: bool = False
) -> None:
    history.last += 1
    entry = Entry(n=history.last, at=at, state=state, reason=reason, message=message, planned=planned or None)
    history.entries += (entry,)


def note_deletion(history: History, held_since: float | None, now: float) -> None:
    """Ends the incident of a GpuNode that is gone.

    `held_since` is the start of the hold on the Node that now has this name. If that Node still has the
    incident's hold, the controller will reopen the incident, so no entry announces its end.
    """
    episodes.close_episodes(history, now, deleted=True)
    still_held = any(episodes.has_hold(episode, held_since) for episode in history.episodes)
    if history.ends_in_incident and not still_held:
        _add(history, now, DELETED, NODE_DELETED, "the Node or its GpuNode was deleted during the incident")


def note_tenure(history: History, record: GpuNode, now: float) -> None:
    """Records how long a deleted GpuNode was in the fleet, since reports count its GPU-hours too."""
    if record.gpus and record.created:
        new = Tenure(since=record.created, until=now, gpus=len(record.gpus), model=record.inventory.model)
        history.tenures = (*(tenure for tenure in history.tenures if tenure.since != new.since), new)


def missed_deletion(history: History, record: GpuNode, spec: GpuNodeSpec) -> bool:
    """Says whether an earlier GpuNode was deleted during an incident, and the history has not recorded that.

    That is so if the history ends in an incident from before this GpuNode, which does not continue it.
    """
    if not (history.ends_in_incident and history.episodes):
        return False
    latest = history.episodes[-1]
    incidents = filter(None, (spec.incident, spec.last_incident))
    continued = any(episodes.find_episode([latest], incident) for incident in incidents)
    # A creation time is rounded down to whole seconds, so one second is added.
    return not continued and latest.opened < record.created + 1


def note_parts(history: History, parts: dict[str, str], spec: GpuNodeSpec, now: float) -> None:
    """Records the GPUs that have come into a node, and the GPUs that have left it.

    The agent goes on listing a missing GPU, so a GPU counts as gone only when another takes its place.
    """
    state, planned = spec.state, _was_planned(spec, now)
    present = {stay.uuid: stay for stay in history.stays if stay.until is None}
    for stay in (stay for uuid, stay in present.items() if parts and uuid not in parts):
        stay.until = now
        _add(history, now, state, PART_REMOVED, f"GPU {stay.name} has left the node", planned=planned)
    for uuid in (uuid for uuid in parts if uuid not in present):
        history.stays += (Stay(uuid=uuid, serial=parts[uuid], since=now),)
        if present:
            message = f"GPU {history.stays[-1].name} has come into the node"
            _add(history, now, state, PART_ADDED, message, planned=planned)


def trim(history: History, start: float) -> None:
    """Drops what is older than `start`, and what exceeds the limits.

    Over a limit, incidents that were not the hardware's fault go first, as do test runs with no speeds. The
    last two incidents and the last test run are not dropped for a limit.
    """
    history.entries = tuple(entry for entry in history.entries if entry.at > start)[-_MAX_ENTRIES:]
    stays = [stay for stay in history.stays if stay.until is None or stay.until > start]
    history.stays = tuple(stays[-_MAX_STAYS:])
    history.gpu_faults = tuple(fault for fault in history.gpu_faults if fault.at > start)[-_MAX_GPU_FAULTS:]
    recent = [episode for episode in history.episodes if episode.closed is None or episode.closed > start]
    older = sorted(recent[:-2], key=lambda episode: episode.nature is Nature.HARDWARE)
    dropped, kept = older[: 2 - MAX_EPISODES], older[2 - MAX_EPISODES :]
    history.episodes = tuple(sorted([*kept, *recent[-2:]], key=lambda episode: episode.opened))
    tenures = [tenure for tenure in history.tenures if tenure.until > start]
    history.tenures = tuple(tenures[-_MAX_TENURES:])
    ends = [*(episode.closed for episode in dropped), *(tenure.until for tenure in tenures[:-_MAX_TENURES])]
    history.dropped_until = max(filter(None, [history.dropped_until, *ends]), default=None)
    runs = [run for run in history.runs if run.at > start]
    best = sorted(runs[:-1], key=lambda run: bool(run.speeds))[1 - _MAX_RUNS :]
    history.runs = tuple(sorted([*best, *runs[-1:]], key=lambda run: run.at))
