"""Saves the logs that a repair would destroy. They go on the node's own disk, for `gpugate report`."""

import io
import os
import resource
import shutil
import signal
import subprocess
import tarfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from gpugate.hardware.privacy import driver_records
from monitor.repair.recipe import place_for

FOLDER = "var/lib/gpugate/evidence"
# How many captures are kept, for how many days, and the largest size of a file that a program may write.
KEPT, KEPT_DAYS, MAX_MIB = 5, 90, 32
KERNEL_LOG, QUERY, BUG_REPORT = "kernel.log", "nvidia-smi.txt", "nvidia-bug-report.log"
_QUERY_SECONDS = 20.0


def capture(host_root: Path, step: str, driver_roots: Sequence[str], timeout: float) -> str:
    """Saves the kernel log, `nvidia-smi -q` and NVIDIA's bug report, and returns a sentence for the log.

    `step` becomes part of the folder's name. Whatever goes wrong, the function returns within `timeout`
    seconds, and keeps what it has saved.
    """
    deadline = time.monotonic() + timeout
    folder = host_root / FOLDER / f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{step}"
    try:
        _prune(folder.parent)
        folder.mkdir(mode=0o700, parents=True)
        (folder / KERNEL_LOG).write_text("".join(_kernel_log(host_root)))
        with (folder / QUERY).open("wb") as output:
            _run(
                ["nvidia-smi", "-q"],
                host_root,
                driver_roots,
                folder,
                output,
                min(_QUERY_SECONDS, timeout / 2),
            )
        # Without its safe mode the script can hang the whole machine, and the repair with it.
        report = ["nvidia-bug-report.sh", "--safe-mode"]
        _run(report, host_root, driver_roots, folder, subprocess.DEVNULL, deadline - time.monotonic())
        for path in folder.iterdir():
            with path.open("rb") as file:
                os.fsync(file.fileno())
    except OSError as error:
        return f"The evidence is incomplete: {error}"
    return f"The evidence is in /{folder.relative_to(host_root)}."


def _prune(folder: Path) -> None:
    """Deletes old captures, so that there is room for a new one."""
    captures = sorted(folder.glob("*"), reverse=True)
    for at, old in enumerate(captures):
        if at >= KEPT - 1 or time.time() > old.stat().st_mtime + KEPT_DAYS * 86400:
            shutil.rmtree(old, ignore_errors=True)


def _kernel_log(host_root: Path) -> Iterator[str]:
    with suppress(OSError):
        for record in driver_records(host_root / "dev/kmsg"):
            yield f"[{record.uptime:12.6f}] {record.text}\n"


def _run(
    command: list[str],
    host_root: Path,
    roots: Sequence[str],
    folder: Path,
    output: IO[bytes] | int,
    seconds: float,
) -> None:
    """Runs one of the node's programs in a chroot, with limits on its time and on the size of its files."""
    place = place_for(command[0], host_root, roots)

    def confine() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_MIB << 20, MAX_MIB << 20))
        os.chroot(place.root)  # the working folder stays outside, so the script writes its file there

    with suppress(OSError, subprocess.SubprocessError):  # for example, the node has no such program
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=place.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            preexec_fn=confine,
            start_new_session=True,
        )
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        # Kill the program without waiting for it, because a process that is stuck in the driver never ends.
        os.killpg(process.pid, signal.SIGKILL)


def write_archive(host_root: Path, driver_roots: Sequence[str], scratch: Path, output: IO[bytes]) -> None:
    """Writes a tar.gz of the saved captures to `output`.

    The archive's folder `now/` has the current kernel log and `nvidia-smi -q`, which can be read without
    disturbing a job.
    """
    with tarfile.open(fileobj=output, mode="w|gz") as archive, (scratch / QUERY).open("w+b") as query:
        _run(["nvidia-smi", "-q"], host_root, driver_roots, scratch, query, _QUERY_SECONDS)
        archive.add(scratch / QUERY, f"now/{QUERY}")
        add_file(archive, f"now/{KERNEL_LOG}", "".join(_kernel_log(host_root)).encode())
        for path in sorted((host_root / FOLDER).glob("*/*")):
            archive.add(path, f"{path.parent.name}/{path.name}", recursive=False)


def add_file(archive: tarfile.TarFile, name: str, data: bytes) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mtime = len(data), int(time.time())
    archive.addfile(entry, io.BytesIO(data))
