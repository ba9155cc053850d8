"""Works out what each pod of a node should have been told. These functions are pure.

A pod's "notice" is the annotation that tells it of a fault, a coming eviction or maintenance. "News" is a
changed notice, with the Events that go with the change.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from gpugate.api.causes import Cause
from gpugate.api.explanations import EventFacts
from gpugate.api.findings import Remedy
from gpugate.api.names import Condition, Mode, State
from gpugate.api.notice import (
    APPLICATION_EVENT,
    DRAIN_EVENT,
    FAULT_EVENT,
    MAINTENANCE_EVENT,
    SLOWING,
    Notice,
    seconds_of,
)
from gpugate.api.record import to_datetime
from gpugate.hardware.codes import is_hold_only
from gpugate.hardware.kernel_log.policy import CONTAINED, XIDS
from gpugate.hardware.unusable import needs_program_restart
from gpugate.kube.events import timestamp
from gpugate.util.text import printable
from monitor.controller.cache.snapshot import Pod
from monitor.controller.node import drain, repairs
from monitor.controller.node.causes import kind_of
from monitor.controller.node.context import Context
from monitor.controller.node.gpus import gpus_named
from monitor.controller.notices.source import Source

# In seconds. An eviction that is nearer than this gets no warning Event, as the eviction has its own Event. A
# time of eviction that moves by less than this is not written again.
SOON = 30.0
_EVICTING = (State.QUARANTINED, State.MAINTENANCE)  # besides these, any state in which a drain has begun
_NOT_YOURS = "This is a problem of the machine, not of your program."


class News(NamedTuple):
    pod: Pod
    notice: Notice
    reason: str  # the fault's code, for the pod's condition
    events: tuple[tuple[str, str], ...]  # each Event's reason and message
    needs_restart: bool = False  # the fault has taken the GPU from the pod's program for good


class _Harm(NamedTuple):
    """A fault that affects one pod."""

    cause: str  # the type of the node's condition
    code: str
    message: str
    needs_restart: bool = False


@dataclass
class _NoticeUpdate:
    """The fields of one pod's notice that are to change, and the Events that go with them."""

    pod: Pod
    old: Notice
    changes: dict[str, object] = field(default_factory=dict)
    events: list[tuple[str, str]] = field(default_factory=list)


def news_for(ctx: Context, pods: Sequence[Pod]) -> Iterator[News]:
    """Yields the news for each pod whose notice is out of date. No message names another pod."""
    if not ctx.managed:
        return
    causes = [policy.cause for policy in ctx.problems if policy.harms_jobs]
    causes.sort(key=lambda cause: (cause.remedy is Remedy.WAIT, -_severity(cause.condition)))
    evictions = _evictions(ctx)
    starts = [window.at for window in ctx.spec.maintenance if window.near and window.at]
    maintenance_begins = to_datetime(min(starts)) if starts else None
    for pod in pods:
        update = _NoticeUpdate(pod, pod.notice or Notice())
        harm, is_certain = _harm(ctx, causes, pod)
        _update_fault(ctx, update, harm, is_certain=is_certain)
        _update_application_xids(ctx, update, harm)
        _update_eviction(ctx, update, evictions.get(pod.uid))
        _update_maintenance(ctx, update, maintenance_begins)
        if (notice := update.old.model_copy(update=update.changes)) != update.old:
            code, needs_restart = (harm.code, harm.needs_restart) if harm else ("", False)
            yield News(pod, notice, code, tuple(update.events), needs_restart)


def _update_fault(ctx: Context, update: _NoticeUpdate, harm: _Harm | None, *, is_certain: bool) -> None:
    """Tells a pod of a new or a worse fault, and withdraws a fault that has ended while the pod still runs.

    `is_certain` says that every active fault is known either to affect the pod or not to.
    """
    old, has_outlived_fault = update.old, is_certain and not update.pod.has_ended
    if harm is None:
        if has_outlived_fault:
            update.changes["fault"] = None
        return
    is_worse = not old.fault or _severity(harm.cause) > _severity(old.cause)
    is_now_only_slow = harm.cause in SLOWING and old.fatal_fault and has_outlived_fault
    if is_worse or is_now_only_slow:
        update.changes |= {"fault": harm.message, "cause": harm.cause}
        update.events.append((FAULT_EVENT, f"{describe(update.pod)}: {harm.message}"))
    # `since` changes only for a worse fault. If a fatal fault gives way to one that only slows the pod, the
    # old time stays, so that a crash during the fatal fault is still known to be the hardware's.
    if is_worse:
        update.changes["since"] = to_datetime(ctx.now)


def _update_application_xids(ctx: Context, update: _NoticeUpdate, harm: _Harm | None) -> None:
    """Tells a pod of the Xids that its program has caused, unless a hardware fault could explain them."""
    pod, old = update.pod, update.old
    known = old.xids or ()
    new_xids = [xid for xid in _xids(ctx, pod) if XIDS[xid].advice and xid not in known]
    cause = harm.cause if harm else old.fault and old.cause
    if new_xids and (not cause or cause in SLOWING):
        update.changes["xids"] = (*known, *new_xids)
        update.events.append(
            (APPLICATION_EVENT, f"{describe(pod)}: {_application_error_message(ctx, new_xids[0])}")
        )


def _update_eviction(ctx: Context, update: _NoticeUpdate, time: float | None) -> None:
    """Tells a pod when it will be evicted, or that it no longer will be."""
    told = seconds_of(update.old.evict_after)
    if time is None and not update.pod.has_ended:
        update.changes["evict_after"] = None
    elif time and told and max(time, told) <= ctx.now:
        return  # while a drain waits for a budget, its earliest time is always the present
    elif time and abs(time - told) > SOON:
        update.changes["evict_after"] = to_datetime(time)
        if time > ctx.now + SOON:
            update.events.append((DRAIN_EVENT, _eviction_message(ctx, update.pod, time)))


def _update_maintenance(ctx: Context, update: _NoticeUpdate, begins: datetime | None) -> None:
    """Tells a pod when its node's maintenance begins, or that none is planned any more."""
    if begins == update.old.maintenance or update.pod.has_ended:
        return
    update.changes["maintenance"] = begins
    if begins:
        update.events.append((MAINTENANCE_EVENT, _maintenance_message(ctx, update.pod, begins)))


def add_news_from_elsewhere(
    own_news: Iterable[News], pods: Iterable[Pod], sources: Sequence[Source]
) -> Iterator[News]:
    """Adds the sources' news, about other pods and nodes, to the news from the pods' own node.

    A pod that has ended keeps what it has been told.
    """
    by_uid = {news.pod.uid: news for news in own_news}
    for pod in pods:
        old = pod.notice or Notice()
        news = by_uid.get(pod.uid) or News(pod, old, "", ())
        entries, events = [], list(news.events)
        for source in sources:
            told = [entry for entry in old.elsewhere or () if entry.via == source.via]
            found = told if told and pod.has_ended else source.touching(pod, news.notice)
            entries += found
            faults = [entry.fault for entry in found if entry.fault]
            if source.event_reason and faults and not any(entry.fault for entry in told):
                events.append((source.event_reason, f"{describe(pod)}: {faults[0]}"))
        if (notice := news.notice.replace(elsewhere=tuple(entries) or None)) != old:
            yield news._replace(notice=notice, events=tuple(events))


def _severity(cause: str | None) -> int:
    """Ranks a condition by how likely its fault is to end a program.

    A program may survive one fault and die of a worse fault. Its owner must then hear of the second too.
    """
    if cause in SLOWING:
        return 0
    return 2 if cause in (Condition.XID, Condition.DEVICE) else 1


def describe(pod: Pod) -> str:
    return f"Pod {pod.name}" + (f" (rank {pod.rank})" if pod.rank else "")


def _xids(ctx: Context, pod: Pod) -> list[int]:
    told = ctx.view.record.pod_xids if ctx.view.record else ()
    return [logged.xid for logged in told if logged.uid == pod.uid and logged.xid in XIDS]


