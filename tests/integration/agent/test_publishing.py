import time

from gpugate.kube.client import GPUNODES, NODES, STRATEGIC_PATCH
from monitor.agent.watches import WATCHES
from sandbox.hardware.faults.kernel_log import xid_line
from sandbox.shell import wait_for
from tests.integration.controller.rig import unready

WRITES = 'gpugate_agent_writes_total{result="ok",target="%s"}'


def test_a_hot_gpu_shows_in_the_condition_the_report_events_and_metrics(node):
    node.start()
    statuses = {name: condition["status"] for name, condition in node.conditions().items()}
    assert statuses.pop("GpuDcgmFault") == "Unknown"
    assert set(statuses.values()) == {"False"}
    report = wait_for("the inventory", lambda: (found := node.report()).gpus and found.ports and found)
    assert [gpu.uuid for gpu in report.gpus] == node.machine.uuids()
    assert len(report.ports) == 8
    assert report.boot_id == node.machine.boot_id_file.read_text().strip()

    node.inject("overheat", 3)
    hot = report.gpus[3]
    message = node.expect("GpuThermalFault", "True", "ThermalSlowdown")["message"]
    assert all(text in message for text in (hot.uuid, hot.pci, hot.serial, "91 C", "remedy: wait"))
    (finding,) = wait_for("the finding", lambda: node.report().findings)
    assert (finding.part.uuid, finding.remedy) == (hot.uuid, "wait")
    assert node.metric(f'gpugate_gpu_temperature_celsius{{gpu="{hot.uuid}"}}') == 91
    assert node.metric('gpugate_faults{condition="GpuThermalFault"}') == 1
    assert node.metric('gpugate_faults{condition="GpuXidFault"}') == 0
    assert [watch.name for watch in node.report().watches if not watch.armed] == ["dcgm"]

    node.clear("overheat", 3)
    node.expect("GpuThermalFault", "False")
    wait_for(
        "both Events", lambda: {e["reason"] for e in node.events()} == {"ThermalSlowdown", "FaultCleared"}
    )


def test_an_idle_agent_writes_only_to_restore_what_others_undid(node, cluster):
    foreign = {"type": "KernelDeadlock", "status": "True", "reason": "Theirs"}
    cluster.api.patch(f"{NODES}/{node.name}/status", {"status": {"conditions": [foreign]}}, STRATEGIC_PATCH)
    node.start()
    wait_for("a full report", lambda: sum(watch.armed for watch in node.report().watches) == len(WATCHES) - 1)
    node.expect("GpuDcgmFault", "Unknown", "NothingToWatch")
    time.sleep(0.5)
    before = (node.metric(WRITES % "conditions"), node.metric(WRITES % "report"))
    node.machine.set({"gpu.temperature": 60})
    time.sleep(1)
    assert (node.metric(WRITES % "conditions"), node.metric(WRITES % "report")) == before

    silent = {"type": "GpuXidFault", "status": "Unknown"}
    cluster.api.patch(f"{NODES}/{node.name}/status", {"status": {"conditions": [silent]}}, STRATEGIC_PATCH)
    node.expect("GpuXidFault", "False")
    cluster.api.delete(f"{GPUNODES}/{node.name}")
    node.create_gpunode()
    wait_for("the report in the new GpuNode", lambda: node.report().gpus)
    assert cluster.condition(node.name, "KernelDeadlock") == "True"


def test_the_heartbeat_moves_and_the_transition_time_does_not(node):
    node.start(heartbeat=0.5)
    first, beat = node.conditions()["GpuXidFault"], wait_for("a report", lambda: node.report().heartbeat)
    wait_for(
        "a beat", lambda: node.conditions()["GpuXidFault"]["lastHeartbeatTime"] > first["lastHeartbeatTime"]
    )
    wait_for("the report's beat", lambda: node.report().heartbeat > beat)
    assert node.conditions()["GpuXidFault"]["lastTransitionTime"] == first["lastTransitionTime"]


def test_a_flood_costs_few_writes_and_events_and_its_fatal_line_is_caught(node):
    node.start().expect("GpuDcgmFault", "Unknown", "NothingToWatch")
    before = node.metric(WRITES % "conditions"), node.metric("process_resident_memory_bytes")
    noise = [
        f"NVRM: Xid (PCI:{n:04x}:01:00): 13, pid={n}, name=train, Graphics Exception" for n in range(15_000)
    ]
    node.machine.log(*noise, xid_line(2, 119, "Timeout"), *noise, xid_line(5, 62, "halted"))

    wait_for(
        "both faults", lambda: [finding.code for finding in node.report().findings] == ["Xid119", "Xid62"]
    )
    node.expect("GpuXidFault", "True", "Xid119")
    wait_for("the fault's Event", lambda: any(event["reason"] == "Xid62" for event in node.events()))
    assert len(node.events()) <= 12
    assert node.metric(WRITES % "conditions") - before[0] <= 5  # two faults, and slack for races
    assert node.metric("process_resident_memory_bytes") - before[1] < 10 << 20


def test_an_agent_without_its_rights_is_alive_but_not_ready_until_it_has_them_again(cluster, node):
    node.start()
    cluster.api.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/gpugate-agent")
    try:
        node.inject("overheat", 3)

        wait_for("it to say so", lambda: "may not write its conditions" in unready(node.agent))
        assert (node.agent.fetch("/healthz"), node.metric("gpugate_api_problems") > 0) == ("ok\n", True)
    finally:
        cluster.apply_chart()
    node.agent.wait_until_ready()
