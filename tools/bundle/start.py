"""The bundle's `__main__.py`. The build appends a call of `main` with what the bundle was built for.

It uses no syntax newer than Python 3.6, so that it can print a clear error under a Python that is too old.
"""

import os
import platform
import shutil
import sys
from pathlib import Path

_RESTARTED = "GPUGATE_BUNDLE_RESTARTED"


def main(python: str, architecture: str, glibc: str) -> None:
    """Runs the bundle if this machine suits it. Under the wrong Python, it first looks for the right one."""
    bundle = str(Path(sys.path[0]).absolute())
    running = ".".join(platform.python_version_tuple()[:2])
    restarted = os.environ.pop(_RESTARTED, "")
    if (sys.platform, platform.machine()) != ("linux", architecture):
        sys.exit(
            f"Error: this file is for Linux on {architecture}, but this is {platform.system()} on "
            f"{platform.machine()}. For Linux, build another with `make bundle ARCH={platform.machine()}`."
        )
    if running != python:
        if not restarted and shutil.which(f"python{python}"):
            os.environ[_RESTARTED] = "1"
            os.execvp(f"python{python}", [f"python{python}", bundle, *sys.argv[1:]])
        advice = f"Run it as `/path/to/python{python} {bundle}`"
        if _numbers(running) >= _numbers("3.11"):
            advice += f", or build another with `make bundle PYTHON_VERSION={running}`"
        sys.exit(f"Error: this file needs Python {python}, but {sys.executable} is {running}. {advice}.")
    found = _glibc()
    if _numbers(found) < _numbers(glibc):
        sys.exit(f"Error: this file needs glibc {glibc} or later, but this machine has {found or 'none'}.")

    from cli.bundle.unpack import run

    sys.exit(run(bundle, sys.argv[1:]))


def _glibc() -> str:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2]
    except (ValueError, OSError):  # as with musl
        return ""


def _numbers(version: str) -> "list[int]":
    return [int(part) for part in version.split(".")[:2] if part]
