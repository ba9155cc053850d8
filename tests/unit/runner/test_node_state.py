"""What fails a check without a test, and what lets a pass be reused."""

import pytest

from gpugate.api.baselines import Baselines, NodeType
from gpugate.api.findings import Part
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.names import Condition
from gpugate.api.report import Report, ReportedFinding, ReportedGpu
from gpugate.checking.policy import Policies
from gpugate.config.root import Settings
from monitor.agent.host import Host
from monitor.runner import tester
from monitor.runner.devices import Devices
from monitor.runner.messages import ChildMessage
from monitor.runner.node_state import NodeState
from preflight.outcome import CheckOutcome
from sandbox.hardware.faults import fault
from sandbox.hardware.machine import Machine
from tests.unit.controller.model import GPUS, Model

OWN = Devices(gpus=GPUS[:2], wants_rdma=True, adapters=("0001:10:00.0",))


def node_state(model):
    spec, inventory = model.spec(), tuple(ReportedGpu(uuid=uuid, pci=f"pci-{uuid}") for uuid in GPUS)
    return NodeState("uid", spec, Report(gpus=inventory, findings=model.views["n0"].record.findings))


@pytest.mark.parametrize(
    ("condition", "part", "fails"),
    [
        (Condition.XID, Part(uuid=GPUS[1]), True),
        (Condition.XID, Part(uuid=GPUS[2]), False),
        (Condition.XID, Part(pci=f"pci-{GPUS[2]}"), False),
        (Condition.LINK, Part(pci="a switch"), True),
        (Condition.DEVICE, Part(), False),
        (Condition.RDMA_PORT, Part(device="mlx5_0", pci="0001:10:00.0"), True),
        (Condition.RDMA_PORT, Part(device="mlx5_1", pci="0001:11:00.0"), False),
    ],
)
def test_only_a_fault_of_the_pods_own_devices_counts(condition, part, fails):
    model = Model()
    model.fail("n0", condition=condition)
    model.edit_record(
        "n0", findings=(model.views["n0"].record.findings[0].model_copy(update={"part": part}),)
    )

    assert bool(node_state(model).faults_of(OWN, evict_after=600, now=0)) == fails


def test_a_fault_that_an_operator_has_accepted_stops_no_pod():
    model = Model()
    model.fail("n0")
    model.settle()
    model.release("n0")

    assert node_state(model).faults_of(OWN, evict_after=600, now=0) == []


@pytest.mark.parametrize(("code", "stops_the_pod"), [("Xid119", True), ("NvLinksNeverUp", False)])
def test_the_circuit_breaker_hides_only_what_gpugate_inferred(code, stops_the_pod):
    model = Model()
    for name in ("n0", "n1", "n2"):
        model.fail(name, code=code)

    assert model.spec().incident.shared
    assert bool(node_state(model).faults_of(OWN, evict_after=600, now=0)) == stops_the_pod


@pytest.mark.parametrize(
    ("lasted", "ended_ago", "stops_the_pod"),
    [(10, 2700, False), (1200, 2700, False), (1200, 30, True), (7200, 1700, True)],
)
def test_a_ports_burst_stops_pods_only_while_it_goes_on(lasted, ended_ago, stops_the_pod):
    burst = ReportedFinding(
        code="PortErrors",
        verdict="unhealthy",
        message="symbol errors",
        condition=Condition.RDMA_PORT,
        remedy="wait",
        part=Part(device="mlx5_0", pci=OWN.adapters[0]),
        episodic=True,
        since=0,
        last_seen=lasted,
    )

    faults = NodeState(report=Report(findings=(burst,))).faults_of(
        OWN, evict_after=600, now=lasted + ended_ago
    )

    assert bool(faults) == stops_the_pod


def test_the_old_drivers_baselines_do_not_count_under_a_new_one():
    old = NodeType(model="H100", gpus=4, driver="570.1")
    baselines = Baselines({old.id: frozenset(["nccl-loopback.256mib.2gpu.local.runner"])})

    def known_with(driver):
        known = NodeState(
            "uid", GpuNodeSpec(node_type=old), Report(driver_version=driver), baselines=baselines
        )
        return len(known.facts(OWN).baselines)

    assert (known_with("570.1"), known_with("580.2")) == (1, 0)


def test_a_confirmed_failure_counts_for_its_gpu_but_a_claim_does_not():
    model = Model()
    model.claim("n0", finished=True, code="WrongSums")
    assert node_state(model).faults_of(OWN, evict_after=600, now=0) == []

    model.answer("n0", "unhealthy", GPUS[:1], code="WrongSums")

    assert [
        (fault.code, fault.part.uuid) for fault in node_state(model).faults_of(OWN, evict_after=600, now=0)
    ] == [("WrongSums", GPUS[0])]
    assert node_state(model).faults_of(Devices(gpus=GPUS[1:]), evict_after=600, now=0) == []


