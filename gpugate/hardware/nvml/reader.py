"""Takes snapshots of the GPUs through NVML.

Any call to NVML can block for ever, so use this module only in a child process that can be killed.
"""

import ctypes
import warnings
from collections.abc import Callable
from typing import Any

import pynvml

from gpugate.hardware.nvml import details
from gpugate.hardware.nvml.calls import ask, fields
from gpugate.hardware.nvml.readings import DRIVER_ABSENT, Gpu, Snapshot, Status

_SLOWDOWN_MARGIN, _RECOVERY_ACTION = 194, 230  # NVML's field ids
_MAX_EVENTS = 256

# The newer replacements of these calls are missing from drivers that are still in use.
warnings.filterwarnings("ignore", category=DeprecationWarning, module=r"pynvml|gpugate\.hardware\.nvml")


def read_snapshot() -> Snapshot:
    """Returns a full snapshot of this process's GPUs.

    A failure of NVML is in the result, and is not raised.
    """
    reader = Reader()
    try:
        return reader.read(detailed=True, topology=True)
    finally:
        reader.close()


class Reader:
    """Keeps NVML open between snapshots.

    It remembers each GPU's identity, which can no longer be read once the GPU is lost.
    """

    def __init__(self, library: str | None = None, *, listen: bool = False) -> None:
        """`library` is NVML's path, if the loader would not find it.

        With `listen`, snapshots list Xid events.
        """
        self._library, self._listen = library, listen
        self._open = False
        self._identities: dict[int, dict[str, Any]] = {}
        self._events: Any = None
        self._listening: dict[int | None, int] = {}  # the GPU's index, by the address of its handle

    def read(self, *, detailed: bool, topology: bool = False) -> Snapshot:
        """Returns a snapshot. `topology` adds the far end of each NVLink, and the compute processes."""
        try:
            self._start()
            gpus = [self._gpu(index, detailed, topology) for index in range(pynvml.nvmlDeviceGetCount())]
            absent = next((gpu.error for gpu in gpus if gpu.error in DRIVER_ABSENT), 0)
            if absent:
                return Snapshot(error=absent)
            return Snapshot(gpus, pynvml.nvmlSystemGetDriverVersion(), detailed=detailed, xids=self._xids())
        except pynvml.NVMLError as error:
            return Snapshot(error=error.value)

    def close(self) -> None:
        if self._open:
            _ignoring_errors(pynvml.nvmlShutdown)
        self._open = False

    def _start(self) -> None:
        if self._open:
            return
        if self._library:
            # Load the library by its path first. pynvml then asks for it by its soname, and gets the loaded
            # copy. The library's folder stays off the search path, because the host's libc is there too.
            try:
                ctypes.CDLL(self._library)
            except OSError as error:
                raise pynvml.NVMLError(Status.LIBRARY_NOT_FOUND.value) from error
        pynvml.nvmlInit()
        self._open = True
        if self._listen:
            self._events = _ignoring_errors(pynvml.nvmlEventSetCreate)

    def _gpu(self, index: int, detailed: bool, topology: bool) -> Gpu:
        gpu = Gpu(index, **self._identities.get(index, {}))
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            if index not in self._identities:
                self._identities[index] = _identity(handle)
                gpu = Gpu(index, **self._identities[index])
                self._register(index, handle)
            _read_vitals(handle, gpu)
            if detailed:
                details.read_details(handle, gpu)
            if topology:
                details.read_topology(handle, gpu)
        except pynvml.NVMLError as error:
            gpu.error = error.value
        return gpu

    def _register(self, index: int, handle: Any) -> None:
        """Subscribes to a GPU's Xid events, if it supports them."""
        wanted = pynvml.nvmlEventTypeXidCriticalError
        if self._events and (ask(pynvml.nvmlDeviceGetSupportedEventTypes, handle) or 0) & wanted:
            try:
                pynvml.nvmlDeviceRegisterEvents(handle, wanted, self._events)
            except pynvml.NVMLError:
                return
            self._listening[_handle_address(handle)] = index

    def _xids(self) -> list[tuple[int, int]] | None:
        """Returns the (GPU index, Xid) pairs since the last call, or None if no GPU offers events."""
        if not self._listening:
            return None
        xids = set()
        for _ in range(_MAX_EVENTS):
            if (event := _ignoring_errors(pynvml.nvmlEventSetWait, self._events, 0)) is None:
                break
            if (index := self._listening.get(_handle_address(event.device))) is not None:
                xids.add((index, event.eventData))
        return sorted(xids)


def _identity(handle: Any) -> dict[str, Any]:
    pci = ask(pynvml.nvmlDeviceGetPciInfo, handle)
    return {
        "uuid": pynvml.nvmlDeviceGetUUID(handle),
        "name": ask(pynvml.nvmlDeviceGetName, handle) or "",
        "serial": ask(pynvml.nvmlDeviceGetSerial, handle) or "",
        "pci": details.pci_address(pci) if pci else "",
        "slowdown_temperature": ask(
            pynvml.nvmlDeviceGetTemperatureThreshold, handle, pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN
        ),
    }


def _read_vitals(handle: Any, gpu: Gpu) -> None:
    gpu.temperature = ask(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU, vital=True)
    gpu.power_milliwatts = ask(pynvml.nvmlDeviceGetPowerUsage, handle)
    gpu.margin = ask(pynvml.nvmlDeviceGetMarginTemperature, handle)
    gpu.clock_reasons = ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons, handle)
    if gpu.clock_reasons is None:
        gpu.clock_reasons = ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle)
    gpu.slowdown_margin, gpu.recovery_action = fields(handle, [_SLOWDOWN_MARGIN, _RECOVERY_ACTION])


def _handle_address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def _ignoring_errors(call: Callable[..., Any], *arguments: object) -> Any:
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None
