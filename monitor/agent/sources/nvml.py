"""Reads the GPUs through NVML, which runs in a child process (`nvml_worker.py`).

A call to NVML can hang for ever, and an open NVML blocks a GPU reset or a driver upgrade. The agent solves
both by killing the child.
"""

import subprocess
import sys
import time
from multiprocessing.connection import Pipe
from pathlib import Path

from gpugate.api.findings import Finding
from gpugate.api.names import RELEASE_DRIVER_FILE
from gpugate.config.agent import AgentSettings
from gpugate.hardware.nvml.judges import judge_library
from gpugate.hardware.nvml.readings import Snapshot, Status
from gpugate.util.processes import poll_pipes, stop_process
from monitor.agent.host import BusGpu, Host, link_device_nodes
from monitor.agent.readings import DRIVER_RELEASED, NVML, NVML_HUNG, GpuReading
from monitor.agent.sources.base import Source
from monitor.agent.watches.base import unavailable

_MAX_BACKOFF = 300  # the longest time between restarts of the child while GPUs are missing, in seconds
_POLL_INTERVAL = 0.25  # seconds between checks for a request to release the driver, while waiting for NVML


class _Worker:
    """One child process that has loaded NVML."""

    def __init__(self, library: Path) -> None:
        self.library, self._file_identity = library, _file_identity(library)
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "monitor.agent.sources.nvml_worker", str(theirs.fileno()), library],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                cwd=Path(__file__).parents[3],
            )
        self.started = time.monotonic()

    def outdated(self) -> bool:
        """Says whether the library's file has been replaced since the child loaded it."""
        return _file_identity(self.library) != self._file_identity

    def end(self) -> bool:
        """Kills the child, and says whether it has ended. A child that is stuck in the driver survives."""
        self.connection.close()
        return stop_process(self.process)


class NvmlSource(Source):
    name = NVML

    def __init__(self, settings: AgentSettings, host: Host) -> None:
        super().__init__(
            interval=settings.nvml.interval, deadline=settings.nvml.deadline + settings.read_deadline
        )
        self._settings, self._host = settings.nvml, host
        self._worker: _Worker | None = None
        self._stuck: _Worker | None = None  # a child that was killed, and has not ended yet
        self._stuck_since = 0.0
        self._failed, self._retry_at = GpuReading(), 0.0  # `read` returns `_failed` until `_retry_at`
        self._detail_at = 0.0  # when the next detailed snapshot is due
        self._restart_after = self._settings.retry  # a child that lacks GPUs restarts at this age
        self._bus: list[BusGpu] = []
        self._requested_release = ""  # the reason that `release` was given; empty if NVML may be open

    def release(self, reason: str) -> None:
        """Closes NVML, and keeps it closed until this is called with an empty reason."""
        if reason != self._requested_release:
            self._requested_release = reason
            self.wake.set()

    def read(self) -> GpuReading:
        if self._worker and (self._release_reason() or self._is_outdated(self._worker)):
            self.close()
        if self._stuck and not self._stuck.end():
            # Closing the GPUs can take many seconds on a healthy node that has no persistence daemon.
            hung = time.monotonic() - self._stuck_since > self._settings.deadline
            message = "the process that read NVML was killed, but is still blocked in the driver"
            return GpuReading(failure=unavailable(NVML_HUNG if hung else "NvmlClosing", message))
        self._stuck = None
        if reason := self._release_reason():
            self._retry_at, self._restart_after = 0, self._settings.retry
            message = f"the agent has released the driver: {reason}"
            return GpuReading(failure=unavailable(DRIVER_RELEASED, message))
        if self._worker is None:
            if time.monotonic() < self._retry_at:
                return self._failed
            self._worker = self._start()
        if self._worker is None:
            return self._fail(GpuReading(Snapshot(error=Status.LIBRARY_NOT_FOUND)))
        return self._read_from(self._worker)

    def _read_from(self, worker: _Worker) -> GpuReading:
        answer = self._request_snapshot(worker)
        if answer is None:
            return self.read()  # the worker is closed now, so this returns the finding "driver released"
        if isinstance(answer, Finding):
            return self._fail(GpuReading(failure=answer))
        if judge_library(answer):
            versions = self._host.driver_versions(self._settings.driver_roots)
            return self._fail(GpuReading(answer, self._bus, versions=versions))
        self._restart_if_gpus_are_missing(answer, worker)
        return GpuReading(answer, self._bus)

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker and not worker.end():
            self._stuck, self._stuck_since = worker, time.monotonic()

    def _is_outdated(self, worker: _Worker) -> bool:
        """Says whether a new pod would get another library than the one that the worker has loaded.

        An upgrade can leave the old file in place, where it goes on working with the old kernel module.
        """
        if worker.outdated():
            return True
        if time.monotonic() < self._detail_at:
            return False
        found = self._host.find_driver(self._settings.driver_roots)
        return found is None or found[1] != worker.library

    def _release_reason(self) -> str:
        requested = self._host.release_request.exists()
        return self._requested_release or (f"{RELEASE_DRIVER_FILE} exists" if requested else "")

    def _start(self) -> _Worker | None:
        """Starts a child with the installed NVML. Returns None if no driver is installed."""
        if not (found := self._host.find_driver(self._settings.driver_roots)):
            return None
        driver_root, library = found
        if self._host.root != Path("/"):
            link_device_nodes([driver_root / "dev", self._host.root / "dev"])
        self._detail_at = 0
        return _Worker(library)

    def _request_snapshot(self, worker: _Worker) -> Snapshot | Finding | None:
        """Returns the child's snapshot, or a finding that says why it gave none.

        Returns None, and ends the child, if the agent is asked to release the driver during the wait.
        """
        asked = time.monotonic()
        if detailed := asked >= self._detail_at:
            self._detail_at = asked + self._settings.detail_interval
            self._bus = self._host.bus_gpus()
        pipe, deadline = worker.connection, self._settings.deadline
        try:
            pipe.send(detailed)
            for ready in poll_pipes([pipe], timeout=deadline, interval=_POLL_INTERVAL):
                if ready:
                    break
                if self._release_reason():
                    self.close()
                    return None
            if not pipe.poll():
                return unavailable(NVML_HUNG, f"NVML did not answer within {deadline:g} s")
            snapshot: Snapshot = pipe.recv()
        except (EOFError, OSError):
            return unavailable("NvmlCrashed", "the process that reads NVML ended unexpectedly")
        return snapshot

    def _fail(self, reading: GpuReading) -> GpuReading:
        """Ends the child, and has `read` return `reading` until it is time to start a new child."""
        self.close()
        self._failed, self._retry_at = reading, time.monotonic() + self._settings.retry
        return reading

    def _restart_if_gpus_are_missing(self, snapshot: Snapshot, worker: _Worker) -> None:
        """Restarts the child, with back-off, while NVML shows fewer GPUs than the PCI bus.

        NVML counts the GPUs only when it starts, which may have been before the driver had them all.
        """
        if len(snapshot.gpus) >= sum(not gpu.passed_through for gpu in self._bus):
            self._restart_after = self._settings.retry
        elif time.monotonic() - worker.started > self._restart_after:
            self._restart_after = min(2 * self._restart_after, _MAX_BACKOFF)
            self.close()


def _file_identity(library: Path) -> tuple[int, int] | None:
    try:
        status = library.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns
