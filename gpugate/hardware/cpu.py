"""Tells whether this process is short of CPU. Without enough CPU, NCCL looks slow or hung."""

import math
import os
from contextlib import suppress
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> float:
    """Returns how many CPUs this process may use, by its affinity and by the limits of its cgroups."""
    return min(_cgroup_limit(root), len(os.sched_getaffinity(0)))


def _cgroup_limit(root: Path) -> float:
    """Returns the lowest limit of the process's own cgroup and of those above it, such as its pod's."""
    limits = [math.inf]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers:
                mount, files = "sys/fs/cgroup", ["cpu.max"]
            elif "cpu" in controllers.split(","):
                mount, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            own = Path(path.lstrip("/"))
            limits += [_limit_in(root / mount / group, files) for group in (own, *own.parents)]
    return min(limits)


def _limit_in(folder: Path, files: list[str]) -> float:
    """Returns the CPU limit that one cgroup's files state, or infinity."""
    with suppress(OSError, ValueError):  # no limit is written as `max` or as -1
        quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
        if quota > 0:
            return quota / period
    return math.inf


class CpuWait:
    """Measures how long this process's threads were ready to run but had no CPU."""

    def __init__(self) -> None:
        self._before = _seconds_waited()

    def seconds(self) -> float:
        """Returns the longest wait of any one thread since this object was made."""
        waits = (waited - self._before.get(thread, 0) for thread, waited in _seconds_waited().items())
        return max(waits, default=0)


def _seconds_waited() -> dict[str, float]:
    """Returns how long each thread has waited for a CPU since it started, by thread id."""
    waited = {}
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError, IndexError, ValueError):  # the thread has ended
            waited[path.parent.name] = int(path.read_text().split()[1]) / 1e9
    return waited
