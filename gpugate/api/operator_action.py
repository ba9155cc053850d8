"""Who paused, resumed or acknowledged something, and why."""

import zlib
from typing import Literal

from pydantic import ValidationError

from gpugate.api.record import Record

_NO = ("false", "no", "off", "0")


class OperatorAction(Record):
    """An operator's action: when it was taken, by whom, and why."""

    v: Literal[1] = 1
    # Epoch seconds by the operator's clock, so only good for telling one action from another. For an
    # annotation of free text, it is the text's checksum, negated.
    at: float = 0
    by: str = "unknown"
    reason: str = ""

    @classmethod
    def decode(cls, text: str | None) -> "OperatorAction | None":
        """Reads an annotation, or returns None if it is absent or says no, as `false` does.

        Any other text counts as an action, so that `gpugate.io/pause=true` pauses a node.
        """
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
