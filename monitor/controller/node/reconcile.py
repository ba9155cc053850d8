"""Decides one node's next step, as a pure function of the present state.

A *decision* is one reconcile of one node. It runs the three lists of steps below. Each step reads a `Context`
and yields effects (see `effects.py`). The node's *record* is its GpuNode.

A decision makes at most one transition. An action that disturbs a workload is taken only after the spec that
calls for it has been written. So a controller that is killed at any point loses no action, and repeats none
that matters.
"""

import math
from dataclasses import dataclass

from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.names import State
from gpugate.api.request import RequestAction
from gpugate.api.transitions import NoteReason
from gpugate.config.root import Settings
from monitor.controller.cache.snapshot import NodeSnapshot
from monitor.controller.node import (
    attempts,
    baselines,
    causes,
    device_plugin,
    failures,
    handover,
    latches,
    lost_record,
    probation,
    reports,
    requests,
    shapes,
    shared_faults,
    states,
    unstarted,
    windows,
)
from monitor.controller.node.actions import Action, CreateMaintenance, PatchNode, Publish, Save, SetConditions
from monitor.controller.node.budgets import HOUR, Budget
from monitor.controller.node.conditions import condition_changes
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics import baseline, boot, on_demand, queue, suspected_gpu
from monitor.controller.node.draft import NO_WAIT, Draft
from monitor.controller.node.effects import AddCauses, Effects, Note, Then, Update, UpdateIncident, WakeAt
from monitor.controller.node.eviction import Evict, Grounds
from monitor.controller.node.fleet import Fleet
from monitor.controller.node.marks import node_patch
from monitor.controller.node.states import frozen, moves


@dataclass(frozen=True)
class Decision:
    spec: GpuNodeSpec
    actions: tuple[Action, ...]
    wake: float = math.inf  # when to decide again, even if nothing changes
    blocked_by: Budget | None = None  # the budget that the node waits for


def _admit_unchecked(ctx: Context) -> Effects:
    """Lifts the unverified taint where gpugate may not act, or the node would stay idle for ever."""
    if ctx.spec.admit and not ctx.node.unverified:
        yield Update(admit=False)
    elif ctx.node.unverified and not ctx.spec.admit and not ctx.may_act:
        yield Update(admit=True)
        yield Note(
            NoteReason.ADMITTED_UNCHECKED,
            "gpugate may not act on this node, so the unverified taint is lifted",
        )


def _observe_causes(ctx: Context) -> Effects:
    """Adds the causes that are present to the incident. On a Healthy node, this opens an incident."""
    yield AddCauses(causes.present(ctx))
    if ctx.spec.state is not State.HEALTHY:
        incident = ctx.incident
        yield UpdateIncident(
            driver_version=incident.driver_version or (ctx.record.driver_version if ctx.record else ""),
            healthy_since=(incident.healthy_since or ctx.now) if ctx.looks_healthy else None,
        )
        yield Then(shared_faults.update)


def _consult_breaker(ctx: Context) -> Effects:
    """Marks the shared faults of a node that has just changed state, before any pod is evicted for them."""
    if ctx.spec.incident and ctx.spec.state is not ctx.recorded.state and not ctx.frozen:
        yield from shared_faults.update(ctx)


def _instruct_agent(ctx: Context) -> Effects:
    """Sets the fields that the node's agent and runner obey."""
    if ctx.spec.incident:
        yield UpdateIncident(opted_out=not ctx.may_act)
    yield Update(report_users=baseline.needs_users(ctx), release_driver=attempts.needs_driver_released(ctx))
    # Wake up to free the node's slot in the hourly budget, and to notice if the agent has gone silent.
    yield WakeAt((ctx.spec.disrupted_at or 0) + HOUR, ctx.view.heard + ctx.settings.controller.agent_timeout)


# These bring the record up to date with the world.
_FIRST = (
    handover.update,
    shapes.update,
    baselines.update,
    boot.update,
    _admit_unchecked,
    suspected_gpu.lapse,
    windows.update,
    latches.update,
)
# These run in turn, until one of them changes the node's state or yields `Stop`.
_DECIDING = (
    lost_record.recover,
    # A request is compared with the record that the operator could see, before this decision adds to it.
    requests.take,
    moves.stand_down,
    # Nothing else remembers these failures, so they are recorded even on a frozen node.
    queue.note_result,
    failures.take_from_run,
    failures.take_inherited,
    frozen.freeze_or_thaw,
    reports.take,
    failures.take_from_runner,
    _observe_causes,
    moves.make_room,
    reports.evict_failed_pods,
    suspected_gpu.note_earlier_faults,
    # A result that has come in counts, even if the state's deadline has passed meanwhile.
    queue.advance,
    states.reconcile,
)
# These follow from the state that the node is now in.
_LAST = (
    _consult_breaker,
    unstarted.evict_unstarted,
    failures.remember_gpus,
    attempts.judge_attempts,
    probation.update,
    on_demand.answer,
    requests.expire_acknowledgement,
    requests.expire_waivers,
    requests.publish,
    windows.publish,
    queue.stop_leftover_pods,
    attempts.delete_leftovers,
    device_plugin.restart_if_needed,
    _instruct_agent,
    states.describe_next_step,
)


