"""What healthy hosts do that the simulated machine does not do by itself."""

import shutil

import pytest

from gpugate.api.findings import Part
from gpugate.api.names import Condition
from gpugate.hardware.dcgm.health import HealthReading, Incident
from monitor.agent.host import Host
from monitor.agent.once import look_once
from monitor.agent.readings import DCGM
from sandbox.hardware.faults.ports import DOWN
from sandbox.hardware.sysfs import UP, adapter_address, gpu_address, increase, write

RDMA = Condition.RDMA_PORT


def test_a_pcie_link_that_narrows_at_rest_is_judged_by_its_width_at_work(rig):
    resting = {"gpu.pcie_generation": 1, "gpu.pcie_width": 8, "gpu.clock_reasons": 0x1}
    rig.machine.set(resting)
    assert rig.wait(100).codes() == []

    rig.machine.set({"gpu.pcie_generation": 5, "gpu.pcie_width": 16, "gpu.1.pcie_width": 8})
    assert rig.wait(30).codes() == ["PcieWidthReduced"]

    rig.machine.set(resting)
    rig.restart()
    assert rig.wait(100).codes() == ["PcieWidthReduced"]


def test_a_busy_gpu_whose_link_lost_both_speed_and_width_is_not_resting(rig):
    rig.machine.set({"gpu.1.pcie_generation": 1, "gpu.1.pcie_width": 4, "gpu.1.clock_reasons": 0})

    assert rig.wait(30).codes() == ["PcieWidthReduced"]


@pytest.mark.parametrize(
    ("text", "status"),
    [("GPU 0's NvLink link 0 is currently down", "False"), ("GPU 0: Fabric State is Failed (4).", "True")],
)
def test_dcgm_failing_a_card_that_has_no_bridge_is_no_fault(new_rig, text, status):
    rig = new_rig(model="a100-pcie", gpus=1, dcgm={"addresses": ["127.0.0.1:1"]}).poll()
    reading = HealthReading((Incident(Part(pci=gpu_address(0)), "NVLINK system", True, text),))

    for later in (1, 100):
        rig.monitor.observe(DCGM, reading, rig.now + later)

    assert rig.status(Condition.DCGM) == status


def test_the_fabric_is_seen_through_a_driver_that_has_only_the_first_call(new_rig):
    rig = new_rig()
    rig.machine.set({"driver.old": 1, "gpu.1.fabric_status": 999})

    assert rig.inject("nvlink-down").wait(30).codes() == ["FabricFailed", "NvLinkDown"]


def test_gpus_get_time_to_appear_after_a_late_driver_load(new_rig):
    rig = new_rig().inject("driver-unloaded").poll()

    rig.clear("driver-unloaded").inject("gpu-missing")

    assert rig.wait(60).reason(Condition.DEVICE) == "GpusStarting"
    assert rig.poll(300).poll(30).codes() == ["GpuMissing"]


def test_an_old_failure_to_initialise_a_gpu_that_now_answers_is_no_fault(new_rig):
    rig = new_rig()
    rig.machine.log("NVRM: GPU 0000:34:00.0: RmInitAdapter failed! (0x62:0x40:2168)")

    findings, report = look_once(rig.settings, Host(rig.machine.root))

    assert not report.findings
    assert "GpuInitFailed" in [finding.code for finding in findings]


def test_slower_storage_cards_with_the_data_cards_chip_are_not_their_peers(new_rig):
    rig = new_rig(ports=6)
    rig.monitor.facts.offers_rdma = True
    for index in range(6):
        write(rig.machine.sysfs.port(index).parents[1], {"board_id": "storage" if index > 3 else "data"})

    rig.inject("port-slow", 1).inject("port-slow", 4).inject("port-slow", 5)

    assert [finding.part.device for finding in rig.wait(30).faults()] == ["mlx5_1"]


def test_an_interface_that_pods_borrow_again_and_again_is_not_flapping(new_rig):
    rig = new_rig(fabric="roce").poll()
    sysfs, changes = rig.machine.sysfs, rig.machine.sysfs.carrier_changes(2)
    for _ in range(8):
        shutil.rmtree(changes.parent)
        rig.poll(30)
        write(changes.parent, {changes.name: 4})
        write(sysfs.port(2), DOWN)
        rig.poll(5)
        increase(changes, 1)
        write(sysfs.port(2), UP)
        rig.poll(5)

    assert rig.codes() == []


def test_a_reload_of_one_rdma_driver_beside_another_and_the_training_after_it_are_no_fault(new_rig):
    rig = new_rig()
    sysfs = rig.machine.sysfs
    sysfs.add_adapter(4, fabric="efa")
    rig.poll()
    for index in range(4):
        (sysfs.infiniband / sysfs.adapter_name(index)).unlink()
    assert (rig.wait(1000).status(RDMA), rig.reason(RDMA)) == ("Unknown", "RdmaDriverNotLoaded")

    for index in range(4):
        sysfs.add_adapter(index)
    write(sysfs.port(0), DOWN)
    assert (rig.wait(60).status(RDMA), rig.reason(RDMA)) == ("Unknown", "PortsTraining")
    assert rig.poll(300).poll(30).codes() == ["PortDown"]


def test_a_virtual_function_that_complains_as_it_is_taken_away_is_no_fault(new_rig):
    rig = new_rig()
    (rig.machine.sysfs.function(adapter_address(2)) / "physfn").symlink_to("../parent")

    rig.poll().inject("port-vanished").poll().inject("mlx5-dead")

    assert rig.poll().codes() == []
