"""Turns the runner's child into an unprivileged process that sees only one pod's devices.

Every mount is made in a mount namespace of the child's own, so none of them reaches the host.
The child stays in the host's PID namespace, because NVML lists only the processes of the caller's namespace.
"""

import ctypes
import errno
import os
import resource
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from monitor.runner.cgroups import CGROUP_ROOT
from monitor.runner.device_files import DeviceFile

# A child's user id is this number plus its process id, so that no two checks share a user. The range lies
# above the ranges of OpenShift and of user namespaces. It ends below 2**31, because some programs read higher
# ids as negative.
FIRST_USER = 2_100_000_000

_CLONE_NEWNS, _CLONE_NEWIPC, _CLONE_NEWNET = 0x20000, 0x8000000, 0x40000000
_MS_RDONLY, _MS_NOSUID, _MS_NODEV, _MS_NOEXEC = 0x1, 0x2, 0x4, 0x8
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_PR_SET_DUMPABLE, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 4, 24, 38
_ROOT = Path("/")
_TOKENS = Path("/var/run/secrets")

_libc = ctypes.CDLL(None, use_errno=True)


def confine(
    *,
    host_root: Path,
    visible: Iterable[str],
    device_files: Mapping[str, DeviceFile],
    network: str | None,
    memory: int,
) -> None:
    """Confines this process irreversibly, or raises OSError with the step that failed.

    The host's files are hidden, except for its sysfs and the folders in `visible`. If `host_root` is `/`, the
    host's files stay visible, and only their permissions protect them. `network` is the path of a network
    namespace to enter. `memory` is the size of /dev/shm in bytes.
    """
    _call("unshare", _CLONE_NEWNS | _CLONE_NEWIPC, doing="make a mount namespace")
    # A slave mount still follows the host's unmounts. A private mount would pin other pods' volumes.
    _call("mount", None, "/", None, _MS_REC | _MS_SLAVE, None, doing="make the mounts slaves of the host's")
    os.umask(0o022)
    kept = _existing([*visible, CGROUP_ROOT, *([] if host_root == _ROOT else [host_root / "sys"])])
    handles = {folder: os.open(folder, os.O_PATH) for folder in kept}
    hidden = _folders_to_hide(host_root, kept)
    if network:
        _enter_network(network)
    _make_dev(device_files, memory)
    for folder in hidden:
        if folder.exists():  # it is gone if a folder above it has been covered
            _cover(folder)
    for folder, handle in handles.items():
        _bring_back(folder, handle)
        os.close(handle)
    os.chdir(_ROOT)
    _hide_other_processes()
    _drop_privileges()


def _call(name: str, *arguments: int | str | None, doing: str) -> None:
    """Calls a function of libc, or raises OSError. `doing` completes the error message "cannot ..."."""
    converted = (
        value.encode() if isinstance(value, str) else ctypes.c_ulong(value or 0) for value in arguments
    )
    if getattr(_libc, name)(*converted):
        raise OSError(ctypes.get_errno(), f"cannot {doing}: {os.strerror(ctypes.get_errno())}")


def _mount(kind: str, folder: Path | str, flags: int = 0, options: str | None = None) -> None:
    _call("mount", kind, str(folder), kind, flags, options, doing=f"mount a {kind} on {folder}")


def _cover(folder: Path | str) -> None:
    _mount("tmpfs", folder, options="mode=755")


def _existing(folders: Iterable[Path | str]) -> list[Path]:
    """Returns the folders that exist, under both their given and their real names, parents first."""
    found = [Path(folder).absolute() for folder in folders if folder and Path(folder).is_dir()]
    return sorted({*found, *(folder.resolve() for folder in found)})


def _folders_to_hide(host_root: Path, kept: list[Path]) -> list[Path]:
    """Returns the folders to cover with an empty tmpfs, parents first."""
    hidden = {_TOKENS}
    if host_root != _ROOT:
        # Cover the parent of `host_root` if possible, because Bottlerocket's SELinux policy forbids a mount
        # on the host's root directory. The chart mounts the host one level down for this reason, so that the
        # parent is one of the container's own folders.
        hidden.add(host_root if host_root.parent in (_ROOT, *kept) else host_root.parent)
    # Also cover each parent folder that other users may not enter, such as /root. The child could otherwise
    # not reach Python or a library below it.
    hidden.update(
        parent for folder in kept for parent in folder.parents if not parent.stat().st_mode & stat.S_IXOTH
    )
    return sorted(hidden - {_ROOT})


def _bring_back(folder: Path, handle: int) -> None:
    """Mounts the folder that `handle` refers to at its old path, if a new mount has hidden it."""
    if not (folder.exists() and os.path.samestat(folder.stat(), os.fstat(handle))):
        folder.mkdir(parents=True, exist_ok=True)
        source = f"/proc/self/fd/{handle}"
        _call("mount", source, str(folder), None, _MS_BIND | _MS_REC, None, doing=f"keep {folder} visible")


def _enter_network(namespace: str) -> None:
    handle = os.open(namespace, os.O_RDONLY)
    _call("setns", handle, _CLONE_NEWNET, doing="enter the pod's network")
    os.close(handle)
    try:
        _mount("sysfs", "/sys", _MS_RDONLY)  # a new sysfs mount shows that namespace's adapters
    except OSError as error:
        if error.errno != errno.EBUSY:  # /sys belongs to that namespace already
            raise


def _make_dev(device_files: Mapping[str, DeviceFile], memory: int) -> None:
    """Replaces /dev with one that has only these files, and a /dev/shm of `memory` bytes.

    The driver's libraries and libibverbs skip a device whose file is not there.
    """
    _cover("/dev")
    for name, device in device_files.items():
        path = Path("/dev", name)
        path.parent.mkdir(exist_ok=True)
        os.mknod(path, stat.S_IFCHR, device.number)
        path.chmod(device.mode)
    Path("/dev/fd").symlink_to("/proc/self/fd")
    Path("/dev/shm").mkdir()
    _mount("tmpfs", "/dev/shm", options=f"mode=1777,size={memory}")


def _hide_other_processes() -> None:
    """Mounts a /proc that shows a user only its own processes, if the kernel is 5.8 or later.

    Before 5.8, all mounts of /proc in a PID namespace share their options, so `hidepid=2` could change
    the host's. Those kernels do not know the word `invisible`, and either refuse it or ignore it.
    """
    try:
        _mount("proc", "/proc", _MS_NOSUID | _MS_NODEV | _MS_NOEXEC, "hidepid=invisible")
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise


def _drop_privileges() -> None:
    with suppress(OSError, ValueError):  # RDMA pins memory; the check says so if it cannot
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    Path("/proc/self/oom_score_adj").write_text("1000")  # the OOM killer picks the check before any job
    for capability in range(int(Path("/proc/sys/kernel/cap_last_cap").read_text()) + 1):
        _call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0, doing="drop the capabilities")
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, doing="forbid new privileges")
    user = FIRST_USER + os.getpid()
    try:
        os.setgroups([])
        os.setresgid(user, user, user)
        os.setresuid(user, user, user)
    except OSError as error:
        raise OSError(error.errno, f"cannot become the user {user}: {error.strerror}") from error
    # A change of user makes root the owner of /proc/self. Undo that, because CUDA writes there.
    _call("prctl", _PR_SET_DUMPABLE, 1, 0, 0, 0, doing="take back /proc/self")
