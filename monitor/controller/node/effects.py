"""What a step of a decision can ask for. A step only reads its context, and yields these.

`draft.py` applies them. The context that a step was given does not change while it runs, so a step that needs
the result of its own effects goes on through `Then`.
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
    """Changes the node's state, and ends the deciding steps. The reason is only a label for people."""

    state: State
    reason: Reason
    message: str
    private: str = ""  # ends the message in the record. It is for tenants' names, which no Node Event has
    obstacle: Obstacle | None = None
    settling: bool = False


@dataclass(frozen=True)
class Close:
    """Ends the incident, and moves the node to Healthy."""

    reason: Reason
    message: str
    private: str = ""
    passed: bool = False  # gpugate's own checks have passed


@dataclass(frozen=True)
class Stop:
    """Ends the deciding steps with no change of state."""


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
    replacing: tuple[Cause, ...] = ()


@dataclass(frozen=True)
class EndRun:
    """Ends the latest diagnostic run, so that no later result of it counts.

    With a doubt, the next run starts after `verify.retryAfter`, or as soon as more GPUs are free. Without
    one, it may start at once.
    """

    doubt: str = ""


@dataclass(frozen=True)
class WaitFor:
    """Records what the node waits for."""

    what: Wait
    detail: str = ""
    until: float = math.inf
    cause: str = ""  # why the wait is that long, as a sentence


@dataclass(frozen=True)
class WaitForRoom:
    """Has the node decided again as soon as this budget has room."""

    shortage: Shortage


@dataclass(frozen=True)
class Deadline:
    time: float
    outcome: str  # it completes "If nothing has changed by then, ..."


class WakeAt:
    """Has the node decided again when each of these times comes, even if nothing changes."""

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
