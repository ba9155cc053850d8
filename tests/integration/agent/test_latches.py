import pytest

from gpugate.kube.client import NODES
from gpugate.util.errors import GpugateError
from monitor.agent.watches import WATCHES
from sandbox.shell import wait_for


def restart(node):
    """Returns once the new agent has looked at everything but DCGM, which the machine lacks."""
    beat = node.report().heartbeat
    node.agent.process.start()

    def looked():
        report = node.report()
        return report.heartbeat > beat and sum(watch.armed for watch in report.watches) == len(WATCHES) - 1

    wait_for("the new agent's report", looked)


@pytest.mark.parametrize("lose_disk", [False, True])
def test_no_fault_flips_in_a_restart_and_an_old_line_does_not_return(node, cluster, lose_disk):
    state = node.machine.root / "var/lib/gpugate/agent.json"
    node.start(thermal={"debounce": 1})
    node.inject("xid-119")
    node.inject("overheat")
    node.expect("GpuThermalFault", "True")
    wait_for("both findings", lambda: len(node.report().findings) == 2)
    version = cluster.node(node.name)["metadata"]["resourceVersion"]

    node.agent.process.kill()
    node.machine.kernel_log.write_text("")  # the ring has wrapped
    node.machine.log("usb 1-1: new device", "usb 1-1: disconnect")
    if lose_disk:
        state.unlink()
    restart(node)
    for event in cluster.api.watch(NODES, {"resourceVersion": version}, seconds=1):
        found = {
            condition["type"]: condition["status"]
            for condition in event["object"].get("status", {}).get("conditions", [])
        }
        assert event["type"] == "BOOKMARK" or found["GpuXidFault"] == found["GpuThermalFault"] == "True"
    node.expect("GpuXidFault", "True")

    node.inject("xid-149", 1)
    latches = wait_for(
        "both latches", lambda: len(f := [x for x in node.report().findings if x.latched]) == 2 and f
    )
    node.instruct(acknowledged=[{"key": latch.key, "through": latch.last_seen} for latch in latches])
    node.expect("GpuXidFault", "False")
    wait_for("the report", lambda: not any(finding.latched for finding in node.report().findings))
    node.instruct(acknowledged=[])
    node.agent.process.stop()
    if lose_disk:
        state.unlink()
    restart(node)
    assert not any(finding.latched for finding in node.report().findings)


def test_a_fault_seen_during_an_outage_survives_a_restart_and_ends_with_a_reboot(node, cluster):
    state = node.machine.root / "var/lib/gpugate/agent.json"
    node.start()
    server = cluster.control_plane.apiserver
    server.kill()
    try:
        node.inject("fallen-off-bus", 4)
        wait_for("the saved latch", lambda: state.exists() and "Xid79" in state.read_text())
        node.agent.process.kill()
        node.machine.kernel_log.write_text("")
        node.agent.process.start()
    finally:
        server.start()
    wait_for("the API server", lambda: cluster.node(node.name), 90)
    assert node.machine.uuids()[4] in node.expect("GpuXidFault", "True", "Xid79")["message"]

    node.machine.reboot()
    node.expect("GpuXidFault", "False")
    node.inject("xid-119")
    node.expect("GpuXidFault", "True", "Xid119")


def test_the_agent_lets_go_of_the_driver_for_a_reset_and_for_an_upgrade(node):
    node.start()
    node.inject("remap-pending")
    node.expect("GpuMemoryFault", "True", "RowRemapPending")
    with pytest.raises(GpugateError, match="in use"):
        node.machine.reset_gpus()

    node.instruct(releaseDriver=True)
    wait_for("the driver to be free", lambda: node.report().driver_released)
    node.machine.reset_gpus()
    node.expect("GpuThermalFault", "Unknown", "DriverReleased")
    node.expect("GpuMemoryFault", "True")
    node.instruct(releaseDriver=False)
    node.expect("GpuMemoryFault", "False")

    node.label({"nvidia.com/gpu-driver-upgrade-state": "pod-restart-required"})
    node.expect("GpuDeviceFault", "Unknown", "DriverReleased")
    node.machine.set({"driver.version": "590.44.01"})
    node.label({"nvidia.com/gpu-driver-upgrade-state": "upgrade-done"})
    wait_for("the new driver", lambda: node.report().driver_version == "590.44.01")
    node.expect("GpuDeviceFault", "False")


def test_it_starts_with_no_driver_and_a_hung_one_delays_no_other_watch(node):
    library = node.machine.libraries / "libnvidia-ml.so.1"
    library.rename(library.with_name("hidden"))
    node.start(nvml={"deadline": 4})
    node.expect("GpuDeviceFault", "Unknown", "DriverNotLoaded")
    library.with_name("hidden").rename(library)
    node.expect("GpuDeviceFault", "False")

    node.inject("nvml-hang")
    node.inject("xid-119")
    node.expect("GpuXidFault", "True")
    assert node.conditions()["GpuDeviceFault"]["status"] == "False"
    node.expect("GpuDeviceFault", "True", "NvmlHung")
    node.expect("GpuThermalFault", "Unknown")
    node.clear("nvml-hang")
    node.expect("GpuDeviceFault", "False")
