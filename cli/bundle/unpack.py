"""Unpacks the bundle into a temporary folder, runs a command from there, and removes the folder again.

The bundle is the zip file `gpugate-selftest`. It must be unpacked because Python cannot load compiled modules
from a zip file. This module runs from inside the zip, so it uses only the standard library.

Unlike pex and shiv, the bundle keeps no cache. A cache would need a home folder, and would leave code on the
machine for root to run later.
"""

import os
import signal
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from cli.selftest.trust import part_open_to_others

_CANDIDATE_FOLDERS = ("/tmp", "/var/tmp", "/run", ".")
_START_SCRIPT = (
    "import sys; sys.path.insert(0, sys.argv.pop(1)); from cli.bundle.commands import main; main()"
)
_IMPORT_VARIABLES = ("PYTHONPATH", "PYTHONSAFEPATH")
_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


def run(bundle: str, arguments: Sequence[str]) -> int:
    """Unpacks the bundle in the first usable folder, runs the command, and returns its exit status."""
    for number in _SIGNALS:  # a signal raises SystemExit, so that the folder is still removed
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    problems = []
    for parent in filter(None, (os.environ.get("TMPDIR"), *_CANDIDATE_FOLDERS)):
        try:
            folder = _unpack(bundle, Path(parent))
        except OSError as error:
            problems.append(f"  {parent}: {error.strerror or error}")
            continue
        with folder:
            return _run_from(Path(folder.name, "packages"), arguments)
    print("Error: the bundle found no folder to unpack itself in. Name one in TMPDIR.", file=sys.stderr)
    print(*problems, sep="\n", file=sys.stderr)
    return 1


def _unpack(bundle: str, parent: Path) -> tempfile.TemporaryDirectory[str]:
    """Unpacks the bundle into a new folder in `parent`. Raises OSError if `parent` is unsafe or unusable.

    Only this user can enter the new folder. Its subfolder `packages` is readable by everyone, because a
    confined check runs as another user and is shown only that subfolder.
    """
    if part := part_open_to_others(parent):
        raise OSError(f"another user can change {part}")
    if os.statvfs(parent).f_flag & os.ST_NOEXEC:
        raise OSError("it is mounted with noexec")
    folder = tempfile.TemporaryDirectory(prefix="gpugate-", dir=parent.resolve(), ignore_cleanup_errors=True)
    umask = os.umask(0o022)
    try:
        with zipfile.ZipFile(bundle) as archive:
            archive.extractall(Path(folder.name, "packages"))
    except BaseException:
        folder.cleanup()
        raise
    finally:
        os.umask(umask)
    return folder


def _run_from(packages: Path, arguments: Sequence[str]) -> int:
    """Runs the unpacked command in a child, passes signals on to it, and returns its exit status."""
    # The user's own Python path must reach neither the command nor the processes that the command starts.
    variables = {name: value for name, value in os.environ.items() if name not in _IMPORT_VARIABLES}
    # The selftest keeps links to libraries under TMPDIR, so point TMPDIR at the bundle's private folder.
    variables |= {"TMPDIR": str(packages.parent), "PYDANTIC_DISABLE_PLUGINS": "1"}
    command = [sys.executable, "-I", "-c", _START_SCRIPT, str(packages), *arguments]
    process = subprocess.Popen(command, env=variables, close_fds=False)
    for number in _SIGNALS:
        signal.signal(number, lambda number, _: process.send_signal(number))
    status = process.wait()
    return status if status >= 0 else 128 - status  # -N means killed by signal N; shells report 128 + N
