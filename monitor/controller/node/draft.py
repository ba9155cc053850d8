"""Applies the effects that the steps of a decision yield. No other code builds the spec that is written.

A *decision* is one reconcile of one node. `effects.py` describes the effects.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, assert_never

from gpugate.api.gpunode import HISTORY_LENGTH, Transition
from gpugate.api.incident import Incident
from gpugate.api.names import State
from gpugate.api.record import LATEST_TIME
from gpugate.api.transitions import ALLOWED, NoteReason, Reason
from gpugate.util.text import printable
from monitor.controller.node import causes, effects
from monitor.controller.node.actions import CountReplacement, EmitEvent, Step
from monitor.controller.node.budgets import Budget
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effect, Effects
from monitor.controller.node.eviction import Evict

_STATES_WITHOUT_WARNING = (State.HEALTHY, State.VERIFYING, State.MAINTENANCE)
_MAX_RECOVERIES = 32
_MAX_EARLIER = 3  # how many incidents before the last one are kept
NO_WAIT = {
    "wait": None,
    "waiting_for": "",
    "wait_ends": None,
    "wait_cause": "",
    "deadline": None,
    "on_deadline": "",
}


class Entry(NamedTuple):
    """A new entry of the node's history."""

    transition: Transition
    warning: bool
    public: str  # the message without tenants' names; empty if the message names no tenant


