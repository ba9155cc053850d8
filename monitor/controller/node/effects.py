"""The effects that a step of a decision can ask for. A step only reads its context, and yields effects.

A *decision* is one reconcile of one node, and `reconcile.py` lists its steps. `draft.py` applies the effects.
A step's context does not change while the step runs. A step that needs the result of its own effects
continues in another function, through `Then`.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec

from gpugate.api.causes import Cause
from gpugate.api.incident import Obstacle
from gpugate.api.names import State
from gpugate.api.transitions import NoteReason, Reason, Wait
from monitor.controller.node.actions import CountReplacement, EmitEvent, Step
from monitor.controller.node.budgets import Shortage
from monitor.controller.node.context import Context

P = ParamSpec("P")


@dataclass(frozen=True)
class Move:
    """Changes the node's state, and skips the rest of `_DECIDING` in `reconcile.py`.

    The reason is only a label for people.
    """

    state: State
    reason: Reason
    message: str
    # Text with tenants' names, which is appended to the message in the record but not in the Node's Event.
    private: str = ""
    obstacle: Obstacle | None = None  # for NeedsHuman: what gpugate has given up on
    settling: bool = False  # for Verifying: the node was just repaired, so its old fault may still show


@dataclass(frozen=True)
class Close:
    """Ends the incident, and moves the node to Healthy."""

    reason: Reason
    message: str
    private: str = ""
    passed: bool = False  # gpugate's own checks have passed


@dataclass(frozen=True)
class Stop:
    """Skips the rest of `_DECIDING` in `reconcile.py`, with no change of state."""


@dataclass(frozen=True)
class Note:
    """Adds a note to the node's history, and publishes it as an Event."""

    reason: NoteReason
    message: str
    warning: bool = False


@dataclass(frozen=True)
class Hold:
    """Keeps new work off the node."""


@dataclass(frozen=True)
class LiftHold:
    """Lets work onto the node again, although its incident stays open."""


class _Change:
    def __init__(self, **fields: Any) -> None:
        self.fields = fields


class Update(_Change):
    """Sets fields of the GpuNode's spec."""


class UpdateIncident(_Change):
    """Sets fields of the open incident."""


class UpdateAttempt(_Change):
    """Sets fields of the latest repair attempt."""


class UpdateRun(_Change):
    """Sets fields of the latest diagnostic run."""


class UpdateCause(_Change):
    """Sets fields of one cause of the open incident."""

    def __init__(self, cause: Cause, **fields: Any) -> None:
        super().__init__(**fields)
        self.identity = cause.identity


@dataclass(frozen=True)
class AddCauses:
    """Adds the causes that the incident does not have yet. It opens an incident if there is none."""

    causes: tuple[Cause, ...]
    replacing: tuple[Cause, ...] = ()  # the causes to remove from the incident


@dataclass(frozen=True)
class EndRun:
    """Ends the latest diagnostic run, so that no result which arrives later counts.

    `doubt` says why the run was inconclusive. If it is set, the next run starts after `verify.retryAfter`, or
    as soon as more GPUs are free. If it is empty, the next run may start at once.
    """

    doubt: str = ""


@dataclass(frozen=True)
class WaitFor:
    """Records what the node waits for."""

    what: Wait
    detail: str = ""
    until: float = math.inf  # when the wait ends at the latest
    cause: str = ""  # why the wait is that long, as a sentence


@dataclass(frozen=True)
class WaitForRoom:
    """Records a wait for a budget. The node is reconciled again as soon as the budget has room."""

    shortage: Shortage


@dataclass(frozen=True)
class Deadline:
    """Records the node's next deadline, and reconciles the node again at that time."""

    time: float
    outcome: str  # completes the sentence "If nothing has changed by then, ..."


class WakeAt:
    """Reconciles the node again at the earliest of these times. Times in the past are ignored."""

    def __init__(self, *times: float) -> None:
        self.times = times


class Then:
    """Runs another step, on a context that has all of the effects so far."""

    def __init__(
        self, step: "Callable[Concatenate[Context, P], Effects]", /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        self.step: Callable[[Context], Effects] = lambda ctx: step(ctx, *args, **kwargs)


# These only change fields of the spec.
Edit = (Update | UpdateIncident | UpdateAttempt | UpdateRun | UpdateCause) | (
    Hold | LiftHold | AddCauses | EndRun
)
Effect = (
    (Move | Close | Stop | Note | Edit)
    | (WaitFor | WaitForRoom | Deadline | WakeAt | Then)
    | (EmitEvent | CountReplacement | Step)
)
Effects = Iterator[Effect]
