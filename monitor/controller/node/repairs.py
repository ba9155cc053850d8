"""Chooses a node's next repair step. The steps escalate: reset, reboot, power cycle, replacement.

A *method* is the way in which the site has a step carried out, such as a Job on the node (see `methods/`). A
step's *cap* is how often the step may be tried within `quarantine.relapseWindow`.
"""

import math
from dataclasses import replace

from gpugate.api.findings import REPAIRS, Remedy
from gpugate.api.incident import Attempt, Obstacle
from gpugate.api.names import Mode, State
from gpugate.api.transitions import Reason
from gpugate.config.repair import RepairStep
from gpugate.hardware.codes import is_hold_only
from monitor.controller.node import drain, methods
from monitor.controller.node.actions import CountReplacement
from monitor.controller.node.causes.base import Policy
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effects, Move, UpdateIncident
from monitor.controller.node.gpus import gpus_named, has_any
from monitor.controller.node.methods.base import Method

_STARTED = {
    Remedy.RESET: Reason.RESET_STARTED,
    Remedy.REBOOT: Reason.REBOOT_STARTED,
    Remedy.POWER_CYCLE: Reason.POWER_CYCLE_STARTED,
    Remedy.REPLACE: Reason.REPLACE_STARTED,
}


def step_settings(ctx: Context, repair: Remedy) -> RepairStep:
    return ctx.settings.repair_step(repair, ctx.node.pool)


def method_for(ctx: Context, repair: Remedy) -> Method | None:
    return methods.method_for(step_settings(ctx, repair))


def repairable(ctx: Context) -> list[Policy]:
    """Returns the node's own problems that a repair may cure, worst first."""
    return [policy for policy in ctx.own_problems if policy.repair]


def why_forbidden(ctx: Context) -> str:
    return next((policy.forbids_repair for policy in ctx.policies if policy.forbids_repair), "")


def why_only_reset(ctx: Context) -> str:
    """Says why gpugate may at most reset this node's GPUs, and not take the node down. Else empty."""
    if ctx.node.control_plane:
        return "it is a control-plane node"
    return "someone else has cordoned it" if ctx.cordoned_by_another else ""


def next_repair(ctx: Context) -> Remedy | None:
    """Returns the repair that is called for, unless a person must look at the node first."""
    repair = mildest_repair(ctx)
    if repair is None or _why_withheld(ctx, repair):
        return None
    return None if repair is not Remedy.RESET and why_only_reset(ctx) else repair


def repair_after_hold(ctx: Context) -> Remedy | None:
    """Returns the repair that would be next if the node's manual holds ended, or None."""
    if ctx.spec.incident is None or ctx.incident.obstacle not in (None, Obstacle.DRAIN):
        return None
    if not any(policy.forbids_repair for policy in ctx.maintenance):
        return None
    spec = ctx.spec.replace(maintenance=tuple(w for w in ctx.spec.maintenance if not w.is_manual_hold))
    return next_repair(replace(ctx, view=replace(ctx.view, spec=spec)))


def _why_withheld(ctx: Context, repair: Remedy) -> str:
    """Says why the node gets neither this repair nor a harsher one. Empty if nothing withholds the repair."""
    if sum(a.counts_towards_cap for a in _recent_attempts(ctx, repair)) >= step_settings(ctx, repair).cap:
        return f"the {repair.noun} has been asked for as often as its cap allows, and was not carried out"
    if _is_replacement(ctx, repair) and _has_only_gone_silent(ctx):
        return "a node that only does not answer is not replaced before it has been restarted from outside"
    return ""


def _has_only_gone_silent(ctx: Context) -> bool:
    """Says whether the node needs a repair only for not answering, and has had no restart from outside."""
    policies = (
        *repairable(ctx),
        *(policy for policy in ctx.policies if policy.unobservable and policy.repair),
    )
    restarts = (a for a in ctx.incident.effective_attempts if a.repair in (Remedy.REBOOT, Remedy.POWER_CYCLE))
    from_outside = any(not methods.method_of(a, step_settings(ctx, a.repair)).runs_on_node for a in restarts)
    return all(policy.needs_outside_repair for policy in policies) and not from_outside


def _recent_attempts(ctx: Context, repair: Remedy) -> list[Attempt]:
    """Returns the attempts of one repair step within `quarantine.relapseWindow`.

    The attempts of earlier incidents are included. So a node whose fault keeps coming back reaches the cap,
    and gets the next harsher repair.
    """
    start = ctx.now - ctx.settings.quarantine.relapse_window
    return [a for a in (*ctx.spec.repairs, *ctx.incident.attempts) if a.repair is repair and a.at > start]


def mildest_repair(ctx: Context) -> Remedy | None:
    """Returns the mildest available repair that may fix all of the node's problems.

    The repair must be harsher than any that has already been tried for those problems in this incident.
    """
    policies = repairable(ctx)
    if not policies or ctx.mode is not Mode.REPAIR or why_forbidden(ctx):
        return None
    ranks = [policy.repair.rank for policy in policies if policy.repair]
    for attempt in ctx.incident.effective_attempts:
        if any(attempt.concerns(policy.cause) for policy in policies):
            ranks.append(attempt.repair.rank + 1)
    return next((step for step in REPAIRS if step.rank >= max(ranks) and _is_available(ctx, step)), None)


def _is_available(ctx: Context, repair: Remedy) -> bool:
    used = sum(not attempt.called_off for attempt in _recent_attempts(ctx, repair))
    if method_for(ctx, repair) is None or used >= step_settings(ctx, repair).cap or why_unfit(ctx, repair):
        return False
    return not (repair is Remedy.RESET and _is_kept_open(ctx))


