import time

import pytest

from gpugate.api.findings import overall
from gpugate.checking.request import CheckRequest
from gpugate.hardware.nvml.readings import Gpu, Snapshot
from preflight import nvml
from preflight.run import CheckRun
from tests.unit.checks.container import run


def test_a_neighbours_faults_and_harmless_history_do_not_count(machine):
    machine.set(
        {"gpu.0.error": 15, "gpu.1.remap_failed": 1, "gpu.clock_reasons": 0x4, "gpu.remapped_rows": 3}
    )
    ended = run(machine, "nvml", [4, 6])
    assert ended.outcome == (0, "healthy", "")
    assert ended.result.gpus == (machine.uuids()[4], machine.uuids()[6])


@pytest.mark.parametrize(
    ("key", "value", "code", "remedy"),
    [
        ("error", 15, "GpuLost", "reboot"),
        ("missing", 1, "GpuMissing", "reboot"),
        ("recovery_action", 1, "ResetRequired", "reset"),
        ("remap_failed", 1, "RowRemapFailed", "replace"),
        ("ecc_uncorrected", 2, "UncorrectedEcc", "reset"),
        ("clock_reasons", 0x8, "HardwareSlowdown", "wait"),
    ],
)
def test_a_fault_stops_the_pod_and_names_the_gpu(machine, key, value, code, remedy):
    machine.set({f"gpu.5.{key}": value})
    ended = run(machine, "nvml", [4, 5], powerDebounce=1)
    assert ended.outcome == (86, "unhealthy", code)
    assert (ended.result.failed, ended.result.remedy) == ((machine.uuids()[5],), remedy)
    assert "the node's, not your job's" in ended.log


@pytest.mark.parametrize(
    ("state", "code"),
    [
        ({"driver.error": 18}, "DriverNotLoaded"),
        ({"gpu.error": 999}, "NvmlFailed"),
        ({"gpu.fabric_state": 2}, "FabricNotReady"),
    ],
)
def test_what_cannot_be_seen_is_no_pass_and_no_fault(machine, state, code):
    machine.set(state)
    assert run(machine, "nvml", [0, 1]).outcome == (0, "inconclusive", code)


def test_a_gpu_with_ecc_off_passes_with_a_note(new_machine):
    machine = new_machine("t4", gpus=1)
    machine.set({"gpu.ecc": 0, "gpu.retired_pending": None})
    ended = run(machine, "nvml", checks={"onInconclusive": "block"})
    assert ended.outcome == (0, "healthy", "")
    assert "ECC is off" in ended.log


def test_two_replicas_of_one_gpu_are_not_a_missing_gpu(machine):
    assert run(machine, "nvml", [3], gpus=2).outcome == (0, "healthy", "")


def test_fewer_gpus_than_asked_for_are_a_fault_when_nothing_says_that_they_are_shared(machine):
    machine.set({"gpu.7.missing": 1})
    ended = run(machine, "nvml", env={"NVIDIA_VISIBLE_DEVICES": "all"})
    assert ended.outcome == (86, "unhealthy", "GpuMissing")
    assert "sees 7 of its 8" in ended.log


def test_a_container_that_sees_the_whole_node_judges_none_of_it(machine):
    machine.set({"gpu.0.remap_failed": 1})
    ended = run(machine, "nvml", [3], env={"NVIDIA_VISIBLE_DEVICES": "all"})
    assert ended.outcome == (0, "inconclusive", "TooManyGpus")


def test_a_slowdown_that_is_over_at_the_second_look_does_not_count(monkeypatch):
    readings = iter(Snapshot([Gpu(0, uuid="GPU-a", clock_reasons=reasons)]) for reasons in (0x80, 0x1))
    monkeypatch.setattr(nvml, "own_snapshot", lambda _: next(readings))
    monkeypatch.setattr(nvml, "given_count", lambda: 1)
    check = CheckRun(CheckRequest(gpus=1), deadline=time.monotonic() + 10, say=print, rdma_folder=None)
    nvml.check(check)
    assert overall(check.findings) == "healthy"
    assert next(readings, None) is None
