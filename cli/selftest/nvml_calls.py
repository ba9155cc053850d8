"""Records each call that the NVML reader makes, with the driver's answer, so that a test can replay it."""

import ctypes
from collections.abc import Callable
from typing import Any

import pynvml

from gpugate.api.record import Json
from gpugate.hardware.nvml.calls import raw_field
from gpugate.hardware.nvml.reader import Reader

# The timestamp and the latency differ at each reading. The last two fields identify the rack.
_LEFT_OUT_FIELDS = ("timestamp", "latencyUsec", "usedGpuCcProtectedMemory", "chassisSerialNumber", "ibGuid")


def record_calls(library: str | None) -> list[Json]:
    """Reads the GPUs once, and returns every call into NVML with its answer.

    This permanently replaces the functions of `pynvml`, so call it in a process of its own.
    """
    calls: list[Json] = []
    handles: dict[int | None, int] = {}
    depth = 0

    def convert(value: Any) -> Any:
        """Converts a value to JSON, with a number in place of a GPU's handle."""
        if isinstance(value, pynvml.c_nvmlDevice_t):
            return {"gpu": handles.setdefault(ctypes.cast(value, ctypes.c_void_p).value, len(handles))}
        return _to_json(value)

    def recorded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            nonlocal depth
            if depth:  # pynvml's functions call each other; record only the outermost call
                return function(*arguments)
            entry = {"call": name, "arguments": list(map(convert, arguments))}
            calls.append(entry)
            depth += 1
            try:
                answer = function(*arguments)
            except pynvml.NVMLError as error:
                entry["error"] = error.value
                raise
            finally:
                depth -= 1
            entry["answer"] = convert(answer)
            # `_obj` is the structure behind an argument that was passed by reference for NVML to fill in.
            if filled := [_to_json(argument._obj) for argument in arguments if hasattr(argument, "_obj")]:
                entry["filled"] = filled[0]
            return answer

        return call

    for name, function in list(vars(pynvml).items()):
        if name.startswith(("nvmlDevice", "nvmlSystem", "nvmlEventSet", "nvmlInit")) and callable(function):
            setattr(pynvml, name, recorded(name, function))
    Reader(library, listen=True).read(detailed=True, topology=True)
    return calls


def _fields_to_json(fields: dict[str, Any]) -> Json:
    """Converts a structure's fields to JSON, without what identifies a process, a rack or a cluster."""
    kept = {name: _to_json(value) for name, value in fields.items() if name not in _LEFT_OUT_FIELDS}
    if "pid" in kept:
        kept["pid"] = 0
    # The UUID identifies the cluster, so mask it. An all-zero UUID has a meaning, so that one is kept.
    if any(kept.get("clusterUuid", ())):
        kept["clusterUuid"] = [1] * len(kept["clusterUuid"])
    return kept


def _to_json(value: Any) -> Any:
    """Converts an argument or an answer of NVML to JSON."""
    if hasattr(value, "_obj"):  # a structure that is passed by reference, to be filled in
        return type(value._obj).__name__
    if isinstance(value, pynvml.c_nvmlValue_t):
        return {"ullVal": value.ullVal}
    if isinstance(value, ctypes.Structure):
        names = (field[0] for field in value._fields_)
        return _fields_to_json({name: raw_field(value, name) for name in names})
    if isinstance(value, pynvml.nvmlFriendlyObject):
        return _fields_to_json(vars(value))
    if isinstance(value, list | tuple | ctypes.Array):
        return [_to_json(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int | float | None) else "handle"
