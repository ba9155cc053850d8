"""Settings of the fleet's memory, and of who is told of what goes into it."""

from typing import Literal, Self

from pydantic import model_validator

from gpugate.api.names import State
from gpugate.config.base import Duration, Section, setting

DAY = 86400.0


class HistorySettings(Section):
    keep_for: Duration = setting(400 * DAY, "How long the history of a node and its GPUs is kept.", gt=0)
    probation: Duration = setting(DAY, "How long a repaired node is scheduled last. 0 turns that off.")
    offender_incidents: int = setting(
        2, "So many hardware incidents make a repeat offender. 0 turns that off.", ge=0
    )
    offender_window: Duration = setting(28 * DAY, "If they began within this time.", gt=0)


class Receiver(Section):
    name: str = setting(..., "The receiver's name.", pattern=r"^[a-z0-9]([a-z0-9-]{0,40}[a-z0-9])?$")
    format: Literal["cloudevents", "slack"] = setting("cloudevents", "What it is sent.")
    url: str = setting("", "Its URL. The chart stores it in a Secret.", pattern=r"^(https?://[^\s@]+)?$")
    secret: str = setting("", "A Secret in gpugate's namespace, with the key `url`, `authorization` or both.")
    states: list[State] = setting(
        [],
        "Only an incident's first entry in each of these states, and its end. "
        "Empty: every transition as a CloudEvent, and in Slack what needs someone.",
    )

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        if not (self.url or self.secret):
            raise ValueError("a receiver needs a url or a secret")
        return self


class Notifications(Section):
    receivers: list[Receiver] = setting(
        [], "HTTP receivers of transitions, each with `name`, `format`, `url` or `secret`, and `states`."
    )

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({receiver.name for receiver in self.receivers}) < len(self.receivers):
            raise ValueError("two receivers have the same name")
        return self