def test_maintenance_stops_no_pod_but_no_earlier_pass_is_trusted():
    model = Model()
    model.hold("n0")

    known = node_state(model)

    assert (known.spec.state, known.is_calm, known.driver_must_be_free) == ("Maintenance", False, False)
    assert known.faults_of(OWN, evict_after=600, now=0) == []


def test_a_fault_during_maintenance_still_fails_a_check():
    model = Model()
    model.hold("n0")
    model.settle()

    model.fail("n0", code="Xid119")

    assert [found.code for found in node_state(model).faults_of(OWN, evict_after=600, now=0)] == ["Xid119"]


class Process:
    """In place of the confined child, which needs root. The end-to-end tests have the real one."""

    def __init__(self, outcome, meanwhile):
        self.outcome, self.meanwhile = outcome, meanwhile

    def run(self, job, say, tick):
        self.meanwhile()
        return ChildMessage(outcome=self.outcome)

    def close(self, at_once):
        pass


class Node:
    def __init__(self, folder, **values):
        self.machine, self.known = Machine.create(folder / "node"), NodeState()
        (folder / "links").mkdir()
        settings = Settings.model_validate(values)
        self.policies = Policies(settings)
        self.tester = tester.Tester(settings, Host(self.machine.root), folder / "links", lambda: self.known)

    def test(self, check="nccl-loopback", namespace="", devices=OWN, **more):
        return tester.PlannedCheck(check, self.policies.of(namespace), devices, **more)

    def run(self, test, outcome=CheckOutcome(gpus=OWN.gpus), meanwhile=lambda: None):  # noqa: B008
        return self.tester.run(test, lambda: Process(outcome, meanwhile), print, lambda: None).outcome

    def reuses(self, test):
        return self.tester.recent_pass(test) is not None


def test_a_pass_is_reused_only_for_the_same_devices_and_settings(tmp_path):
    node = Node(tmp_path, injection={"namespaces": {"big": {"checks": {"ncclLoopback": {"sizeMib": 512}}}}})
    for check in ("nvml", "nccl-loopback"):
        node.run(node.test(check))

    assert node.tester.recent_pass(node.test(namespace="team", observe=True)).reused == 0
    others = [
        node.test("nvml"),
        node.test("dcgm-diag"),
        node.test(namespace="big"),
        node.test(variables={"NCCL_P2P_DISABLE": "1"}),
        node.test(devices=OWN.model_copy(update={"gpus": GPUS[1:3]})),
        node.test(devices=OWN.model_copy(update={"adapters": ("0001:11:00.0",)})),
    ]
    assert not any(map(node.reuses, others))


def release(node):
    (request := Host(node.machine.root).release_request).parent.mkdir()
    request.touch()


@pytest.mark.parametrize(
    "event",
    [
        lambda node: fault("xid-31").inject(node.machine, 7),
        lambda node: node.machine.log("NVRM: loading NVIDIA UNIX x86_64 Kernel Module  580.95.05"),
        lambda node: node.machine.reinstall_driver(),
        lambda node: setattr(node, "known", NodeState(report=Report(driver_released=True))),
        release,
    ],
)
@pytest.mark.parametrize("during", [False, True])
def test_what_clears_a_pass_also_while_it_is_being_earned(tmp_path, event, during):
    node = Node(tmp_path)

    node.run(node.test(), meanwhile=lambda: during and event(node))
    assert node.reuses(node.test()) == (not during)
    if not during:
        event(node)

    assert not node.reuses(node.test())


def test_nothing_is_reused_at_zero_or_after_an_inconclusive_run_or_without_the_kernel_log(tmp_path):
    off, unsure, blind = (
        Node(tmp_path / "a", checks={"reusePassFor": 0}),
        Node(tmp_path / "b"),
        Node(tmp_path / "c"),
    )
    blind.machine.kernel_log.unlink()

    off.run(off.test())
    unsure.run(unsure.test(), CheckOutcome.untested("TimedOut", "it hung"))
    blind.run(blind.test())

    assert not any(node.reuses(node.test()) for node in (off, unsure, blind))


def test_an_overloaded_runner_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(tester, "MAX_CONCURRENT_CHECKS", 1)
    monkeypatch.setattr(tester, "_QUEUE_TIMEOUT", 0)
    node, second = Node(tmp_path), []

    node.run(node.test(), meanwhile=lambda: second.append(node.run(node.test())))

    assert second[0].result("nvml", 0).code == "RunnerUnavailable"
