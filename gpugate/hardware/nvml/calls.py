"""Wraps calls to NVML, to tell a value that a GPU does not support from a GPU that has failed."""

from collections.abc import Callable, Sequence
from typing import Any

import pynvml

from gpugate.hardware.nvml.readings import DRIVER_ABSENT, Status

_FATAL_ERRORS = DRIVER_ABSENT | {
    Status.GPU_IS_LOST,
    Status.RESET_REQUIRED,
    Status.INSUFFICIENT_POWER,
    Status.IRQ_ISSUE,
    Status.CORRUPTED_INFOROM,
}
_UNION_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")


def ask(call: Callable[..., Any], *arguments: object, vital: bool = False) -> Any:
    """Calls NVML and returns its answer, or None if the GPU does not offer the value.

    It raises NVMLError if the GPU or the driver has failed. NVML's unknown error counts as such a failure
    only if the call is `vital`.
    """
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _FATAL_ERRORS or (vital and error.value == Status.UNKNOWN):
            raise
        return None


def raw_field(structure: Any, name: str) -> Any:
    """Reads a field of a structure. pynvml would decode its bytes, and fail on any that are not UTF-8."""
    return object.__getattribute__(structure, name)


def fields(handle: Any, wanted: Sequence[int | tuple[int, int]]) -> list[int | None]:
    """Reads NVML fields, each given as an id or as (id, link). A field that cannot be read is None."""
    answers = ask(pynvml.nvmlDeviceGetFieldValues, handle, wanted) if wanted else None
    if answers is None:
        return [None] * len(wanted)
    # The call succeeds even when single fields fail, and a failed field looks like a healthy zero.
    return [
        int(getattr(answer.value, _UNION_MEMBERS[answer.valueType]))
        if answer.nvmlReturn == 0 and answer.valueType < len(_UNION_MEMBERS)
        else None
        for answer in answers
    ]
