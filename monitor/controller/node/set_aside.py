"""Decides for a node that is *set aside*: a newer gpugate wrote its record, or a decision on it has failed.

The record is left alone. Without a record no drain or repair can be tracked, so only the hold is managed. An
existing hold stays, a fault or a GpuMaintenance adds a hold, and a forced release ends the hold. The finished
GpuRequest is then the only trace of that release.
"""

from dataclasses import replace

from gpugate.api.causes import LostRecord
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.maintenance import MaintenancePhase
from gpugate.api.names import State
from gpugate.api.request import RequestAction, RequestPhase
from gpugate.config.root import Settings
from monitor.controller.cache.snapshot import NodeSnapshot, Request
from monitor.controller.node import requests, seen, windows
from monitor.controller.node.actions import PatchNode, SetRequestStatus
from monitor.controller.node.context import Context
from monitor.controller.node.draft import Draft
from monitor.controller.node.effects import AddCauses, Effects, Hold, Update, WaitForRoom
from monitor.controller.node.fleet import Fleet
from monitor.controller.node.marks import node_patch
from monitor.controller.node.reconcile import Decision


def decide_hold_only(view: NodeSnapshot, fleet: Fleet, settings: Settings, now: float) -> Decision:
    """Returns a decision that changes only the Node's hold, and never writes the record."""
    draft = Draft(Context.of(replace(view, spec=GpuNodeSpec(), damage=None), fleet, settings, now))
    draft.run(windows.update)
    draft.run(lambda ctx: _answer_requests(ctx, view))
    draft.run(lambda ctx: _look_after_hold(ctx, view))
    draft.run(windows.publish)
    patch = [PatchNode(changes)] if (changes := node_patch(draft.ctx)) else []
    return Decision(draft.ctx.spec, (*patch, *draft.steps), draft.wake, draft.blocked_by)


def _is_forced_release(request: Request) -> bool:
    return request.spec.action is RequestAction.RELEASE and request.spec.force


def _answer_requests(ctx: Context, view: NodeSnapshot) -> Effects:
    """Carries out the forced releases, and refuses every other request."""
    for request in view.requests:
        if request.status.is_final:
            continue
        why = "the node is set aside, so only `gpugate release --force` can be carried out"
        if _is_forced_release(request):
            why = seen.why_outdated(request.spec, view, ctx.settings)
        if why:
            status = requests.final_status(RequestPhase.REFUSED, why, ctx.now)
        else:
            ended = {window.uid for window in windows.ended_by(ctx, request)}
            for maintenance in view.maintenances:
                if maintenance.uid in ended:
                    yield from windows.report_progress(
                        ctx, maintenance, MaintenancePhase.DONE, "it was released"
                    )
            status = requests.final_status(RequestPhase.DONE, "it is released", ctx.now)
        yield SetRequestStatus(request.name, request.uid, status)


def _look_after_hold(ctx: Context, view: NodeSnapshot) -> Effects:
    """Holds the node if it is faulty, is in maintenance, or was held and has not been released."""
    node = ctx.node
    done = [r.spec for r in view.requests if _is_forced_release(r) and r.status.phase is RequestPhase.DONE]
    released = any(request.incident == seen.incident_of(view) for request in done)
    waived = any(not seen.first_unseen_fault(request, view, ctx.settings) for request in done)
    faulty = bool(ctx.problems) and not waived and (node.held or not ctx.paused)
    wanted = ctx.may_act and ((node.held and not released) or faulty or bool(ctx.maintenance))
    yield Update(admit=not ctx.may_act or (released and not wanted))
    if not wanted:
        return
    if not node.held and (shortage := ctx.hold_shortage):
        yield WaitForRoom(shortage)
        return
    yield AddCauses((LostRecord(noticed=ctx.now),))
    yield Hold()
    yield Update(state=State.NEEDS_HUMAN)
