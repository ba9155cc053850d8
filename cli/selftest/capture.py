"""Saves the raw readings for `gpugate selftest --save`. It masks what identifies the machine or users."""

import json
import re
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cli.selftest.nvml_calls import record_calls
from cli.selftest.steps import Selftest
from gpugate.api.record import Json
from gpugate.hardware.privacy import REMOVED, driver_records, without_processes
from gpugate.hardware.rdma.reader import SWITCH_MANAGEMENT, read_ports
from gpugate.util.errors import InputError
from monitor.agent.host import Host
from preflight.worker import Worker, WorkerFailed

_ADAPTER_FILES = ("hca_type", "board_id", "fw_ver", "device/numa_node", "device/net/*/flags")
_PORT_FILES = ("state", "phys_state", "rate", "link_layer", "counters/link_downed")

_LABELLED_SERIAL = re.compile(r"(serial[ _]?num(?:ber)?\"? *: *\"?)(\w+)", re.IGNORECASE)
_UUID = re.compile(r"\b(GPU|MIG)-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
# An IPv4 or IPv6 address.
_ADDRESS = re.compile(r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?![\w.])|\b(?:[0-9a-f]{0,4}:){4,7}[0-9a-f]{1,4}\b")


def prepare(folder: Path) -> None:
    """Creates the folder, which must be empty. Call it first, so that a bad folder wastes no run."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise InputError(f"{folder} is not empty: name a new folder")
    except OSError as error:
        raise InputError(f"cannot save to {folder}: {error.strerror}") from error


def save(folder: Path, selftest: Selftest, report: Json) -> None:
    """Writes the readings and the report into the folder, with everything that identifies anyone masked."""
    host = selftest.host
    folders = _private_folders(selftest.libraries.considered)

    def scrubbed(text: str) -> str:
        return folders.sub(REMOVED, without_processes(text))

    files = {name: scrubbed(text) for name, text in selftest.raw.items()}
    with suppress(WorkerFailed), Worker() as worker:  # the report already says that NVML hung
        library = selftest.libraries.nvml and str(selftest.libraries.nvml)
        calls = worker.call(record_calls, library, timeout=selftest.settings.agent.nvml.deadline)
        files["nvml.jsonl"] = "".join(json.dumps(call) + "\n" for call in calls)
    files["pci.json"] = json.dumps(list(map(asdict, host.bus_gpus())), indent=1) + "\n"
    with suppress(OSError):  # the report already says that the log cannot be read
        files["kernel-log.txt"] = "".join(f"{record}\n" for record in driver_records(host.kernel_log))
    files |= _infiniband_files(host)
    files["selftest.json"] = json.dumps(_map_texts(report, scrubbed), indent=1) + "\n"
    serials = [gpu.serial for gpu in selftest.facts.gpus] if selftest.facts else []
    try:
        for name, text in masked(files, serials, socket.gethostname()).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
    except OSError as error:
        raise InputError(f"cannot save to {folder}: {error.strerror}") from error


def masked(files: Mapping[str, str], serials: list[str], hostname: str) -> dict[str, str]:
    """Replaces serial numbers, UUIDs and IP addresses in all files, and the host's name in NCCL's log lines.

    A GPU gets the same mask in every file, so that the files still fit together.
    """
    everything = "\n".join(files.values())
    found = [*serials, *(match[2] for match in _LABELLED_SERIAL.finditer(everything))]
    # Skip short serial numbers. Some GPUs report 0 or N/A, which would match unrelated text.
    real_serials = dict.fromkeys(serial for serial in found if len(serial) > 5)
    masks = {serial: f"{number:013}" for number, serial in enumerate(real_serials, 1)}
    for number, uuid in enumerate(dict.fromkeys(match[0] for match in _UUID.finditer(everything)), 1):
        masks[uuid] = f"{uuid[:4]}{number:08}-0000-4000-8000-{number:012}"
    known = _any_of(masks)
    # NCCL starts each line with the host's name, up to its first dot.
    host = re.compile(rf"\b{re.escape(hostname.partition('.')[0])}(?=:\d+:\d+ )")
    return {
        name: _ADDRESS.sub("192.0.2.1", host.sub("node", known.sub(lambda match: masks[match[0]], text)))
        for name, text in files.items()
    }


def _private_folders(libraries: Sequence[Path]) -> re.Pattern[str]:
    """Returns a pattern for the folders of these libraries, which can name a user or a project.

    Libraries under /usr are left out.
    """
    own = (library for library in libraries if not library.is_relative_to("/usr"))
    # Keep the last two parents visible. They are / and a folder such as /home.
    folders = {str(folder) for library in own for folder in library.parents[:-2]}
    return _any_of(sorted(folders, key=len, reverse=True))


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Returns a pattern that matches any of the texts, and nothing if there are none."""
    return re.compile("|".join(map(re.escape, texts)) or "(?!)")


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Copies a JSON value, with each text in it changed."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    if isinstance(value, dict):
        return {key: _map_texts(item, change) for key, item in value.items()}
    return value


def _infiniband_files(host: Host) -> dict[str, str]:
    """Returns the sysfs files that the RDMA reader needs, by the names under which they are saved."""
    files = {}
    for port in read_ports(host.infiniband):
        adapter = host.infiniband / port.adapter.name
        for pattern in (*_ADAPTER_FILES, *(f"ports/{port.number}/{name}" for name in _PORT_FILES)):
            for path in adapter.glob(pattern):
                with suppress(OSError):
                    name = f"infiniband/{path.relative_to(host.infiniband)}"
                    files[name] = path.read_text(errors="replace")
        if port.adapter.manages_switches:  # save only the marker, as the real file holds serial numbers
            files[f"infiniband/{adapter.name}/device/vpd"] = SWITCH_MANAGEMENT.decode()
    return files