class Draft:
    """Collects the results of a decision while its steps run. The steps see only the context."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.decided = False  # a step has changed the node's state, or has yielded `Stop`
        self.entries: list[Entry] = []
        self.events: list[EmitEvent] = []
        self.replacements: list[CountReplacement] = []
        self.steps: list[Step] = []  # actions for the executor, not steps of the decision
        self.wake = math.inf  # when to decide again, even if nothing changes
        self.blocked_by: Budget | None = None

    def run(self, step: Callable[[Context], Effects]) -> None:
        for effect in step(self.ctx):
            self.apply(effect)

    def apply(self, effect: Effect) -> None:
        """Applies one effect. The next step's context has the result."""
        match effect:
            case effects.Then():
                self.run(effect.step)
            case effects.WakeAt():
                self._wake_at(*effect.times)
            case effects.Stop():
                self.decided = True
            case effects.Move():
                self._move(effect)
            case effects.Close():
                self._close(effect)
            case effects.Note(reason, message, warning):
                self._add_entry(reason, message, warning=warning)
            case effects.WaitFor():
                self._wait_for(effect)
            case effects.WaitForRoom(shortage):
                self.blocked_by = shortage.budget
                self._wait_for(effects.WaitFor(shortage.wait, shortage.name))
            case effects.Deadline(time, outcome):
                self._update(deadline=time, on_deadline=outcome)
                self._wake_at(time)
            case EmitEvent():
                self.events.append(effect)
            case CountReplacement():
                self.replacements.append(effect)
            case Evict():
                self._add_eviction(effect)
            case _ if isinstance(effect, Step):
                self.steps.append(effect)
            case _:
                self._edit(effect)

    def _edit(self, edit: effects.Edit) -> None:
        """Applies an effect that only changes fields of the spec."""
        ctx = self.ctx
        match edit:
            case effects.Update():
                self._update(**edit.fields)
            case effects.UpdateIncident():
                self._update_incident(**edit.fields)
            case effects.UpdateCause():
                changed = (
                    cause.replace(**edit.fields) if cause.identity == edit.identity else cause
                    for cause in ctx.incident.causes
                )
                self._update_incident(causes=tuple(changed))
            case effects.UpdateAttempt():
                *earlier, latest = ctx.incident.attempts
                self._update_incident(attempts=(*earlier, latest.replace(**edit.fields)))
            case effects.UpdateRun():
                assert ctx.spec.run
                self._update(run=ctx.spec.run.replace(**edit.fields))
            case effects.EndRun(doubt):
                self._end_run(doubt)
            case effects.AddCauses():
                self._add_causes(edit)
            case effects.Hold():
                self._update_incident(held_since=ctx.incident.held_since or self._hold_time())
            case effects.LiftHold():
                self._lift_hold()
                self._update_incident(held_since=None)
            case _:
                assert_never(edit)

    def _wake_at(self, *times: float) -> None:
        self.wake = min([self.wake, *(time for time in times if time > self.ctx.now)])

    def _wait_for(self, wait: effects.WaitFor) -> None:
        """Records what the node waits for.

        The end of the wait is not recorded for a node in service, where it would cost an extra write.
        """
        has_end = self.ctx.spec.incident is not None and wait.until <= LATEST_TIME
        self._update(
            wait=wait.what,
            waiting_for=wait.what.words(wait.detail),
            wait_ends=wait.until if has_end else None,
            wait_cause=wait.cause,
        )
        self._wake_at(wait.until)

    def _update(self, **fields: Any) -> None:
        spec = self.ctx.spec
        if any(getattr(spec, name) != value for name, value in fields.items()):
            self.ctx = replace(self.ctx, view=replace(self.ctx.view, spec=spec.replace(**fields)))

    def _update_incident(self, **fields: Any) -> None:
        self._update(incident=self.ctx.incident.replace(**fields))

    def _end_run(self, doubt: str = "") -> None:
        if run := self.ctx.spec.run:
            self._update(run=run.replace(ended=run.ended or self.ctx.now, doubt=doubt))

    def _hold_time(self) -> float:
        """Returns when the current hold began.

        The Node is tainted and labelled before the record is written. The label's time is used if there is
        one, so that a restart between the two writes does not change the time.
        """
        ctx = self.ctx
        return ctx.now if ctx.is_being_released else ctx.node.held_since or ctx.now

    def _lift_hold(self) -> None:
        ctx = self.ctx
        self._update(lifted_hold=ctx.incident.held_since or ctx.node.held_since or ctx.spec.lifted_hold)

    def _add_causes(self, effect: effects.AddCauses) -> None:
        """Adds causes to the incident, and opens one if there is none."""
        ctx = self.ctx
        if ctx.spec.incident:
            kept = [cause for cause in ctx.incident.causes if cause not in effect.replacing]
            self._update_incident(causes=causes.merge(kept, effect.causes))
        elif effect.causes:
            incident = Incident(
                opened=self._hold_time(),
                causes=causes.merge((), effect.causes),
                boot_id=ctx.boot_id,
                driver_version=ctx.record.driver_version if ctx.record else "",
            )
            self._update(incident=incident, run=None)
            self._update_incident(healthy_since=ctx.now if self.ctx.looks_healthy else None)

    def _move(self, move: effects.Move) -> None:
        """Changes the node's state, and adds the transition to its history."""
        source, self.decided = self.ctx.spec.state, True
        if move.state is source is State.DEFERRED and move.reason == self.ctx.spec.reason:
            return  # a Deferred node asks for its hold at every decision; a repeated refusal is not recorded
        assert (source, move.state, move.reason) in ALLOWED, f"no transition from {source}: {move}"
        message = printable(f"{move.message}: {move.private}" if move.private else move.message, 400)
        self._update(
            state=move.state, since=self.ctx.now, reason=move.reason, message=message, frozen_at=None
        )
        if self.ctx.spec.incident:
            self._update_incident(
                obstacle=move.obstacle, settling=move.settling, evicting=False, overdue=False
            )
        if source is State.MAINTENANCE and self.ctx.spec.incident:
            self._update_incident(left_maintenance=self.ctx.now)
        if move.state is not State.DEFERRED:
            self._update(**NO_WAIT)
        public = move.message if move.private else ""
        self._add_entry(
            move.reason, message, warning=move.state not in _STATES_WITHOUT_WARNING, public=public
        )

    def _close(self, close: effects.Close) -> None:
        """Ends the incident. Its repairs and its recovery are kept, as they count if the node relapses."""
        spec, incident, now = self.ctx.spec, self.ctx.incident, self.ctx.now
        start = now - self.ctx.settings.quarantine.relapse_window
        attempts = tuple(attempt.replace(seen=()) for attempt in incident.attempts)
        ended = incident.replace(attempts=attempts, passed=close.passed, closed=now)
        recoveries = [at for at in spec.recoveries if at > start]
        if incident.held_since is not None and incident.faults:
            recoveries.append(now)
        self._lift_hold()
        self._end_run()
        self._update(
            incident=None,
            last_incident=ended,
            earlier_incidents=tuple(past for past in spec.closed_incidents if past.failures)[-_MAX_EARLIER:],
            repairs=tuple(a for a in (*spec.repairs, *attempts) if a.counts_towards_cap and a.at > start),
            recoveries=tuple(recoveries[-_MAX_RECOVERIES:]),
        )
        self._move(effects.Move(State.HEALTHY, close.reason, close.message, close.private))

    def _add_entry(
        self, reason: Reason | NoteReason, message: str, *, warning: bool, public: str = ""
    ) -> None:
        spec = self.ctx.spec
        entry = Transition(at=self.ctx.now, state=spec.state, reason=reason, message=printable(message, 400))
        self._update(history=(*spec.history, entry)[-HISTORY_LENGTH:])
        self.entries.append(Entry(entry, warning, printable(public, 400)))

    def _add_eviction(self, new: Evict) -> None:
        """Adds an eviction, unless the pod is already terminating or already listed on other grounds."""
        is_listed = any(isinstance(step, Evict) and step.pod == new.pod for step in self.steps)
        if new.pod.deletion_deadline is None and not is_listed:
            self.steps.append(new)