def _harm(ctx: Context, causes: list[Cause], pod: Pod) -> tuple[_Harm | None, bool]:
    """Returns the worst fault that affects the pod, if any, and whether that answer is certain.

    It is uncertain if some fault may or may not be in the pod's devices.
    """
    touches = [pod.uses_gpus and kind_of(cause).touches(cause, pod, ctx) for cause in causes]
    harms = [_harm_of(ctx, cause) for cause, touched in zip(causes, touches, strict=True) if touched]
    if CONTAINED in _xids(ctx, pod):
        message = (
            f"A GPU of node {ctx.node.name} had a memory error that ends the program which was using it "
            f"(Xid {CONTAINED}). {_NOT_YOURS} The GPU can be used again; start the program again."
        )
        harms.append(_Harm(Condition.XID, f"Xid{CONTAINED}", message))
    return min(harms, key=lambda harm: harm.cause in SLOWING, default=None), None not in touches


def _harm_of(ctx: Context, cause: Cause) -> _Harm:
    message = printable(f"{_what_failed(ctx, cause)}. {_NOT_YOURS} {_what_follows(ctx, cause)}", 600)
    needs_restart = needs_program_restart(cause.code, cause.remedy, cause.message)
    return _Harm(cause.condition, cause.code, message, needs_restart)


def _what_failed(ctx: Context, cause: Cause) -> str:
    node, gpus = f"node {ctx.node.name}", gpus_named(ctx.view, cause)
    if cause.concerns_adapters:
        part = f"A network adapter of {node}"
    else:
        part = f"{gpus[0]}, a GPU of {node}," if len(gpus) == 1 else f"The {node}"
    return f"{part} has a fault: {cause.symptom}"


def _what_follows(ctx: Context, cause: Cause) -> str:
    """Returns the sentences on what gpugate has done so far. A notice often comes before the hold."""
    transient = "It may clear by itself. " if cause.remedy is Remedy.WAIT else ""
    if not ctx.node.held:
        return f"{transient}{_why_not_held(ctx)}, so a re-created pod may land on the same fault."
    is_own = any(policy.cause == cause for policy in ctx.own_problems)
    may_drain = ctx.mode.allows(Mode.DRAIN) and is_own and not ctx.frozen
    if not may_drain or is_hold_only(cause.code, cause.remedy):
        return f"{transient}gpugate keeps new pods off the node. Any re-created pod runs elsewhere."
    return f"{transient}gpugate keeps new pods off the node, and evicts this one if the fault lasts."


def _why_not_held(ctx: Context) -> str:
    if not ctx.may_act:
        return "Tell the cluster's operators: gpugate only observes this node"
    if ctx.paused:
        return "Tell the cluster's operators: gpugate is paused and has not held the node"
    if ctx.spec.state is State.DEFERRED:
        return "Tell the cluster's operators: gpugate has had to put off holding the node"
    return "When this was written, gpugate had not yet held the node"


def _application_error_message(ctx: Context, xid: int) -> str:
    return (
        f"its GPU on node {ctx.node.name} logged Xid {xid}: {XIDS[xid].meaning}. This is probably the "
        f"application, not the hardware, so the node is not held for it. {XIDS[xid].advice}"
    )


def _evictions(ctx: Context) -> dict[str, float]:
    """Returns when each pod is to be evicted, by the pod's uid."""
    spec = ctx.spec
    evicting = spec.state in _EVICTING or spec.is_evicting
    if not (evicting and ctx.may_act) or ctx.view.pause:
        return {}
    repairing = spec.state is State.REPAIRING
    return drain.evictions_ahead(
        ctx, ctx.incident.attempts[-1].repair if repairing else repairs.next_repair(ctx)
    )


def _maintenance_message(ctx: Context, pod: Pod, begins: datetime) -> str:
    return (
        f"{describe(pod)} is on node {ctx.node.name}, which goes down for planned maintenance at "
        f"{timestamp(begins.timestamp())}. Nothing is wrong with the program. Save its work before that."
    )


def _eviction_message(ctx: Context, pod: Pod, time: float) -> str:
    return (
        f"{describe(pod)} is to be evicted from node {ctx.node.name} after {timestamp(time)}, "
        "unless the node is back in service by then. Save its work before that."
    )


def fault_facts(news: News, reason: str, message: str) -> EventFacts | None:
    """Returns the facts that `gpugate why` reads from an Event about a fault, or None for any other Event.

    The Event is about the pod's own fault if its message quotes the pod's notice.
    """
    if reason != FAULT_EVENT:
        return None
    if news.notice.fault and news.notice.fault in message:
        return EventFacts(condition=news.notice.cause, code=news.reason, needs_restart=news.needs_restart)
    return EventFacts(elsewhere=True)
