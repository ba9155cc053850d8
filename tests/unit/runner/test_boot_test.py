"""The boot test over the stand-ins, in confined children. Only the kubelet's answers are made up."""

import os
import threading
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from gpugate.api import names
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.report import Report, ReportedGpu, ReportedPort
from gpugate.api.result import CheckResult
from gpugate.api.runs import BootTest, Run, RunPlan
from gpugate.checking.policy import Policies
from gpugate.config.resources import ResourceNames
from gpugate.config.root import Settings
from gpugate.kube.pod_resources import Device, PodDevices
from gpugate.util.errors import GpugateError
from monitor.agent.device_ids import driver_gpus
from monitor.agent.host import Host
from monitor.runner import borrowed_run, tester
from monitor.runner.boot_test import BootTestRun, is_confirmed
from monitor.runner.node_state import NodeState
from monitor.runner.pods import BoundPod, read_bound_pod
from monitor.runner.session import Services
from monitor.runner.spare_devices import Allocations, bytes_carried, gpus_to_skip
from sandbox.hardware.machine import Machine
from sandbox.hardware.sysfs import adapter_address, gpu_address, write
from sandbox.shell import wait_for
from tests.unit.runner.confined import children_of
from tests.unit.runner.test_process import hanging_worker

GPU, DRA, KINDS = "nvidia.com/gpu", "gpu.nvidia.com", ResourceNames()
ARRIVING = BoundPod("team", "new", "new", wants_devices=True, is_starting=True, gpus=1)
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


class Node:
    """A node of four GPUs and four adapters, with its runner."""

    def __init__(self, folder, monkeypatch):
        self.machine = machine = Machine.create(folder / "node", gpus=4, ports=4)
        self.uuids, self.pods, self.listed = machine.uuids(), [], []
        self.offered = [Device("", GPU, uuid) for uuid in self.uuids]
        self.kubelet = machine.root / "var/lib/kubelet/pods"
        self.kubelet.mkdir(parents=True)
        gpus = [ReportedGpu(uuid=uuid, pci=gpu_address(at)) for at, uuid in enumerate(self.uuids)]
        ports = [
            ReportedPort(device=f"mlx5_{at}", port=1, pci=adapter_address(at), active=True) for at in range(4)
        ]
        self.known = NodeState(report=Report(gpus=gpus, ports=ports))
        self.settings = Settings(verify={"env": {"LD_PRELOAD": str(machine.libraries / "libnccl.so.2")}})
        monkeypatch.setattr(borrowed_run, "list_pod_devices", lambda *_: self.listed)
        monkeypatch.setattr(borrowed_run, "list_offered_devices", lambda *_: self.offered)
        monkeypatch.setattr(borrowed_run, "_HOST_NETWORK", f"/proc/{os.getpid()}/ns/net")
        monkeypatch.setattr(tester, "find_kubelet_root", lambda *_: "/var/lib/kubelet")
        monkeypatch.setattr(tester, "raise_cpu_weight", lambda cpus: None)
        (folder / "links").mkdir()
        self.tester = tester.Tester(self.settings, Host(machine.root), folder / "links", lambda: self.known)

    def run_job(self, *devices):
        gpus = sum(device.kind == GPU for device in devices)
        self.pods.append(BoundPod("team", "job", "job", wants_devices=True, gpus=gpus))
        self.listed.append(PodDevices("team", "job", devices))

    def test(self, *checks, unconfirmed=""):
        plan = RunPlan(purpose="boot", level="quick", checks=checks, rdma=True)
        run = Run(plan=plan, number=1, step="step", gpus=0, started=0)
        asked = BootTest(boot_id="", driver="", node_type="", unconfirmed=unconfirmed)
        self.known = replace(self.known, spec=GpuNodeSpec(run=run, boot_test=asked))
        host = Host(self.machine.root)
        services = Services(
            host.root, Policies(self.settings), self.tester, Mock(), Mock(), threading.Event()
        )
        return BootTestRun(
            run, services, self.settings, host, lambda: self.known, lambda: self.pods
        ).perform()

    def skipped(self, answer):
        return {self.uuids.index(gpu.uuid): gpu.why for gpu in answer.skipped}

    def gpus_to_skip(self):
        allocations = Allocations(self.pods, self.listed, self.offered)
        found = gpus_to_skip(self.known.report, allocations, driver_gpus(self.machine.root, {}), KINDS)
        return {self.uuids.index(uuid): why for uuid, why in found.items()}


@pytest.fixture
def node(tmp_path, monkeypatch):
    return Node(tmp_path, monkeypatch)


