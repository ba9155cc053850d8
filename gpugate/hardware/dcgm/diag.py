"""Runs `dcgmi diag` for the `dcgm-diag` check. It always names the GPUs to test."""

import random
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from gpugate.api.findings import Part
from gpugate.hardware.dcgm.dcgmi import STOP_SECONDS, Answer, DcgmUnavailable, client_version, dcgmi
from gpugate.hardware.dcgm.output import Diagnosis, read_diagnosis

# Exit statuses of dcgmi.
_BUSY = (217, 222)  # another diagnostic is running: 217 up to DCGM 4.2, and 222 in later versions
_FOUND_ERRORS = (205, 226)
_RETRY_SECONDS = (0.2, 1.0)  # the range of the random pause before a retry


def diag_arguments(
    address: str, gpus: Mapping[int, Part], *, level: int, version: tuple[int, ...], seconds: float
) -> list[str]:
    """Returns the arguments of `dcgmi diag`, with only the flags that this version of dcgmi knows."""
    if not gpus:
        raise ValueError("with no list, dcgmi would test every GPU of the node")
    chosen = [str(part.uuid if version >= (4,) else number) for number, part in gpus.items()]
    arguments = ["diag", "--host", address, "-r", str(level), "-i", ",".join(chosen), "-j"]
    if version >= (3, 3, 8):
        arguments += ["-t", str(max(1, int(seconds)))]
    if version >= (4, 4, 2):
        arguments.append("--enable-heartbeat")  # frees the engine even if this container is killed
    return arguments


def run_diag(
    address: str, gpus: Mapping[int, Part], *, level: int, timeout: float, on_busy: Callable[[], None]
) -> Diagnosis:
    """Runs the diagnostic, and returns what it printed. Calls `on_busy` once if it has to wait.

    A hostengine runs one diagnostic at a time and keeps no queue, so this retries after random pauses.
    """
    stop = min(STOP_SECONDS, timeout / 4)
    deadline = time.monotonic() + timeout - stop
    version = client_version(timeout=timeout - stop)
    waiting = False
    while True:
        left = deadline - time.monotonic()
        arguments = diag_arguments(address, gpus, level=level, version=version, seconds=left)
        answer = dcgmi(arguments, timeout=left, stop=stop)
        if answer.status not in _BUSY:
            break
        if not waiting:
            waiting = True
            on_busy()
        pause = random.uniform(*_RETRY_SECONDS)
        if time.monotonic() + pause + _RETRY_SECONDS[1] > deadline:
            raise DcgmUnavailable("DcgmBusy", "DCGM was busy with other diagnostics until the deadline")
        time.sleep(pause)
    return _diagnosis_of(answer)


def _diagnosis_of(answer: Answer) -> Diagnosis:
    """Parses the output, and marks it as incomplete if dcgmi failed for a reason that it does not show."""
    diagnosis = read_diagnosis(answer.text)
    shows_errors = any(result.problems or result.status in ("fail", "warn") for result in diagnosis.results)
    if not answer.status or (answer.status in _FOUND_ERRORS and shows_errors) or diagnosis.not_run:
        return diagnosis
    return replace(diagnosis, not_run=f"dcgmi ended with status {answer.status}")
