"""What each pod of a node should have been told, as a pure function of the present state."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from gpugate.api.causes import Cause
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
from gpugate.kube.events import timestamp
from gpugate.util.text import printable
from monitor.controller.cache.snapshot import Pod
from monitor.controller.node import drain, repairs
from monitor.controller.node.causes import kind_of
from monitor.controller.node.context import Context
from monitor.controller.node.gpus import gpus_named
from monitor.controller.notices.source import Source

# An eviction that is nearer than this needs no Event beside its own, and a smaller change no write.
SOON = 30.0
_EVICTING = (State.QUARANTINED, State.MAINTENANCE)  # and any state in which a drain has begun
_NOT_YOURS = "This is a problem of the machine, not of your program."


class News(NamedTuple):
    pod: Pod
    notice: Notice
    reason: str  # the fault's code, for the pod's condition
    events: tuple[tuple[str, str], ...]  # each with its reason and message


class _Harm(NamedTuple):
    cause: str
    code: str
    message: str


def news_for(ctx: Context, pods: Sequence[Pod]) -> Iterator[News]:
    """Only for those whose notice is out of date. No message has another pod's name."""
    causes = [policy.cause for policy in ctx.problems if policy.harms_jobs]
    causes.sort(key=lambda each: (each.remedy is Remedy.WAIT, -_lethality(each.condition)))
    evictions = _evictions(ctx)
    starts = [window.at for window in ctx.spec.maintenance if window.near and window.at]
    begins = to_datetime(min(starts)) if starts else None
    for pod in pods if ctx.managed else ():
        old = pod.notice or Notice()
        harm, sure = _harm(ctx, causes, pod)
        changes: dict[str, object] = {}
        events = []
        has_outlived_it = sure and not pod.has_ended
        if harm and (not old.fault or _lethality(harm.cause) > _lethality(old.cause)):
            changes |= {"fault": harm.message, "cause": harm.cause, "since": to_datetime(ctx.now)}
            events.append((FAULT_EVENT, f"{describe(pod)}: {harm.message}"))
        elif harm and harm.cause in SLOWING and old.fatal_fault and has_outlived_it:
            # `since` stays, so that a crash during the fatal fault is still known to be the hardware's.
            changes |= {"fault": harm.message, "cause": harm.cause}
            events.append((FAULT_EVENT, f"{describe(pod)}: {harm.message}"))
        elif not harm and has_outlived_it:
            changes["fault"] = None
        new_xids = [xid for xid in _xids(ctx, pod) if XIDS[xid].advice and xid not in (old.xids or ())]
        cause = harm.cause if harm else old.fault and old.cause
        if new_xids and (not cause or cause in SLOWING):
            changes["xids"] = (*(old.xids or ()), *new_xids)
            events.append((APPLICATION_EVENT, f"{describe(pod)}: {_own_doing(ctx, new_xids[0])}"))
        time = evictions.get(pod.uid)
        if time is None and not pod.has_ended:
            changes["evict_after"] = None
        elif time and abs(time - seconds_of(old.evict_after)) > SOON:
            changes["evict_after"] = to_datetime(time)
            events += [(DRAIN_EVENT, _warning(ctx, pod, time))] * (time > ctx.now + SOON)
        if begins != old.maintenance and not pod.has_ended:
            changes["maintenance"] = begins
            events += [(MAINTENANCE_EVENT, _heads_up(ctx, pod, begins))] if begins else []
        if (notice := old.model_copy(update=changes)) != old:
            yield News(pod, notice, harm.code if harm else "", tuple(events))


def add_news_from_elsewhere(
    own_news: Iterable[News], pods: Iterable[Pod], sources: Sequence[Source]
) -> Iterator[News]:
    """Adds what the sources report to the news of the pods' own node. A pod that has ended loses nothing."""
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


def _lethality(cause: str | None) -> int:
    """A program may outlive one fault and die of the next, which its owner then needs to hear of."""
    return 0 if cause in SLOWING else 2 if cause in (Condition.XID, Condition.DEVICE) else 1


def describe(pod: Pod) -> str:
    return f"Pod {pod.name}" + (f" (rank {pod.rank})" if pod.rank else "")


def _xids(ctx: Context, pod: Pod) -> list[int]:
    told = ctx.view.record.pod_xids if ctx.view.record else ()
    return [each.xid for each in told if each.uid == pod.uid and each.xid in XIDS]


def _harm(ctx: Context, causes: list[Cause], pod: Pod) -> tuple[_Harm | None, bool]:
    """Returns the worst that has touched the pod, and whether it is sure that nothing else has."""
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
    return _Harm(cause.condition, cause.code, message)


def _what_failed(ctx: Context, cause: Cause) -> str:
    node, gpus = f"node {ctx.node.name}", gpus_named(ctx.view, cause)
    if cause.concerns_adapters:
        part = f"A network adapter of {node}"
    else:
        part = f"{gpus[0]}, a GPU of {node}," if len(gpus) == 1 else f"The {node}"
    return f"{part} has a fault: {cause.symptom}"


def _what_follows(ctx: Context, cause: Cause) -> str:
    """Says how the node stands at this moment. A notice is urgent, so it often comes before the hold."""
    passing = "It may pass by itself. " if cause.remedy is Remedy.WAIT else ""
    if not ctx.node.held:
        return f"{passing}{_why_not_held(ctx)}, so a re-created pod may land on the same fault."
    is_own = any(policy.cause == cause for policy in ctx.own_problems)
    may_drain = ctx.mode.allows(Mode.DRAIN) and is_own and not ctx.frozen
    if not may_drain or is_hold_only(cause.code, cause.remedy):
        return f"{passing}gpugate keeps new pods off the node. Any re-created pod runs elsewhere."
    return f"{passing}gpugate keeps new pods off the node, and evicts this one if the fault lasts."


def _why_not_held(ctx: Context) -> str:
    if not ctx.may_act:
        return "Tell the cluster's operators: gpugate only observes this node"
    if ctx.paused:
        return "Tell the cluster's operators: gpugate is paused and has not held the node"
    if ctx.spec.state is State.DEFERRED:
        return "Tell the cluster's operators: gpugate has had to put off holding the node"
    return "At this moment gpugate has not yet held the node"


def _own_doing(ctx: Context, xid: int) -> str:
    return (
        f"its GPU on node {ctx.node.name} logged Xid {xid}: {XIDS[xid].meaning}. This is probably the "
        f"application, not the hardware, so the node is not held for it. {XIDS[xid].advice}"
    )


def _evictions(ctx: Context) -> dict[str, float]:
    spec = ctx.spec
    evicting = spec.state in _EVICTING or spec.is_evicting
    if not (evicting and ctx.may_act) or ctx.view.pause:
        return {}
    repairing = spec.state is State.REPAIRING
    return drain.evictions_ahead(
        ctx, ctx.incident.attempts[-1].repair if repairing else repairs.next_repair(ctx)
    )


def _heads_up(ctx: Context, pod: Pod, begins: datetime) -> str:
    return (
        f"{describe(pod)} is on node {ctx.node.name}, which goes down for planned maintenance at "
        f"{timestamp(begins.timestamp())}. Nothing is wrong with the program. Save its work before that."
    )


def _warning(ctx: Context, pod: Pod, time: float) -> str:
    return (
        f"{describe(pod)} is to be evicted from node {ctx.node.name} after {timestamp(time)}, "
        "unless the node is back in service by then. Save its work before that."
    )
