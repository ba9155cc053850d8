"""Turns a GpuNode's incidents into episodes. An episode is what a node's history keeps of one incident.

An incident is a node's trouble from the first sign until it is back in service. The `record` is the node's
GpuNode, and `known` is the episode as the history has it so far.
"""

import math
from collections.abc import Iterable, Sequence

from gpugate.api.causes import Cause
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.history import Episode, History, Nature, PastFault, PastRepair, Phase, Service
from gpugate.api.incident import Attempt, Incident
from gpugate.api.names import State
from gpugate.api.result import same_gpu
from gpugate.util.text import printable
from monitor.controller.cache.snapshot import GpuNode

_MAX_FAULTS, _MAX_PHASES = 8, 32
_SERVICES = {State.DEFERRED: Service.NOT_HELD, State.MAINTENANCE: Service.MAINTENANCE}
# In seconds. A Node's label stores the start of its hold in whole milliseconds, so times can differ that
# much.
_LABEL_PRECISION = 0.002


def note_episodes(history: History, record: GpuNode, spec: GpuNodeSpec, pool: str, now: float) -> None:
    """Brings the episodes of the GpuNode's incidents up to date, and closes any other open episode."""
    episodes = {episode.opened: episode for episode in history.episodes}
    for earlier in spec.earlier_incidents:  # only the nature of these can still change
        if known := find_episode(history.episodes, earlier):
            episodes[known.opened] = known.replace(nature=nature_of(earlier))
    still_open = None
    for incident in filter(None, (spec.last_incident, spec.incident)):
        known = find_episode(list(episodes.values()), incident)
        episode = _updated(known, incident, record, spec, pool, now)
        episodes[episode.opened] = episode
        if incident is spec.incident:
            still_open = episode.opened
    history.episodes = tuple(episodes[opened] for opened in sorted(episodes))
    close_episodes(history, now, but=still_open)


def close_episodes(history: History, now: float, *, but: float | None = None, deleted: bool = False) -> None:
    """Closes every open episode, except the episode that opened at the time `but`.

    `deleted` says that the Node or its GpuNode has been deleted.
    """
    history.episodes = tuple(
        episode
        if episode.closed or episode.opened == but
        else episode.replace(closed=now, node_deleted=deleted or None)
        for episode in history.episodes
    )


def find_episode(episodes: Sequence[Episode], incident: Incident) -> Episode | None:
    """Returns the incident's episode, or None if there is none.

    An incident that was reopened after its GpuNode was lost has a new opening time. Its episode is found by
    the start of the hold.
    """
    for episode in episodes:
        if episode.opened == incident.opened:
            return episode
    return next((episode for episode in episodes if has_hold(episode, incident.held_since)), None)


def has_hold(episode: Episode, held_since: float | None) -> bool:
    if episode.held_since is None or held_since is None:
        return False
    return abs(episode.held_since - held_since) < _LABEL_PRECISION


def nature_of(incident: Incident) -> Nature:
    """Returns the category under which reports list an incident."""
    if incident.hardware_failures:
        return Nature.HARDWARE
    if any(cause.widespread for cause in incident.failures):
        return Nature.WIDESPREAD
    if incident.serviced or any(cause.is_planned for cause in incident.causes):
        return Nature.PLANNED
    return Nature.OTHER


def _updated(
    known: Episode | None, incident: Incident, record: GpuNode, spec: GpuNodeSpec, pool: str, now: float
) -> Episode:
    """Returns the episode with what the record says of its incident now."""
    is_open = incident is spec.incident
    # A GPU that has since left the node keeps its full UUID.
    inventory = set(record.gpus)
    if known:
        inventory.update(gpu for fault in known.faults for gpu in fault.gpus)
    episode = Episode(
        opened=incident.opened,
        closed=None if is_open else _end_of(incident, spec, now),
        held_since=incident.held_since,
        nature=nature_of(incident),
        model=record.inventory.model,
        gpus=len(record.gpus),
        driver=incident.driver_version,
        pool=pool,
        faults=tuple(_fault(cause, incident, inventory) for cause in incident.failures),
        repairs=_repairs(incident, spec, inventory, known),
        drained_at=_drain_of(incident, spec),
        failed_at=incident.failed_at,
        hits=known.hits if known else (),
    )
    episode = episode.replace(phases=_phases(known or episode, spec, incident, episode.closed))
    if known:
        episode = episode.replace(pool=pool or known.pool, drained_at=episode.drained_at or known.drained_at)
        if _was_reopened(known, incident, record, is_open=is_open):
            episode = _continued(known, episode, incident).replace(reopened=record.created)
        if known.closed and not is_open and known.reopened == episode.reopened:
            # A fault can turn out to be widespread after the node has returned to service.
            return known.replace(nature=episode.nature)
    return episode.replace(faults=_most_informative(episode.faults))


def _was_reopened(known: Episode, incident: Incident, record: GpuNode, *, is_open: bool) -> bool:
    """Says whether an incident continues an episode that an earlier GpuNode began, or a closed episode."""
    lost_record = known.opened != incident.opened or incident.opened < record.created
    return lost_record or known.reopened is not None or bool(known.closed and is_open)