def test_an_empty_node_passes_over_rdma_with_only_its_sums_judged_and_no_pod_can_reuse_that(node):
    answer = node.test(names.NVML, names.NCCL_LOOPBACK)

    assert [(result.verdict, set(result.gpus)) for result in answer.results] == [
        ("healthy", {*node.uuids})
    ] * 2
    over_rdma = [test.level for test in answer.results[1].tests_passed() if test.rdma]
    assert (answer.had_adapters, [level.endswith("gbps") for level in over_rdma]) == (True, [False])
    assert node.tester.passes._passes == {}


def test_a_stuck_bit_is_found_beside_a_job_and_a_process_from_outside_kubernetes(node):
    node.run_job(Device("app", GPU, node.uuids[0]))
    node.machine.set({"gpu.1.processes": 1, "gpu.3.bad_sm": 4, "gpu.3.bad_bit": 9, "gpu.3.stuck_at": 0})

    answer = node.test(names.COMPUTE)

    [result] = answer.results
    assert (result.code, result.failed, set(result.gpus)) == (
        "WrongAnswer",
        (node.uuids[3],),
        {*node.uuids[2:]},
    )
    assert node.skipped(answer) == {0: "allocated", 1: "busy"}


def test_with_no_free_gpu_no_check_runs(node):
    node.machine.set({"gpu.memory_used_mib": 30000})

    answer = node.test(names.COMPUTE)

    assert (answer.results, answer.doubt, {*node.skipped(answer).values()}) == (
        (),
        "no GPU was free",
        {"busy"},
    )


@pytest.mark.parametrize(("unit", "spare"), [("7", []), (adapter_address(0), [2, 3])])
def test_adapters_that_a_pod_has_or_that_carry_traffic_are_left_out(node, monkeypatch, unit, spare):
    node.run_job(Device("app", "rdma/ib", unit))
    counters, tests = node.machine.sysfs.port(1) / "counters", []

    def run(test, *_):
        tests.append(test)
        write(counters, {"port_xmit_data": len(tests) << 30})
        return borrowed_run.ChildMessage(outcome=borrowed_run.CheckOutcome(gpus=test.devices.gpus))

    monkeypatch.setattr(node.tester, "run", run)
    node.test(names.NCCL_LOOPBACK)

    devices = tests[-1].devices
    assert devices.adapters == tuple(map(adapter_address, spare))
    assert [name for name in devices.files if "uverbs" in name] == [f"infiniband/uverbs{at}" for at in spare]
    assert devices.adapters_shared


@pytest.mark.parametrize(
    ("event", "words"),
    [
        (lambda node: node.pods.append(ARRIVING), "a pod arrived"),
        (lambda node: (node.kubelet / "unseen-by-the-watch").mkdir(), "a pod arrived"),
        (lambda node: node.tester.loan.recall(), "a pod arrived"),
        (lambda node: setattr(node, "pods", None), "could not watch"),
        (
            lambda node: setattr(node, "known", replace(node.known, spec=GpuNodeSpec())),
            "controller has ended",
        ),
        (lambda node: write(node.machine.root / "run/gpugate", {"release-driver": ""}), "being reset"),
    ],
)
def test_it_is_ended_with_no_result_and_leaves_no_process(node, event, words):
    node.machine.set({"nccl.hang": "init"})
    workers = []

    def interrupt():
        workers.append(wait_for("the check to load CUDA", find_worker, every=0.05))
        event(node)

    thread = threading.Thread(target=interrupt)
    thread.start()
    answer = node.test(names.NCCL_LOOPBACK)
    thread.join()

    assert (answer.results, words in answer.doubt) == ((), True)
    assert (workers[0].exists(), children_of(os.getpid())) == (False, [])


def find_worker():
    try:
        return hanging_worker(os.getpid())
    except OSError:  # a thread or a child has just ended
        return None


def test_a_pod_with_no_devices_does_not_end_it(node, monkeypatch):
    start = node.tester.start

    def start_after_an_arrival(*arguments):
        node.pods[:] = [BoundPod("team", "web", "web")]
        (node.kubelet / "web").mkdir(exist_ok=True)
        return start(*arguments)

    monkeypatch.setattr(node.tester, "start", start_after_an_arrival)

    assert [result.verdict for result in node.test(names.NVML).results] == ["healthy"]


@pytest.mark.parametrize("free_kib", [500_000, 1_100_000])
def test_it_does_not_take_the_last_of_the_nodes_memory(node, monkeypatch, tmp_path, free_kib):
    lines = (f"MemFree:  {free_kib} kB", "MemAvailable: 90000000 kB", "Inactive(file):  1000 kB")
    write(tmp_path, {"meminfo": "\n".join(lines)})
    monkeypatch.setattr(borrowed_run, "_MEMORY_INFO", Path(tmp_path, "meminfo"))

    assert node.test(names.COMPUTE).doubt == "the node was short of memory"


