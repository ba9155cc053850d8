"""Runs checks through the runner's real confinement, and looks at a confined process from outside."""

from contextlib import closing, suppress
from pathlib import Path

from gpugate.checking.request import CheckRequest
from monitor.agent.host import Host
from monitor.runner.cgroups import CGROUP_ROOT
from monitor.runner.driver import DriverLinks
from monitor.runner.messages import CheckTask
from monitor.runner.process import CheckProcess


def links_of(machine):
    folder = machine.root.with_name("links")
    folder.mkdir(exist_ok=True)
    return DriverLinks(Host(machine.root), ["/run/nvidia/driver"], folder)


def job_for(machine, **changes):
    """A job for the machine's first two GPUs."""
    driver = links_of(machine).refresh()
    job = CheckTask(
        request=CheckRequest(gpus=2),
        gpus=tuple(machine.uuids()[:2]),
        slices=(),
        variables={},
        host_root=machine.root,
        driver_folders=driver.folders,
        device_folders=driver.device_folders,
        files=tuple(f"nvidia{machine.minor(index)}" for index in range(2)),
        network=None,
        memory=1 << 30,
    )
    return job.model_copy(update=changes)


def start(machine, check, **variables):
    stand_in = {"LD_PRELOAD": str(machine.libraries / "libnccl.so.2")}
    return CheckProcess(check, links_of(machine).folder, stand_in | variables)


def result_of(machine, check, tick=lambda: None, variables=None, **changes):
    job = job_for(machine, **changes)
    with closing(start(machine, check, **(variables or {}))) as process:
        return process.run(job, print, tick).outcome.result(check, 0)


def mounts_at(process, path):
    """The device and the source folder of each mount at this path. `process` is a folder of /proc."""
    rows = map(str.split, (process / "mountinfo").read_text().splitlines())
    return [(row[2], row[3]) for row in rows if row[4] == str(path)]


def cgroup_of(process, controller):
    rows = [line.split(":", 2) for line in (process / "cgroup").read_text().splitlines()]
    paths = {name: path.lstrip("/") for _, names, path in rows for name in names.split(",")}
    return CGROUP_ROOT / controller / paths[controller] if controller in paths else CGROUP_ROOT / paths[""]


def children_of(pid):
    """Returns a process's children, without the helpers of the fork server that other tests leave running."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [Path("/proc", child) for path in lists for child in path.read_text().split()]
    return [child for child in children if not _is_fork_server_helper(child)]


def _is_fork_server_helper(process):
    with suppress(OSError):
        command = (process / "cmdline").read_bytes()
        return b"multiprocessing.forkserver" in command or b"multiprocessing.resource_tracker" in command
    return False
