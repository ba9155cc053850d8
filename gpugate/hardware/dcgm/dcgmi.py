"""Runs `dcgmi`, and finds this node's hostengine, which is the DCGM daemon that `dcgmi` talks to."""

import os
import re
import socket
import subprocess
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO
from urllib.parse import urlsplit

from gpugate.api.findings import Part
from gpugate.config.dcgm import DcgmSettings
from gpugate.hardware import raw
from gpugate.util.errors import GpugateError
from gpugate.util.processes import stop_process, wait_for_exit
from gpugate.util.text import printable

STOP_SECONDS = 5.0  # how long dcgmi gets after SIGTERM to stop its diagnostic in the hostengine
_DEFAULT_PORT = 5555
_MAX_OUTPUT_BYTES = 4 << 20
_DISCOVERY_TIMEOUT = 15  # seconds
_VERSION_MISMATCH = 244  # an exit status of dcgmi
_DISCOVERY_ROW = re.compile(r"^\| *(\d*) *\| *(?:(PCI Bus ID|Device UUID): *(\S+))?", re.MULTILINE)


class DcgmUnavailable(GpugateError):
    """DCGM could not be queried, which says nothing about the GPUs."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Answer:
    """The exit status of `dcgmi`, and its standard output followed by its standard error."""

    status: int
    text: str


@dataclass(frozen=True)
class Hostengine:
    """A hostengine that has answered, and its GPUs."""

    address: str
    gpus: Mapping[int, Part]  # by DCGM's id, which is not the index that a container sees


def dcgmi(arguments: Sequence[str], *, timeout: float, stop: float = STOP_SECONDS) -> Answer:
    """Runs `dcgmi`. Raises DcgmUnavailable if it cannot start, times out or does not match the hostengine.

    Whatever ends the wait, dcgmi gets SIGTERM and `stop` seconds before SIGKILL. SIGKILL alone would leave
    the hostengine busy.
    """
    with _memory_file() as output, _memory_file() as errors:
        try:
            process = subprocess.Popen(
                ["dcgmi", *arguments], stdin=subprocess.DEVNULL, stdout=output, stderr=errors
            )
        except OSError as error:
            raise DcgmUnavailable("DcgmiMissing", f"cannot run dcgmi: {error.strerror}") from error
        try:
            if (status := wait_for_exit(process, timeout)) is None:
                raise DcgmUnavailable("TimedOut", f"`dcgmi {arguments[0]}` did not finish in time")
        finally:
            stop_process(process, grace=stop, timeout=0.1)
        texts = [
            os.pread(file.fileno(), _MAX_OUTPUT_BYTES, 0).decode(errors="replace")
            for file in (output, errors)
        ]
    raw.keep(f"dcgmi-{arguments[0].lstrip('-')}.txt", "".join(texts))
    # On a version mismatch, `dcgmi health` exits with its general error status, and only its text tells.
    if status == _VERSION_MISMATCH or (status and "API version mismatch" in "".join(texts)):
        raise DcgmUnavailable(
            "DcgmVersionMismatch",
            "dcgmi is newer than the hostengine: build the image with the engine's DCGM",
        )
    return Answer(status, "\n".join(texts))


def _memory_file() -> IO[bytes]:
    """Returns a file in memory.

    It needs no writable folder, and never blocks its writer as a full pipe would.
    """
    return os.fdopen(os.memfd_create("dcgmi"), "r+b")


def client_version(*, timeout: float) -> tuple[int, ...]:
    """Returns dcgmi's version.

    A version that cannot be read counts as the oldest, because dcgmi fails on a flag that it does not know.
    """
    found = re.search(
        r"version\W+(\d+)\.(\d+)\.(\d+)", dcgmi(["--version"], timeout=timeout, stop=0).text, re.I
    )
    return tuple(map(int, found.groups())) if found else (0,)


def find_hostengine(
    settings: DcgmSettings, *, node_ip: str, uuids: Collection[str] = (), timeout: float
) -> Hostengine:
    """Returns the first configured hostengine that answers and lists all `uuids`, or raises DcgmUnavailable.

    A hostengine that lacks one of those GPUs belongs to another node.
    """
    deadline = time.monotonic() + timeout
    code, reasons = "DcgmUnreachable", []
    for address in _addresses(settings, node_ip):
        if problem := _connection_error(address, min(settings.connect_timeout, deadline - time.monotonic())):
            reasons.append(f"{address}: {problem}")
            continue
        try:
            query_timeout = min(_DISCOVERY_TIMEOUT, deadline - time.monotonic())
            answer = dcgmi(["discovery", "-l", "--host", address], timeout=query_timeout, stop=0)
        except DcgmUnavailable as error:
            code = error.code
            reasons.append(f"{address}: {error}")
            continue
        gpus = read_discovery(answer.text)
        missing = sorted(set(uuids) - {gpu.uuid for gpu in gpus.values()})
        if answer.status == 0 and gpus and not missing:
            return Hostengine(address, gpus)
        if answer.status:
            reasons.append(f"{address}: {printable(answer.text.strip(), 150)}")
        else:
            code = "DcgmGpuUnknown"
            reasons.append(f"{address}: does not list {missing[0] if missing else 'any GPU'}")
    raise DcgmUnavailable(code, f"no usable DCGM hostengine ({'; '.join(reasons) or 'no address is set'})")


def read_discovery(text: str) -> dict[int, Part]:
    """Parses `dcgmi discovery -l` into GPUs by DCGM's id.

    Rows for switches, adapters and CPUs are skipped.
    """
    gpus, number, pci = {}, 0, None
    for first_cell, key, value in _DISCOVERY_ROW.findall(text):
        if first_cell:
            number, pci = int(first_cell), None
        if key == "PCI Bus ID":
            pci = value[-len("0000:00:00.0") :].lower()
        elif key and value.startswith("GPU-"):
            gpus[number] = Part(uuid=value, pci=pci)
    return gpus


def _addresses(settings: DcgmSettings, node_ip: str) -> Iterator[str]:
    """Yields the configured addresses that can be tried from here, with the node's IP address filled in."""
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    for address in settings.addresses:
        if "{engineIP}" in address or ("{nodeIP}" in address and not node_ip):
            continue  # the placeholder has no value
        if ".svc" in address and not in_pod:
            continue  # the name of a Service means nothing outside a pod, so it is not even looked up
        yield address.replace("{nodeIP}", f"[{node_ip}]" if ":" in node_ip else node_ip)


def _connection_error(address: str, timeout: float) -> str:
    """Returns why an address does not accept a connection within the time, or "" if it does.

    dcgmi itself would wait 5 s. A DNS lookup can take much longer and has no time-out, so this connects in a
    thread.
    """
    if address.startswith("unix://"):
        return ""
    outcome = ["no answer"]

    def connect() -> None:
        try:
            target = urlsplit(f"//{address}")
            socket.create_connection((target.hostname, target.port or _DEFAULT_PORT), timeout).close()
            outcome[0] = ""
        except (OSError, ValueError) as error:
            outcome[0] = getattr(error, "strerror", None) or str(error)

    attempt = threading.Thread(target=connect, daemon=True)
    attempt.start()
    attempt.join(timeout)
    return outcome[0]
