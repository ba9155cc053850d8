"""Gives each check a cgroup with a memory limit, and the runner's pod its share of the CPUs.

On cgroup v1, a check's cgroup lies inside the runner's own. On v2 it lies beside the runner's cgroup, in the
runner's pod, for two reasons. A cgroup that holds processes cannot give its children limits. The kubelet also
sets `memory.oom.group` on a container, so the kernel would kill the runner along with any check inside it.
"""

import re
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from gpugate.util.errors import GpugateError

CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROC = Path("/proc")
_PREFIX = "gpugate-check-"
_MAX_SECONDS_TO_EMPTY = 20.0
# The kubelet's cgroupfs driver writes pod<uid>, and its systemd driver kubepods-<class>-pod<uid>.slice.
_POD_NAME = re.compile(r"(.*-)?pod[0-9a-f_-]{32,36}(\.slice)?")
_SHARES_PER_CPU, _MIN_SHARES, _MAX_SHARES, _MAX_WEIGHT = 1024, 2, 262144, 10000


class CheckCgroup:
    """The cgroup of one check. Creating it changes no existing cgroup."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def create(cls, pid: int, memory: int) -> Self:
        """Moves a process into a new cgroup with a limit of `memory` bytes, or raises GpugateError."""
        try:
            own = _own_cgroup("memory")
            parent = _nearest_parent_with_memory(own) if _is_v2() else own
            _remove_abandoned(parent)
            cgroup = cls(parent / f"{_PREFIX}{pid}")
            cgroup.folder.mkdir(exist_ok=True)
            try:
                cgroup._limit(memory, own)
                (cgroup.folder / "cgroup.procs").write_text(str(pid))
            except OSError:
                cgroup.remove()
                raise
        except OSError as error:
            raise GpugateError(f"cannot make a cgroup: {error}") from error
        return cgroup

    def was_out_of_memory(self) -> bool:
        """Says whether the OOM killer has killed a process here, at the cgroup's limit or at the node's."""
        events = self.folder / ("memory.events" if _is_v2() else "memory.oom_control")
        with suppress(OSError):
            return re.search(r"^oom_kill [1-9]", events.read_text(), re.MULTILINE) is not None
        return False

    def remove(self) -> bool:
        """Removes the cgroup, and says whether it is gone. A cgroup that holds a process cannot go."""
        with suppress(OSError):
            self.folder.rmdir()
        return not self.folder.exists()

    def remove_once_empty(self) -> None:
        """Removes the cgroup now, or else from a thread. A large process takes seconds to exit."""

        def keep_trying() -> None:
            deadline = time.monotonic() + _MAX_SECONDS_TO_EMPTY
            while not self.remove() and time.monotonic() < deadline:
                time.sleep(0.05)

        if not self.remove():
            # The thread is not a daemon, so the program waits for it at exit and leaves no cgroup behind.
            threading.Thread(target=keep_trying, name="cgroup removal", daemon=False).start()

    def _limit(self, memory: int, own: Path) -> None:
        """Writes the cgroup's limits. `own` is the folder of the runner's cgroup."""
        optional: dict[str, int | str]
        if _is_v2():
            (self.folder / "memory.max").write_text(str(memory))
            optional = {"memory.swap.max": 0, "memory.oom.group": 1}
            # Copy the runner's CPUs and weight. The check must stay off the cores that other pods have
            # exclusively. It must also not starve the runner, which sends heartbeats to the waiting pods.
            for name, source in (("cpuset.cpus", "cpuset.cpus.effective"), ("cpu.weight", "cpu.weight")):
                with suppress(FileNotFoundError):
                    optional[name] = (own / source).read_text().strip()
        else:
            (self.folder / "memory.limit_in_bytes").write_text(str(memory))
            # A cgroup inherits a disabled OOM killer, and the check would then hang at its limit.
            optional = {"memory.memsw.limit_in_bytes": memory, "memory.oom_control": 0}
        for name, value in optional.items():
            if (self.folder / name).exists():
                (self.folder / name).write_text(str(value))


def raise_cpu_weight(cpus: int) -> None:
    """Gives this process's pod at least the CPU weight of a request for `cpus`. Raises GpugateError.

    A request has two effects: a weight when the cores are busy, and a reservation in the scheduler.
    The runner wants only the first. A reservation would preempt jobs on a full node, since the runner's
    priority is high, and would keep out any pod that is sized to fill the node. Limits still apply.

    The weight counts only among the pod's siblings, the other Burstable pods. Guaranteed pods compete with
    the Burstable class as a whole, whose weight the kubelet sets from its pods' requests.
    """
    shares = min(cpus * _SHARES_PER_CPU, _MAX_SHARES)
    # This is the kubelet's conversion from cgroup v1 shares to a v2 weight.
    weight = 1 + (shares - _MIN_SHARES) * (_MAX_WEIGHT - 1) // (_MAX_SHARES - _MIN_SHARES)
    name, wanted = ("cpu.weight", weight) if _is_v2() else ("cpu.shares", shares)
    try:
        pod = next(
            (folder for folder in _own_cgroup("cpu").parents if _POD_NAME.fullmatch(folder.name)), None
        )
        if pod is None:
            raise GpugateError("the cgroup of the runner's pod was not found")
        if int((pod / name).read_text()) < wanted:
            (pod / name).write_text(str(wanted))
    except OSError as error:
        raise GpugateError(f"cannot raise the CPU weight of the runner's pod: {error}") from error


def _is_v2() -> bool:
    return (CGROUP_ROOT / "cgroup.controllers").exists()


def _own_cgroup(controller: str) -> Path:
    """Returns the folder of this process's cgroup for a controller."""
    wanted, mount = ("", CGROUP_ROOT) if _is_v2() else (controller, CGROUP_ROOT / controller)
    own_pid = (_PROC / "self").readlink().name
    for line in (_PROC / "self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if wanted in controllers.split(","):
            # A container may have only its own part of the tree mounted. In a cgroup namespace, the path
            # may lead to someone else's cgroup, so the folder must list this process.
            for folder in (mount / path.lstrip("/"), mount):
                with suppress(OSError):
                    if own_pid in (folder / "cgroup.procs").read_text().split():
                        return folder
    raise GpugateError(f"this process's {controller} cgroup is not under {CGROUP_ROOT}")


def _nearest_parent_with_memory(own: Path) -> Path:
    for folder in (own, *own.parents):
        control = folder / "cgroup.subtree_control"
        if folder.is_relative_to(CGROUP_ROOT) and "memory" in control.read_text().split():
            return folder
    raise GpugateError(f"no cgroup above {own} lets its children have a memory limit")


def _remove_abandoned(parent: Path) -> None:
    """Removes the cgroups that a killed runner, or a check that was stuck in the driver, has left behind."""
    for folder in parent.glob(f"{_PREFIX}*"):
        if not (_PROC / folder.name.removeprefix(_PREFIX)).exists():
            CheckCgroup(folder).remove()
