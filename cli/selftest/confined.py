"""Runs a check again, confined as the node's runner would confine it, and compares the two results.

The runner is the service that runs the checks on a node. It confines each check to an unprivileged user and
to the pod's own GPUs. The comparison shows whether the runner would work on this machine, before gpugate is
installed.
"""

import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from cli.selftest.libraries import Libraries
from cli.selftest.results import Step, Timeline
from gpugate.api.findings import Finding, Verdict, overall
from gpugate.checking.channel import NODE_IP_VARIABLE
from gpugate.checking.policy import Policy
from gpugate.checking.request import CheckRequest
from gpugate.config.injection import NamespaceSettings
from gpugate.config.root import Settings
from monitor.agent.device_ids import driver_gpus
from monitor.agent.host import Host
from monitor.runner.driver import DriverLinks
from monitor.runner.messages import MEMORY_FACTOR, CheckTask
from monitor.runner.process import CheckProcess
from monitor.runner.topology import find_topology_file
from preflight.memory import memory_of
from preflight.outcome import CheckOutcome

_END_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_CAP_SYS_ADMIN = 21  # the capability's bit in CapEff
_ALL_USERS = str(2**32 - 1)  # the size of the user id map outside any user namespace
# If a confined all-reduce reaches less than this share of the unconfined bandwidth, it took a slower path.
_MIN_SHARE_OF_BANDWIDTH = 0.5


def why_not_confine() -> str:
    """Says why this process cannot start a confined child. Returns an empty string if it can."""
    if os.geteuid():
        return "only root can try the runner's confinement; run this again with sudo"
    with suppress(OSError):
        status = dict(line.partition(":")[::2] for line in Path("/proc/self/status").read_text().splitlines())
        in_user_namespace = Path("/proc/self/uid_map").read_text().split()[2] != _ALL_USERS
        has_sys_admin = int(status["CapEff"], 16) & (1 << _CAP_SYS_ADMIN)
        if in_user_namespace or not has_sys_admin:
            return "the runner's confinement needs the machine's own root, or a privileged container"
    return ""


def run_confined(
    check: str,
    request: CheckRequest,
    uuids: dict[str, str],
    libraries: Libraries,
    settings: Settings,
    host: Host,
) -> Step:
    """Runs a check in the runner's confinement. `uuids` holds the UUID of each GPU to use, by PCI address."""
    definition = Policy(settings, NamespaceSettings()).catalogue[check]
    timeline = Timeline()
    own_memory, peak = memory_of(os.getpid()), 0

    def measure_memory() -> None:
        nonlocal peak
        peak = max(peak, memory_of(os.getpid()) - own_memory)

    try:
        with _unwinding_on_signals(), tempfile.TemporaryDirectory(prefix="gpugate-") as scratch:
            folder = Path(scratch, "driver")
            folder.mkdir()
            driver = DriverLinks(host, settings.agent.nvml.driver_roots, folder).refresh()
            variables = {NODE_IP_VARIABLE: node_ip()}
            # The runner's image has dcgmi and NCCL. Here the check must be able to see the machine's copies.
            dcgmi = shutil.which("dcgmi")
            visible = [str(Path(dcgmi).parent)] if dcgmi else []
            if definition.fabric and libraries.nccl:
                # LD_PRELOAD cannot name a path that has a space, so it goes through a link.
                link = Path(scratch, "nccl")
                link.symlink_to(libraries.nccl.parent)
                variables["LD_PRELOAD"] = str(link / libraries.nccl.name)
                visible.append(str(link))
            topology = find_topology_file(host.root, settings.runner.topology_file)
            task = CheckTask(
                request=request.model_copy(update={"gpus": len(uuids)}),
                gpus=tuple(uuids.values()),
                slices=(),
                variables={},
                host_root=host.root,
                driver_folders=(*driver.folders, *visible),
                device_folders=driver.device_folders,
                files=_device_files(host, uuids, rdma=definition.fabric and request.rdma),
                network=None,
                memory=int(MEMORY_FACTOR * definition.memory_for(len(uuids))),
                topology_file=topology if definition.fabric else None,
            )
            with closing(CheckProcess(check, folder, variables)) as process:
                outcome = process.run(task, timeline.say, measure_memory).outcome or CheckOutcome()
    except OSError as error:
        outcome = CheckOutcome.untested("StepFailed", f"the confined check could not be started: {error}")
    step = timeline.step("confined", check, outcome, request.checks.timeout(check))
    return step.model_copy(update={"peak_mib": peak >> 20})


def compared(plain: Step, confined: Step) -> Step:
    """Returns the confined step, with a finding that says whether the unconfined step `plain` agrees."""
    difference = ""
    if _summary(plain) != _summary(confined):
        difference = f"the check is {_summary(confined)}, but outside it {_summary(plain)}"
    elif plain.busbw and confined.busbw and confined.busbw < _MIN_SHARE_OF_BANDWIDTH * plain.busbw:
        difference = f"the bus bandwidth is {confined.busbw:.1f} GB/s, but outside it {plain.busbw:.1f}"
    if difference:
        message = f"in the runner's confinement {difference}"
        finding = Finding(code="ConfinementDiffers", verdict=Verdict.INCONCLUSIVE, message=message)
    else:
        message = "the result is the same as outside the runner's confinement"
        finding = Finding(code="ConfinementAgrees", verdict=Verdict.HEALTHY, message=message)
    findings = (*confined.findings, finding)
    return confined.model_copy(update={"findings": findings, "verdict": overall(findings)})


def node_ip() -> str:
    """Returns the address at which the checks look for DCGM's hostengine."""
    return os.environ.get(NODE_IP_VARIABLE, "127.0.0.1")


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Turns SIGTERM and SIGHUP into an exception, so that the check's cgroup and folder are removed."""
    numbers = [number for number in _END_SIGNALS if signal.getsignal(number) is signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _summary(step: Step) -> str:
    """Returns a step's verdict, with the codes of its findings that are not healthy."""
    codes = sorted({finding.code for finding in step.findings if finding.verdict is not Verdict.HEALTHY})
    return f"{step.verdict} ({', '.join(codes)})" if codes else str(step.verdict)


def _device_files(host: Host, uuids: dict[str, str], *, rdma: bool) -> tuple[str, ...]:
    """Returns the names of the files under /dev that the check may open."""
    files = [f"nvidia{gpu.minor}" for gpu in driver_gpus(host.root, uuids) if gpu.uuid in uuids.values()]
    if rdma:
        verbs = sorted(path.name for path in host.root.glob("sys/class/infiniband_verbs/uverbs*"))
        files += [f"infiniband/{name}" for name in (*verbs, "rdma_cm")]
    return tuple(files)
