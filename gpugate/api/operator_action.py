"""Who paused, resumed or acknowledged something, and why."""

import zlib
from typing import Literal

from pydantic import ValidationError

from gpugate.api.record import Record

_NO = ("false", "no", "off", "0")


class OperatorAction(Record):
    """An operator's action: when it was taken, by whom, and why."""

    v: Literal[1] = 1
    at: float = 0  # by the operator's clock, so it only tells one action from another
    by: str = "unknown"
    reason: str = ""

    @classmethod
    def decode(cls, text: str | None) -> "OperatorAction | None":
        """Reads an annotation. Any text can pause a node, as in `gpugate.io/pause=true`."""
        if text is None or text.strip().lower() in _NO:
            return None
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            return cls(at=-zlib.crc32(text.encode(errors="replace")), reason=text[:200])

    def encode(self) -> str:
        return self.model_dump_json(exclude_none=True)

    def __str__(self) -> str:
        return signed(self.by, self.reason)


def signed(by: str, reason: str) -> str:
    """Returns the words that follow an operator's action in a message, as in "by alice: new cable"."""
    return f"by {by or 'unknown'}" + (f": {reason}" if reason else "")