def why_unfit(ctx: Context, repair: Remedy) -> str:
    """Says why the method that is set up for a step cannot repair this node."""
    if (method := method_for(ctx, repair)) is None:
        return ""
    if method.runs_on_node and drain.needs_outside_repair(ctx):
        return "no Job can run on a node that does not answer"
    return method.why_unfit(ctx.node, step_settings(ctx, repair))


def awaits_answer(ctx: Context, repair: Remedy) -> bool:
    """Says whether a repair must wait, because the node is silent and may not be to blame for that."""
    if not ctx.node.platform.silent or drain.needs_outside_repair(ctx):
        return False
    method = method_for(ctx, repair)
    return ctx.settings.repair.unresponsive.enabled or (method is not None and method.guards_silent_nodes)


def _is_replacement(ctx: Context, repair: Remedy) -> bool:
    method = method_for(ctx, repair)
    return repair is Remedy.REPLACE or (method is not None and method.replaces_machine)


def _is_kept_open(ctx: Context) -> bool:
    """Says whether a DaemonSet's pod has a GPU that is to be reset. No drain evicts such a pod."""
    gpus = _gpus_to_reset(ctx) or ctx.inventory
    daemons = (pod for pod in ctx.view.pods if pod.daemon_or_mirror and pod.gpus and not pod.finished)
    return any(has_any(ctx.view, pod, gpus) is not False for pod in daemons)


def why_none(ctx: Context) -> tuple[Reason, str]:
    """Says why a permanent fault gets no repair, as the reason and the message of a transition."""
    worst, curable = ctx.own_problems[0].cause, repairable(ctx)
    held_by_hand = any(policy.needs_operator for policy in ctx.maintenance)
    if repair := repair_after_hold(ctx):
        return Reason.AWAITS_RELEASE, f"the {repair.noun} goes on once its manual hold has ended: {worst}"
    if held_by_hand or (ctx.awaits_release and not curable):
        return Reason.AWAITS_RELEASE, f"only `gpugate release` ends the hold: {worst}"
    if not curable:
        return Reason.NO_REPAIR, f"{_why_incurable(ctx.own_problems[0])}: {worst}"
    needs = f"{curable[0].cause} (remedy: {curable[0].repair})"
    if ctx.mode is not Mode.REPAIR:
        return Reason.REPAIR_NOT_ALLOWED, f"the mode {ctx.mode} allows no repair: {needs}"
    if why := why_only_reset(ctx):
        return Reason.REPAIR_NOT_ALLOWED, f"it is not rebooted or replaced, as {why}: {needs}"
    if (repair := mildest_repair(ctx)) and (why := _why_withheld(ctx, repair)):
        return Reason.REPAIRS_EXHAUSTED, f"{why}: {needs}"
    why = why_forbidden(ctx) or "no further repair is set up or within its cap"
    if unfit := next(filter(None, (why_unfit(ctx, repair) for repair in reversed(REPAIRS))), ""):
        why += f", and {unfit}"
    return Reason.REPAIRS_EXHAUSTED, f"{why}: {needs}"


def _why_incurable(policy: Policy) -> str:
    if is_hold_only(policy.cause.code, policy.cause.remedy):
        return "gpugate does not repair this fault, and holds the node until a reboot or `gpugate release`"
    return policy.why_no_repair or "gpugate has no repair for this"


def is_postponed(ctx: Context) -> bool:
    return any(policy.postpones_repair for policy in ctx.policies)


def startable_at(ctx: Context) -> float:
    """Returns when the next repair may start: 0 for at once, and infinity for no repair or no known time."""
    repair = next_repair(ctx)
    if repair is None or ctx.node.upgrading or is_postponed(ctx) or awaits_answer(ctx, repair):
        return math.inf
    step = step_name(ctx, repair, len(ctx.incident.attempts) + 1)
    return ctx.fleet.next_replacement(step) if _is_replacement(ctx, repair) else 0


def startable(ctx: Context) -> Remedy | None:
    """Returns the next repair, if it may start now."""
    return next_repair(ctx) if ctx.now >= startable_at(ctx) else None


def start(ctx: Context, repair: Remedy) -> Effects:
    """Records an attempt. The next decision reads the record and launches the repair."""
    number = len(ctx.incident.attempts) + 1
    method = method_for(ctx, repair)
    assert method
    attempt = Attempt(
        repair=repair,
        at=ctx.now,
        method=method.name,
        boot_id=ctx.boot_id,
        gpus=_gpus_to_reset(ctx) if repair is Remedy.RESET else (),
        for_gpus=_faulty_gpus(ctx),
        seen=tuple((found.key, found.last_seen) for found in ctx.view.findings if found.remedy in REPAIRS),
    )
    yield UpdateIncident(attempts=(*ctx.incident.attempts, attempt))
    if _is_replacement(ctx, repair):
        yield CountReplacement(step_name(ctx, repair, number), ctx.now)
    yield Move(State.REPAIRING, _STARTED[repair], f"{repair.noun}, for {repairable(ctx)[0].cause}")


def _faulty_gpus(ctx: Context) -> tuple[str, ...]:
    """Returns the GPUs that need a repair. Empty if any cause names no GPU."""
    named = [gpus_named(ctx.view, policy.cause) for policy in repairable(ctx)]
    return tuple(sorted({gpu for of_one_cause in named for gpu in of_one_cause})) if all(named) else ()


def _gpus_to_reset(ctx: Context) -> tuple[str, ...]:
    """Returns the GPUs to reset. Empty means all, as where linked GPUs can only be reset together."""
    return () if ctx.record and ctx.record.resets_alone is False else _faulty_gpus(ctx)


def step_name(ctx: Context, repair: Remedy, number: int) -> str:
    return ctx.step_name(repair.lower(), number, ctx.incident.opened)