def test_a_collapse_counts_only_when_the_next_run_has_it_too(node):
    node.machine.set({"nccl.nvlink_share": 0.05})

    first = node.test(names.NCCL_LOOPBACK)
    second = node.test(names.NCCL_LOOPBACK, unconfirmed=first.unconfirmed)

    assert (first.results, first.unconfirmed) == ((), "BandwidthLow")
    assert [(result.verdict, result.code) for result in second.results] == [("unhealthy", "BandwidthLow")]


def test_a_low_speed_beside_a_job_never_counts_and_the_other_checks_still_run(node):
    node.run_job(Device("app", GPU, node.uuids[0]))
    node.machine.set({"nccl.nvlink_share": 0.01})

    answer = node.test(names.NCCL_LOOPBACK, names.COMPUTE, unconfirmed="BandwidthLow")

    assert [result.verdict for result in answer.results] == ["inconclusive", "healthy"]
    assert "not all GPUs were free" in answer.results[0].message


@pytest.mark.parametrize(
    ("code", "remedy", "alone", "seen_before", "counts"),
    [
        ("WrongSums", "reset", False, "", True),
        ("WrongAnswer", "none", True, "", True),
        ("WrongAnswer", "none", False, "", False),
        ("CudaFailed", "reboot", True, "BandwidthLow", False),
        ("CudaFailed", "reboot", True, "CudaFailed", True),
        ("CudaFailed", "reboot", False, "CudaFailed", False),
        ("ThermalSlowdown", "wait", True, "ThermalSlowdown", False),
    ],
)
def test_which_failures_count(code, remedy, alone, seen_before, counts):
    result = CheckResult(check="compute", verdict="unhealthy", code=code, remedy=remedy)

    assert is_confirmed(result, alone=alone, seen_before=seen_before) == counts


@pytest.mark.parametrize(
    ("kind", "spelling", "why"),
    [
        (GPU, "{uuid}::3", "shared"),
        (GPU, "nvidia{minor}/gi2", "shared"),
        (f"{GPU}.shared", "{uuid}", "shared"),
        ("example.com/other", "{uuid}", "notOffered"),
    ],
)
def test_a_gpu_that_is_not_offered_whole_is_skipped(node, kind, spelling, why):
    node.offered[2] = Device("", kind, spelling.format(uuid=node.uuids[2], minor=node.machine.minor(2)))

    assert node.gpus_to_skip() == {2: why}


def test_all_gpus_are_skipped_under_a_scheduler_that_chooses_them_itself(node):
    node.offered = [Device("", GPU, f"{uuid}-0") for uuid in node.uuids]
    node.run_job(node.offered[0])

    assert node.gpus_to_skip() == dict.fromkeys(range(4), "shared")


def test_with_dra_the_gpus_in_mig_mode_and_those_of_claims_are_skipped(node):
    report = node.known.report
    node.known = NodeState(report=report.replace(gpus=(report.gpus[0].replace(mig=True), *report.gpus[1:])))
    node.offered = None
    node.run_job(Device("app", DRA, f"gpu-{node.machine.minor(1)}", by_dra=True))

    assert node.gpus_to_skip() == {0: "shared", 1: "allocated"}


@pytest.mark.parametrize(
    ("resources", "phase", "words"),
    [
        ({"limits": {GPU: 1}}, "Pending", "was starting"),
        ({"limits": {"rdma/ib": 1}}, "Pending", "was starting"),
        ({"claims": [{"name": "gpu"}]}, "Pending", "was starting"),
        ({"limits": {GPU: 1}}, "Running", "does not list"),
        ({"claims": [{"name": "gpu"}]}, "Running", "does not list"),
        ({"limits": {"aliyun.com/gpu-mem": 3}}, "Running", "a share of a GPU"),
    ],
)
@pytest.mark.parametrize("place", ["containers", "initContainers"])
def test_nothing_is_tested_while_a_pods_devices_cannot_be_told(node, resources, phase, words, place):
    spec = {"containers": [{"name": "app"}], place: [{"name": "work", "resources": resources}]}
    pod = {"metadata": {"namespace": "team", "name": "job", "uid": "job"}, "spec": spec}
    node.pods.append(read_bound_pod(pod | {"status": {"phase": phase}}, KINDS))

    with pytest.raises(GpugateError, match=words):
        node.gpus_to_skip()


def test_a_virtual_function_is_as_busy_as_the_adapter_that_it_shares(tmp_path):
    sysfs = Machine.create(tmp_path / "node", gpus=2, ports=2).sysfs
    sysfs.add_virtual_function(2, parent=0)
    before = bytes_carried(sysfs.infiniband)
    (sysfs.port(0) / "counters/port_xmit_data").write_text("1000")
    after = bytes_carried(sysfs.infiniband)
    busy = {address for address in after if after[address] > before[address]}
    assert busy == {adapter_address(0), adapter_address(2)}
