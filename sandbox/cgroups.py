"""Gives each node a cgroup, so that several kubelets on one machine each have a root of their own."""

import os
import time
from contextlib import suppress
from pathlib import Path

from gpugate.util.errors import GpugateError
from sandbox.paths import run_dir

ROOT = Path("/sys/fs/cgroup")
_NEEDED = {"cpu", "cpuset", "memory", "pids"}


def is_unified() -> bool:
    """Says whether the machine uses cgroup v2."""
    return (ROOT / "cgroup.controllers").exists()


def hierarchies() -> dict[str, Path]:
    """Returns the cgroup of this process in each mounted v1 hierarchy, by the hierarchy's controllers."""
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        mount = ROOT / controllers.removeprefix("name=")
        if controllers and (mount / "cgroup.procs").exists():
            own = mount / path.lstrip("/")
            found[controllers] = own if own.exists() else mount  # a container mounts only its own part
    return found


def create(node: str) -> list[Path]:
    """Creates a node's cgroups, and records them so that the janitor can remove them."""
    parents = [_unified_parent()] if is_unified() else hierarchies().values()
    groups = [parent / f"gpugate-{os.getpid()}-{node}" for parent in parents]
    with (run_dir() / "cgroups").open("a") as record:
        record.writelines(f"{group}\n" for group in groups)
    for group in groups:
        group.mkdir(exist_ok=True)
        for name in ("cpuset.cpus", "cpuset.mems"):
            if not is_unified() and (group / name).exists():
                (group / name).write_text((group.parent / name).read_text())
    return groups


def delegate(groups: list[Path]) -> list[Path]:
    """Returns the cgroups for the node's daemons. On v2, a cgroup with children may hold no process."""
    if not is_unified():
        return groups
    (group,) = groups
    leaf = group / "daemons"
    leaf.mkdir(exist_ok=True)
    for pid in (group / "cgroup.procs").read_text().split():
        (leaf / "cgroup.procs").write_text(pid)
    controllers = (group / "cgroup.controllers").read_text().split()
    (group / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))
    return [leaf]


def _unified_parent() -> Path:
    """Returns the nearest cgroup above this process that delegates the controllers of a kubelet."""
    own = ROOT / Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    for group in (own, *own.parents):
        control = group / "cgroup.subtree_control"
        if control.exists() and set(control.read_text().split()) >= _NEEDED:
            return group
    raise GpugateError(f"no cgroup under {ROOT} delegates {', '.join(sorted(_NEEDED))}, as a kubelet needs")


def remove(groups: list[Path]) -> None:
    """Removes the cgroups, and waits a while for killed processes to leave them."""
    deadline = time.monotonic() + 20
    while (left := [group for group in groups if group.exists()]) and time.monotonic() < deadline:
        for group in left:
            for folder, _, _ in os.walk(group, topdown=False):
                with suppress(OSError):
                    Path(folder).rmdir()
        time.sleep(0.05)


def remove_recorded() -> None:
    """Removes every cgroup that `create` has recorded."""
    with suppress(FileNotFoundError):
        remove([Path(line) for line in (run_dir() / "cgroups").read_text().splitlines()])
