import pytest

from gpugate.api.names import Condition
from sandbox.hardware.models import MODELS

DEVICE, MEMORY, THERMAL, POWER, LINK, *_ = Condition


@pytest.mark.parametrize("model", MODELS)
def test_every_model_is_healthy_when_healthy_and_too_hot_at_its_own_limit(new_rig, model):
    rig = new_rig(model=model, gpus=3).wait(1000)
    assert {rig.status(condition) for condition in (DEVICE, MEMORY, THERMAL, POWER, LINK)} == {"False"}

    limit = {"t4": 93, "l40s": 90, "b200": 91}.get(model, 89)
    rig.machine.set({"gpu.1.temperature": limit - 1, "gpu.1.clock_reasons": 0x20})
    assert rig.wait(10).codes() == []
    rig.machine.set({"gpu.1.temperature": limit})
    assert rig.wait(10).codes() == ["ThermalSlowdown"]


def test_a_brief_crossing_is_no_fault_but_a_gpu_that_keeps_crossing_is(rig):
    for _ in range(3):
        rig.inject("overheat").poll().poll().clear("overheat").poll().poll().poll()
    assert rig.codes() == []

    for _ in range(3):
        rig.inject("overheat").poll().clear("overheat").poll()
    assert rig.codes() == ["ThermalSlowdown"]
    assert rig.poll(8).status(THERMAL) == "True"
    assert rig.poll(3).status(THERMAL) == "False"


def test_the_fault_margin_makes_a_warm_gpu_a_fault(new_rig):
    assert new_rig(agent={"thermal": {"faultMargin": 4}}).inject("warm").wait(5).codes() == [
        "ThermalSlowdown"
    ]


def test_a_signal_that_a_gpu_lacks_is_unknown_with_its_cause(rig):
    rig.machine.set({"gpu.slowdown_margin": None, "gpu.clock_reasons": None, "gpu.ecc": 0, "gpu.mig": 1})

    rig.poll()

    assert [rig.reason(condition) for condition in (THERMAL, POWER, MEMORY)] == [
        "NoThermalLimit",
        "NoClockEvents",
        "EccUnavailable",
    ]
    (memory,) = (watch for watch in rig.report().watches if watch.name == "memory")
    assert not memory.armed
    assert "ECC is off" in memory.reason


def test_an_old_driver_is_read_through_its_older_calls(new_rig):
    rig = new_rig(model="a100")
    rig.machine.set({"driver.old": 1, "gpu.recovery_action": None})

    rig.poll().inject("power-brake").inject("nvlink-down").wait(30)

    assert rig.codes() == ["NvLinkDown", "PowerBrake"]


def test_a_gpu_that_was_lost_before_the_agent_started_is_named_by_its_address(new_rig):
    rig = new_rig().inject("gpu-lost").wait(30)

    assert [(finding.code, finding.part.pci) for finding in rig.faults()] == [("GpuLost", "0000:34:00.0")]
    assert rig.status(THERMAL) == "Unknown"


def test_a_lost_gpu_does_not_keep_another_gpus_fault_from_clearing(new_rig):
    rig = new_rig().inject("gpu-lost").inject("overheat", 0).wait(5)

    assert rig.clear("overheat", 0).wait(10).codes() == ["GpuLost"]


def test_an_unknown_error_is_a_lost_gpu_unless_every_gpu_has_it(rig):
    rig.machine.set({"gpu.error": 999})
    assert (rig.wait(30).status(DEVICE), rig.reason(DEVICE)) == ("Unknown", "NvmlFailed")

    rig.machine.set({"gpu.error": None, "gpu.1.error": 999})
    assert rig.wait(30).codes() == ["GpuLost"]


def test_a_lost_gpu_that_turns_into_a_missing_one_never_looks_healthy(rig):
    rig.inject("gpu-lost").wait(5).inject("gpu-missing").restart()

    assert [rig.poll(5).status(DEVICE) for _ in range(6)] == ["True"] * 6
    assert rig.codes() == ["GpuMissing"]


def test_a_machine_with_no_gpu_is_not_green(new_rig):
    assert new_rig(gpus=0).wait(1000).reason(DEVICE) == "NoGpus"


def test_fewer_gpus_than_configured_is_a_fault(new_rig):
    (finding,) = new_rig(agent={"device": {"expectedGpus": 8}}).wait(30).faults()

    assert finding.evidence == "NVML shows 4 of 8 GPUs"


def test_gpus_get_time_to_appear_after_a_boot_and_are_found_when_they_do(rig):
    rig.reboot(uptime=10)

    assert (rig.inject("gpu-missing").wait(60).status(DEVICE), rig.reason(DEVICE)) == (
        "Unknown",
        "GpusStarting",
    )
    assert rig.clear("gpu-missing").poll().poll().status(DEVICE) == "False"


