"""The values under `history` and `notifications`: how incidents are remembered, and who is told."""

from typing import Literal, Self

from pydantic import model_validator

from gpugate.api.names import State
from gpugate.config.base import DAY, Duration, Section, setting


class HistorySettings(Section):
    """The values under `history`."""

    keep_for: Duration = setting(
        400 * DAY, "How long gpugate keeps the history of a node and its GPUs.", gt=0
    )
    probation: Duration = setting(
        DAY,
        "How long a repaired node is on probation. During this time, the scheduler prefers other nodes. 0 "
        "turns probation off.",
    )
    offender_incidents: int = setting(
        2,
        "This many hardware incidents within `offenderWindow` make a repeat offender. 0 turns this rule off.",
        ge=0,
    )
    offender_window: Duration = setting(
        28 * DAY, "The time over which a repeat offender's incidents are counted.", gt=0
    )


class Receiver(Section):
    """One entry of `notifications.receivers`."""

    name: str = setting(..., "The name of the receiver.", pattern=r"^[a-z0-9]([a-z0-9-]{0,40}[a-z0-9])?$")
    format: Literal["cloudevents", "slack"] = setting(
        "cloudevents", "Whether the receiver gets CloudEvents or Slack messages."
    )
    url: str = setting(
        "", "The URL of the receiver. The chart stores it in a Secret.", pattern=r"^(https?://[^\s@]+)?$"
    )
    secret: str = setting(
        "", "A Secret in gpugate's namespace that has the key `url`, the key `authorization`, or both."
    )
    states: list[State] = setting(
        [],
        "Send a message only when an incident first enters one of these states, and when it ends. If this "
        "is empty, a CloudEvents receiver gets every transition, and Slack gets those that need a person.",
    )

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        if not (self.url or self.secret):
            raise ValueError("a receiver needs a url or a secret")
        return self


class Notifications(Section):
    """The values under `notifications`."""

    receivers: list[Receiver] = setting(
        [],
        "The HTTP endpoints that get the messages, such as a Slack webhook. Each has a `name`, and a `url` "
        "or a `secret`. It may also have a `format` (`cloudevents` or `slack`) and `states`.",
    )

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        if len({receiver.name for receiver in self.receivers}) < len(self.receivers):
            raise ValueError("two receivers have the same name")
        return self
