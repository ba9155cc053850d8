"""A node's disk, with the images already on it.

Unpacking the images takes most of a start, so it is done once, into a containerd store in the cache.
Each node then gets a copy of that store made of hard links.
"""

import shutil
from pathlib import Path

from sandbox.images import images_lock
from sandbox.paths import cache_dir, run_dir
from sandbox.processes import Processes
from sandbox.shell import progress, run

_CONFIG = """\
version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]

# Collected only after the import: during it, a layer of a replaced image may be about to be used again.
[plugins."io.containerd.gc.v1.scheduler"]
startup_delay = "24h"
deletion_threshold = 1000000
mutation_threshold = 1000000
"""
# The paths of a unix socket are short, so this containerd too gets a /run of its own.
_START = 'mount -t tmpfs tmpfs /run && exec containerd --config "$1" --root "$2"'
_IMPORT = 'set -o pipefail; tar --create --directory "$1" --files-from - | ctr -n k8s.io images import -'


@images_lock()
def unpack(layout: Path, processes: Processes) -> Path:
    """Brings the store up to date with an OCI layout, and returns it."""
    store, stamp = cache_dir() / "images/unpacked", cache_dir() / "images/unpacked.json"
    index = (layout / "index.json").read_text()
    if not stamp.exists():  # an import was cut short
        shutil.rmtree(store, ignore_errors=True)
    elif stamp.read_text() == index:
        return store
    stamp.unlink(missing_ok=True)
    with progress("Unpacking the images for the nodes"):
        config = run_dir() / "unpack.toml"
        config.write_text(_CONFIG)
        containerd = processes.spawn(
            "unpack", ["unshare", "--mount", "--net", "sh", "-c", _START, "sh", config, store]
        )
        containerd.wait_until(lambda: "successfully booted" in containerd.log())
        blobs = [blob.relative_to(layout) for blob in layout.glob("blobs/*/*")]
        new = [
            str(blob) for blob in blobs if not (store / "io.containerd.content.v1.content" / blob).exists()
        ]
        inside = ("nsenter", f"--target={containerd.pid}", "--mount")
        files = "\n".join(["oci-layout", "index.json", *new])
        run(*inside, "bash", "-c", _IMPORT, "bash", layout, stdin=files, timeout=900)
        run(*inside, "sh", "-c", "ctr leases create --id collect && ctr leases delete --sync collect")
        containerd.stop()
    stamp.write_text(index)
    return store


def copy_store(store: Path, target: Path) -> None:
    """Copies the store of images for one node, by hard links."""
    target.parent.mkdir(parents=True, exist_ok=True)
    run("cp", "--archive", "--link", store, target)
    for database in store.glob("*/*.db"):  # the only files that are changed in place
        copy = target / database.relative_to(store)
        copy.unlink()
        shutil.copy(database, copy)