def test_a_gpu_lent_to_a_virtual_machine_is_not_missing(rig):
    rig.machine.sysfs.add_gpu(2, driver="vfio-pci")
    rig.inject("gpu-missing").restart()

    assert rig.wait(100).status(DEVICE) == "False"


def test_gpus_that_come_back_at_other_addresses_are_not_missing(rig):
    for index in range(4):
        rig.machine.sysfs.remove_gpu(index)
        rig.machine.sysfs.add_gpu(index + 4)
        rig.machine.set({f"gpu.{index}.bus": 0x18 + 0x0E * (index + 4)})
    rig.reboot()

    assert rig.wait(100).status(DEVICE) == "False"


@pytest.mark.parametrize("name", ["gpu-removed", "nvlink-down", "pcie-narrow"])
def test_only_an_operator_can_make_lesser_hardware_the_baseline(rig, name):
    rig.inject(name).restart()
    assert rig.wait(30).codes()

    rig.acknowledge()
    assert rig.wait(30).codes()
    rig.acknowledge(accepted=True)
    assert rig.poll().codes() == []
    rig.restart()
    assert {rig.wait(100).status(condition) for condition in (DEVICE, THERMAL, LINK)} == {"False"}


def test_links_that_train_after_a_boot_are_unknown_until_the_grace_ends(rig):
    rig.reboot(uptime=10)
    rig.machine.set({"gpu.link.state": 0, "gpu.fabric_state": 2})
    assert rig.wait(200).status(LINK) == "Unknown"

    rig.machine.set({"gpu.link.state": None, "gpu.fabric_state": 3, "gpu.1.link.0.state": 0})
    assert (rig.poll().status(LINK), rig.reason(LINK)) == ("Unknown", "LinksTraining")
    assert rig.poll(100).poll(30).codes() == ["NvLinkDown"]


def test_a_link_that_drops_once_all_have_come_up_gets_no_grace_even_across_a_restart(rig):
    rig.reboot(uptime=10)
    rig.poll().restart()

    assert rig.inject("nvlink-down").wait(30).codes() == ["NvLinkDown"]


def test_links_that_do_not_answer_yet_are_still_coming_up(rig):
    rig.poll().reboot(uptime=10)
    rig.machine.set({"gpu.1.nvlinks": 6})

    assert (rig.wait(200).status(LINK), rig.reason(LINK)) == ("Unknown", "LinksTraining")


def test_links_that_had_come_up_get_the_grace_again_after_a_reset(rig):
    rig.poll().reset_gpus()

    rig.inject("nvlink-down").wait(200)

    assert (rig.status(LINK), rig.reason(LINK)) == ("Unknown", "LinksTraining")


def test_a_link_that_was_dead_from_the_start_is_told_by_the_other_gpus(new_rig):
    (finding,) = new_rig(model="a100").inject("nvlink-down").wait(30).faults()

    assert finding.evidence == "11 of 12 links up; down: 3"


@pytest.mark.parametrize("state", [{"gpu.link.state": 0}, {"gpu.1.mig": 1, "gpu.1.link.state": 0}])
def test_links_that_were_never_connected_or_that_mig_turned_off_are_no_fault(new_rig, state):
    rig = new_rig(model="a100")
    rig.machine.set(state)

    assert rig.wait(1000).status(LINK) == "False"


@pytest.mark.parametrize("model", ["h100", "b200"])
def test_old_errors_one_burst_and_a_counter_reset_are_no_fault_but_a_steady_rise_is(new_rig, model):
    rig = new_rig(model=model, gpus=1)
    for count in [10**6] * 2 + [2 * 10**6] * 12 + [0] * 2:
        rig.machine.set(
            {"gpu.link.0.crc_errors": count, "gpu.link.0.recoveries": count, "gpu.pcie_replays": count}
        )
        assert rig.poll(10).codes() == []

    for step in range(1, 12):
        rig.machine.set({"gpu.link.0.recoveries": step, "gpu.pcie_replays": 40 * step})
        rig.poll(10)
    assert rig.codes() == ["NvLinkErrors", "PcieReplays"]


def test_pcie_replays_under_the_limit_are_no_fault(rig):
    for step in range(30):
        rig.machine.set({"gpu.pcie_replays": 5 * step})
        rig.poll(10)

    assert rig.codes() == []


def test_a_configured_width_catches_a_card_that_was_always_narrow(new_rig):
    rig = new_rig(model="l40s", gpus=1, agent={"link": {"minPcieWidth": 16}})

    assert rig.wait(30).codes() == ["PcieWidthReduced"]


def test_a_bridge_that_mig_on_the_other_card_takes_down_is_no_fault(new_rig):
    rig = new_rig(model="a100-pcie", gpus=2).poll()

    rig.machine.set({"gpu.link.state": 0})
    assert rig.wait(30).codes() == ["NvLinkDown"] * 2
    rig.machine.set({"gpu.1.mig": 1})
    assert rig.wait(30).codes() == []
