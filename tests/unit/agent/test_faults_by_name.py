"""Each fault of the sandbox is caught and clears when it should, and no look-alike is taken for one."""

import time

import pytest

from gpugate.api.names import Condition
from sandbox.hardware.faults import gpus, kernel_log, ports

DEVICE, MEMORY, THERMAL, POWER, LINK, XID, _, RDMA, _ = Condition

# The condition, reason, remedy, debounce, and what ends it.
CAUGHT = {
    "gpu-lost": (DEVICE, "GpuLost", "reboot", 2, "reboot"),
    "gpu-missing": (DEVICE, "GpuMissing", "reboot", 20, "reboot"),
    "gpu-removed": (DEVICE, "GpuMissing", "reboot", 20, "clear"),
    "reset-required": (DEVICE, "ResetRequired", "reset", 2, "reset"),
    "reboot-required": (DEVICE, "RebootRequired", "reboot", 2, "reboot"),
    "ecc-uncorrected": (MEMORY, "UncorrectedEcc", "reset", 0, "reset"),
    "remap-pending": (MEMORY, "RowRemapPending", "reset", 0, "reset"),
    "remap-failed": (MEMORY, "RowRemapFailed", "replace", 0, "clear"),
    "sram-threshold": (MEMORY, "SramThresholdExceeded", "replace", 0, "clear"),
    "retired-pages": (MEMORY, "RetiredPageLimit", "replace", 0, "clear"),
    "overheat": (THERMAL, "ThermalSlowdown", "wait", 3, "clear"),
    "power-brake": (POWER, "PowerBrake", "wait", 10, "clear"),
    "hardware-slowdown": (POWER, "HardwareSlowdown", "wait", 10, "clear"),
    "nvlink-down": (LINK, "NvLinkDown", "reset", 30, "reset"),
    "fabric-failed": (LINK, "FabricFailed", "reset", 30, "reset"),
    "fabric-stuck": (LINK, "FabricTimeout", "wait", 600, "clear"),
    "pcie-narrow": (LINK, "PcieWidthReduced", "reboot", 30, "reboot"),
    "sxid-fatal": (LINK, "FatalSxid", "reboot", 0, "reboot"),
    "xid-79": (XID, "Xid79", "reboot", 0, "reboot"),
    "fallen-off-bus": (XID, "Xid79", "reboot", 0, "reboot"),
    "xid-48": (XID, "Xid48", "reset", 0, "reset"),
    "xid-119": (XID, "Xid119", "reset", 0, "reset"),
    "xid-149": (XID, "Xid149", "reset", 0, "reset"),
    "xid-173": (XID, "Xid173", "reboot", 0, "reboot"),
    "xid-175": (XID, "Xid175", "reset", 0, "reset"),
    "pcie-fatal": (DEVICE, "PcieFatalError", "reboot", 0, "reboot"),
    "efa-dead": (RDMA, "AdapterQueueDead", "reboot", 0, "reboot"),
    "mlx5-broken": (RDMA, "AdapterHardwareError", "reboot", 0, "reboot"),
    "xid-154": (XID, "Xid154", "reset", 0, "clear"),
    "port-down": (RDMA, "PortDown", "wait", 30, "clear"),
    "port-init": (RDMA, "PortStuckInInit", "wait", 30, "clear"),
    "port-slow": (RDMA, "PortSlow", "wait", 30, "clear"),
    "port-vanished": (RDMA, "PortVanished", "wait", 30, "clear"),
    "flapping-port": (RDMA, "PortFlapping", "wait", 0, 1800),
    "port-errors": (RDMA, "PortErrors", "wait", 0, 3600),
    "mlx5-dead": (RDMA, "AdapterFirmwareDead", "reboot", 0, "reboot"),
    "bnxt-dead": (RDMA, "AdapterFirmwareFailed", "none", 0, "reboot"),
    "xid-45-after-fatal": (XID, "EarlierFatalXid", "none", 0, "reboot"),
}
# These name no part. The condition and the reason.
OF_THE_NODE = {
    "driver-crash": (DEVICE, "GpuDriverCrash"),
    "driver-lockup": (DEVICE, "GpuDriverLockup"),
    "mlx5-crash": (RDMA, "AdapterDriverCrash"),
    "mlx5-lockup": (RDMA, "AdapterDriverLockup"),
    "host-memory-error": (DEVICE, "HostMemoryError"),
}
# The warning that each leaves.
HARMLESS = {
    "ecc-history": None,
    "warm": "ThermalWarning",
    "bad-margin": None,
    "power-cap": None,
    "nvlink-asleep": None,
    "pcie-idle": None,
    "xid-13": "Xid13",
    "xid-31": "Xid31",
    "xid-94": "Xid94",
    "xid-nonfatal": "Xid145",
    "xid-unknown": "UnknownXid",
    "sxid-nonfatal": "Sxid",
    "port-bounce": None,
    "pcie-nonfatal": "PcieError",
    "interface-off": None,
    "interface-in-pod": None,
    "adapter-in-pod": None,
    "driver-stall": "DriverStall",
    "unrelated-crash": "OtherKernelError",
    "host-memory-corrected": "HostMemoryCorrected",
}
NO_DRIVER = ("driver-unloaded", "driver-upgrade")
RATES = {"nvlink-errors": "NvLinkErrors", "pcie-replays": "PcieReplays"}