def _phases(known: Episode, spec: GpuNodeSpec, incident: Incident, closed: float | None) -> tuple[Phase, ...]:
    """Returns the episode's known phases, extended by the GpuNode's transitions.

    A phase says whether the node took work. The GpuNode alone is not enough, as it keeps only the latest
    transitions.
    """
    services = {phase.at: phase.service for phase in known.known_phases}
    if incident.faulty_since:
        services[incident.faulty_since] = Service.NOT_HELD
    for change in spec.history:
        if change.state is not State.HEALTHY and incident.opened <= change.at < (closed or math.inf):
            services[change.at] = _SERVICES.get(change.state, Service.HELD)
    phases: list[Phase] = []
    for at, service in sorted(services.items()):
        if not phases or phases[-1].service is not service:
            phases.append(Phase(at=at, service=service))
    del phases[_MAX_PHASES - 1 : -1]  # over the limit, keep the first phases and the last
    return tuple(phases)


def _continued(known: Episode, episode: Episode, incident: Incident) -> Episode:
    """Adds what only the lost record knew to the episode of a reopened incident."""
    faults = {(fault.condition, fault.code, fault.gpus): fault for fault in (*episode.faults, *known.faults)}
    # A condition changes a moment before the agent's report names the GPU. Drop a fault that names no GPU if
    # another fault of the same condition does.
    named = {fault.condition for fault in faults.values() if fault.gpus}
    described = [fault for fault in faults.values() if fault.gpus or fault.condition not in named]
    attempted = {attempt.at for attempt in incident.attempts}
    return episode.replace(
        opened=known.opened,
        nature=episode.nature if episode.nature in (Nature.HARDWARE, Nature.WIDESPREAD) else known.nature,
        model=episode.model or known.model,
        gpus=episode.gpus or known.gpus,
        driver=known.driver or episode.driver,
        faults=tuple(described),
        repairs=(*(repair for repair in known.repairs if repair.at not in attempted), *episode.repairs),
        failed_at=known.failed_at if known.faults else episode.failed_at,
    )


def _end_of(incident: Incident, spec: GpuNodeSpec, now: float) -> float:
    returns = (change.at for change in spec.history if change.state is State.HEALTHY)
    return next((at for at in returns if at > incident.opened), now)


def _drain_of(incident: Incident, spec: GpuNodeSpec) -> float | None:
    """Returns when the node's latest drain began, if that was during this incident."""
    began, present = spec.disrupted_at, spec.incident
    if began is None or began < incident.opened:
        return None
    if present and present is not incident and began >= present.opened:
        return None
    return began


def _full_uuids(named: Iterable[str], inventory: set[str]) -> tuple[str, ...]:
    """Completes abbreviated UUIDs. A UUID that is not in `inventory` stays as it is."""
    found = {next((gpu for gpu in inventory if same_gpu(gpu, name)), name) for name in named}
    return tuple(sorted(found))


def _fault(cause: Cause, incident: Incident, inventory: set[str]) -> PastFault:
    """Returns what a history keeps of one failure."""
    # If the cause names a part, its full text adds only the condition and the part, which have their own
    # fields.
    message = cause.message if cause.part.uuid or cause.part.pci else str(cause)
    return PastFault(
        at=cause.noticed or incident.opened,
        condition=cause.condition,
        code=cause.code,
        message=printable(message, 200),
        evidence=printable(cause.evidence, 300),
        gpus=_full_uuids(cause.named_gpus, inventory),
        pci=cause.part.pci or "",
        remedy=cause.remedy,
        resume_order=cause.resume_order,
    )


def _most_informative(faults: Iterable[PastFault]) -> tuple[PastFault, ...]:
    """Returns at most `_MAX_FAULTS` faults, oldest first. It prefers each GPU's first fault to later ones."""
    firsts: dict[tuple[str, ...], PastFault] = {}
    others = []
    for fault in sorted(faults, key=lambda fault: fault.at):
        if fault.gpus in firsts:
            others.append(fault)
        else:
            firsts[fault.gpus] = fault
    return tuple(sorted([*firsts.values(), *others][:_MAX_FAULTS], key=lambda fault: fault.at))


def _repairs(
    incident: Incident, spec: GpuNodeSpec, inventory: set[str], known: Episode | None
) -> tuple[PastRepair, ...]:
    """Returns what a history keeps of an incident's repairs, with the outcome of each if it is known."""
    stored = {repair.at: repair.worked for repair in known.repairs} if known else {}
    repairs = []
    for attempt in incident.effective_attempts:
        worked = attempt.worked
        if worked is None:
            worked = stored.get(attempt.at)
        if worked is None and not attempt.for_gpus:
            worked = _likely_outcome(attempt, incident, spec)
        gpus = _full_uuids(attempt.for_gpus, inventory)
        repairs.append(PastRepair(at=attempt.at, repair=attempt.repair, worked=worked, gpus=gpus))
    return tuple(repairs)


def _likely_outcome(attempt: Attempt, incident: Incident, spec: GpuNodeSpec) -> bool | None:
    """Infers from later events whether a repair worked, because an older release stored no outcome."""
    if attempt is not incident.effective_attempts[-1]:
        return False
    if incident is spec.incident:
        return False if spec.state is State.NEEDS_HUMAN else None
    return True if incident.passed else None