def decide(view: NodeSnapshot, fleet: Fleet, settings: Settings, now: float) -> Decision:
    """Returns the node's next spec, the actions to take, and when to decide again."""
    older = view.record.legacy_requests if view.record else None
    known = {maintenance.name for maintenance in view.maintenances}
    if older and (missing := [wanted for wanted in older.maintenances if wanted[0] not in known]):
        # An older gpugate stored these holds in the record. They would seem to have ended until the cache has
        # them as GpuMaintenances, so nothing else is decided yet.
        return Decision(view.spec, tuple(CreateMaintenance(*wanted) for wanted in missing))
    draft = Draft(Context.of(view, fleet, settings, now))
    draft.apply(Update(**NO_WAIT))
    if not view.pods_known:
        return _decide_without_pods(draft)
    if older and older.dropped:
        message = (
            f"the upgrade has dropped an unfinished {' and '.join(older.dropped)}; run the command again"
        )
        draft.apply(Note(NoteReason.REQUEST_DROPPED, message, warning=True))
    for step in _FIRST:
        draft.run(step)
    for step in _DECIDING:
        if not draft.decided:
            draft.run(step)
    for step in _LAST:
        draft.run(step)
    return Decision(draft.ctx.spec, tuple(_actions(draft)), draft.wake, draft.blocked_by)


def _decide_without_pods(draft: Draft) -> Decision:
    """Decides while the pods have not been listed yet. It only takes or keeps a hold that is needed."""
    before = draft.ctx
    if before.spec.incident and before.spec.incident.held_since is not None and before.may_act:
        patch = node_patch(before)  # someone may have removed the taint
        return Decision(before.recorded, (PatchNode(patch),) if patch else ())
    if before.node.held or before.spec.state not in (State.HEALTHY, State.DEFERRED):
        return Decision(before.recorded, ())
    for step in (windows.update, failures.take_inherited, failures.take_from_runner):
        draft.run(step)
    if not draft.ctx.calls_for_a_hold or _is_withdrawn(draft.ctx):
        return Decision(before.recorded, (), draft.wake)
    for step in (frozen.freeze_or_thaw, _observe_causes, states.reconcile):
        if not draft.decided:
            draft.run(step)
    for step in (failures.remember_gpus, states.describe_next_step):
        draft.run(step)
    actions = _actions(draft)
    if _record_needs_pods(before):
        actions = [action for action in actions if isinstance(action, PatchNode)]
    return Decision(draft.ctx.spec, tuple(actions), draft.wake, draft.blocked_by)


def _is_withdrawn(ctx: Context) -> bool:
    """Says whether only maintenance calls for a hold, and a pending release request ends all of it."""
    releases = (
        r for r in ctx.view.requests if r.spec.action is RequestAction.RELEASE and not r.status.is_final
    )
    ended = [window for release in releases for window in windows.ended_by(ctx, release)]
    return not ctx.problems and all(window in ended for window in ctx.spec.maintenance if window.near)


def _record_needs_pods(ctx: Context) -> bool:
    """Says whether writing the record now could lose a failure that only a pod or the old record shows."""
    unread_run = ctx.spec.run is not None and not ctx.spec.run.noted
    reported = ctx.spec.incident is not None and bool(ctx.spec.incident.reports)
    migrating = ctx.record is not None and ctx.record.legacy_requests is not None
    return (
        unread_run
        or reported
        or migrating
        or bool(ctx.view.damage)
        or lost_record.has_unexplained_failure(ctx)
    )


def _actions(draft: Draft) -> list[Action]:
    """Returns the decision's actions in a safe order.

    If the record must change, the actions are the writes. Other actions, such as evictions and repairs, wait
    for a later decision that finds the record up to date.
    """
    ctx, spec = draft.ctx, draft.ctx.spec
    to_node: list[Action] = []
    if not _keeps_marks(ctx) and (patch := node_patch(ctx)):
        to_node.append(PatchNode(patch))
    if conditions := condition_changes(ctx):
        to_node.append(SetConditions(conditions))
    if ctx.record and not (ctx.view.damage or ctx.record.legacy_requests) and spec == ctx.recorded:
        return [*to_node, *draft.steps]
    GpuNodeSpec.model_validate(spec.to_json())  # a mistake must not be read back as a damaged record
    published = [
        Publish(entry, warning, ctx.recorded, spec, public) for entry, warning, public in draft.entries
    ]
    to_record: list[Action] = [*draft.replacements, Save(spec), *published, *draft.events]
    # The kubelet may start an unstarted pod at any moment, so its eviction does not wait for another
    # decision.
    urgent = [step for step in draft.steps if isinstance(step, Evict) and step.grounds is Grounds.UNSTARTED]
    # A new hold is written to the Node first, as every moment counts. Any other change is recorded first.
    if spec.incident and spec.incident.held_since is not None and not ctx.node.held:
        return [*to_node, *to_record, *urgent]
    return [*to_record, *to_node, *urgent]


def _keeps_marks(ctx: Context) -> bool:
    """Says whether a held Node keeps its taint and labels although its record has no incident.

    Either the record of the hold has yet to be written, or the next decision will open another incident.
    Lifting the hold in between would let a pod in.
    """
    if ctx.spec.incident or not ctx.node.held:
        return False
    return not ctx.is_being_released or (ctx.may_act and ctx.calls_for_a_hold)