def test_every_fault_of_the_sandbox_is_tried():
    offered = {fault.name for module in (gpus, kernel_log, ports) for fault in module.FAULTS}
    tried_alone = ("nvml-hang", "refuses-work", "amd-gpu-error")

    assert offered == {*CAUGHT, *OF_THE_NODE, *HARMLESS, *NO_DRIVER, *RATES, *tried_alone}


@pytest.mark.parametrize("name", CAUGHT)
def test_a_fault_is_caught_outlives_a_restart_and_clears(rig, name):
    condition, code, remedy, debounce, end = CAUGHT[name]
    rig.inject(name)
    if code == "GpuMissing":  # NVML counts its GPUs only when it starts
        rig.restart()

    rig.poll()
    if debounce:
        assert rig.poll(debounce - 0.5).status(condition) != "True"
        rig.poll(0.6)
    assert (rig.status(condition), rig.reason(condition)) == ("True", code)
    (finding,) = (found for found in rig.faults() if found.code == code)
    assert finding.remedy == remedy
    assert finding.part.pci
    if condition is RDMA:
        assert finding.part.device == "mlx5_2"
    elif code != "FatalSxid":
        assert finding.part.uuid == rig.machine.uuids()[2]
        assert finding.part.serial == rig.machine.state()["gpu.2.serial"]

    rig.restart()
    assert rig.status(condition) == "True"
    assert rig.wait(100).status(condition) == "True"

    match end:
        case "reset":
            rig.reset_gpus()
        case "reboot":
            rig.reboot()
        case "clear":
            rig.clear(name).poll().poll()
        case calm:
            rig.wait(calm)
    rig.wait(30)
    assert rig.faults() == ()
    assert rig.status(condition) == "False"


@pytest.mark.parametrize("ending", ["reboot", "acknowledge"])
@pytest.mark.parametrize("name", OF_THE_NODE)
def test_a_fault_of_the_whole_node_stays_until_a_reboot_or_a_release(rig, name, ending):
    condition, code = OF_THE_NODE[name]

    rig.inject(name).wait(5000).restart()
    assert (rig.poll().status(condition), rig.reason(condition)) == ("True", code)

    getattr(rig, ending)()
    assert rig.wait(30).status(condition) == "False"


@pytest.mark.parametrize("name", HARMLESS)
def test_a_look_alike_is_no_fault(rig, name):
    rig.inject(name).wait(1000)

    assert {reading.status for kind, reading in rig.monitor.conditions().items() if "Dcgm" not in kind} == {
        "False"
    }
    assert {warning.code for warning in rig.warnings} == {HARMLESS[name]} - {None}


@pytest.mark.parametrize("name", NO_DRIVER)
def test_an_absent_driver_is_unknown_and_clears_no_fault(rig, name):
    rig.inject("overheat").wait(5)

    rig.clear("overheat").inject(name).wait(1000)
    assert rig.codes() == ["ThermalSlowdown"]
    assert {rig.status(condition) for condition in (DEVICE, MEMORY, POWER, LINK)} == {"Unknown"}
    assert rig.reason(DEVICE) == "DriverNotLoaded"
    assert len(rig.report().gpus) == 4

    rig.clear(name).wait(10)
    assert {rig.status(condition) for condition in (DEVICE, MEMORY, THERMAL, POWER, LINK)} == {"False"}


@pytest.mark.parametrize("name", RATES)
def test_a_link_that_keeps_erring_is_caught_and_clears(new_rig, name):
    limits = {"errorWindow": 2, "errorDebounce": 3, "maxCrcErrors": 100, "pcieReplayFactor": 0.1}
    rig = new_rig(agent={"link": limits}).poll().inject(name)

    for _ in range(5):
        time.sleep(0.05)  # the stand-in's counters rise by the real clock
        rig.poll()
    assert rig.codes() == [RATES[name]]

    rig.clear(name).poll(5).wait(40)
    assert rig.status(LINK) == "False"


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_gpu_that_refuses_work_with_no_xid_is_a_fault_until_it_is_reset(rig, by_hand):
    assert rig.inject("refuses-work").wait(1000).codes() == ["ResetRequired"]

    if by_hand:
        rig.inject("reset-required").poll()
        rig.clear("reset-required").clear("refuses-work")
    else:
        rig.reset_gpus()

    assert rig.wait(10).faults() == ()
