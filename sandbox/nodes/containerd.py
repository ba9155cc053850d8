"""Fetches a containerd that applies CDI, which DRA needs. Debian 12's containerd silently ignores CDI."""

import re
import tempfile
from pathlib import Path

from sandbox.paths import cache_dir
from sandbox.shell import progress, run

_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"
_SOURCE = f"deb [signed-by={_KEYS}] http://deb.debian.org/debian trixie main\n"


def folder_with_cdi() -> Path | None:
    """Returns the folder of a newer containerd and its shim, or None if the machine's own is new enough."""
    if not re.search(r" v?1\.[0-6]\.", run("containerd", "--version")):
        return None
    unpacked = cache_dir() / "containerd"
    if not unpacked.exists():
        with (
            progress("Fetching Debian 13's containerd, for the node that has DRA"),
            tempfile.TemporaryDirectory(dir=cache_dir()) as name,
        ):
            _fetch(Path(name)).replace(unpacked)
    return unpacked / "usr/bin"


def _fetch(folder: Path) -> Path:
    """Downloads and unpacks the package. It uses its own lists, so the machine's apt is not changed."""
    (folder / "sources.list").write_text(_SOURCE)
    (folder / "lists").mkdir()
    places = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "State::Lists": "lists"}
    options = [f"-oDir::{key}={folder / name}" for key, name in (places | {"Cache": "."}).items()]
    apt = ("env", f"--chdir={folder}", "apt-get", *options)
    run(*apt, "update", timeout=600)
    run(*apt, "download", "containerd/trixie", timeout=600)
    run("dpkg-deb", "--extract", *folder.glob("*.deb"), folder / "root")
    return folder / "root"
