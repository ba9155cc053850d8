"""Where the sandbox keeps things, and where it finds the project's own files."""

import os
import re
from pathlib import Path

from gpugate.util.errors import InputError

PACKAGES_ROOT = Path(__file__).parent.parent
# A wheel carries the chart and the Dockerfile inside this package; a checkout has them at its top.
_CARRIED = Path(__file__).parent / "project"
PROJECT = _CARRIED if _CARRIED.exists() else PACKAGES_ROOT
CHART = PROJECT / "charts/gpugate"
SANDBOX_VARIABLE = "GPUGATE_SANDBOX"


def cache_dir() -> Path:
    """Returns the folder for downloads and builds. Deleting it costs only time."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpugate"
    path = Path(os.environ.get("GPUGATE_CACHE") or default).absolute()
    path.mkdir(parents=True, exist_ok=True)
    return path


def sandbox_dir() -> Path:
    """Returns the folder with this sandbox's lock, files and logs.

    Sandboxes with different names in `GPUGATE_SANDBOX` run side by side, and share the rest of the cache.
    """
    name = os.environ.get(SANDBOX_VARIABLE)
    if not name:
        return cache_dir()
    if not re.fullmatch(r"[a-z0-9-]{1,20}", name):
        raise InputError(
            f"{SANDBOX_VARIABLE} must be up to 20 lower-case letters, digits or dashes: {name!r}"
        )
    path = cache_dir() / "sandboxes" / name
    path.mkdir(parents=True, exist_ok=True)
    return path


def run_dir() -> Path:
    """Returns the folder with the running sandbox's files, which is removed when the sandbox ends."""
    return sandbox_dir() / "run"


def tier_file() -> Path:
    """Returns the file that holds the name of the running sandbox's tier."""
    return run_dir() / "tier"


def log_dir() -> Path:
    """Returns the folder with the latest sandbox's logs. They outlive the sandbox, to explain a failure."""
    return sandbox_dir() / "logs"


def machines_dir() -> Path:
    """Returns the folder that has the simulated hardware of each node."""
    return run_dir() / "machines"
