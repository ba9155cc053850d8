"""Helpers for the CUDA driver API, which the `compute` and NCCL checks share."""

import os
import uuid
from functools import cache
from typing import Any

from cuda.bindings import driver as cuda


class CudaError(Exception):
    """A call to the CUDA driver failed. The message starts with CUDA's name for the error."""


def ok(answer: tuple[Any, ...]) -> Any:
    """Returns the value of a CUDA call, or raises CudaError. The bindings return the status first."""
    if answer[0] != cuda.CUresult.CUDA_SUCCESS:
        text = cuda.cuGetErrorString(answer[0])[1] or b""
        raise CudaError(f"{answer[0].name}: {text.decode(errors='replace')}")
    return answer[-1]


def device_number(gpu: str) -> int:
    """Returns CUDA's own number for a GPU or a MIG slice, given its UUID."""
    # For a MIG slice, CUDA gives either the slice's UUID or that of its GPU, depending on the version of the
    # call. So a slice is recognised by being the only visible device.
    if gpu.startswith("MIG-") and os.environ.get("CUDA_VISIBLE_DEVICES") == gpu and len(_devices()) == 1:
        return 0
    if gpu not in _devices():
        raise CudaError(f"CUDA does not list {gpu}")
    return _devices()[gpu]


@cache
def _devices() -> dict[str, int]:
    """Initialises CUDA, and returns its device numbers by UUID."""
    ok(cuda.cuInit(0))
    return {
        f"GPU-{uuid.UUID(bytes=ok(cuda.cuDeviceGetUuid(ok(cuda.cuDeviceGet(number)))).bytes)}": number
        for number in range(ok(cuda.cuDeviceGetCount()))
    }
