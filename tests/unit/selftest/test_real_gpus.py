"""Today's readers and judges on what real, healthy GPUs have answered.

Each folder in `captures/` is the unedited output of `gpugate selftest --save` on a virtual machine with one
GPU. In the `busy` ones, PyTorch kept the GPU at its power limit. Before `h100-after-crashes`, one program
failed an assertion on the GPU, and another wrote to a bad address.
"""

import json
from pathlib import Path

import pytest

from gpugate.api.findings import overall
from gpugate.api.speeds import Metric
from gpugate.fleet.outliers import Reading, awaits_second_look, outliers, record
from gpugate.hardware.nvml.judges import headroom, judge_snapshot
from tests.unit.selftest.replay import replay_nvml, replay_others

CAPTURES = Path(__file__).with_name("captures")
H100, H200 = "NVIDIA H100 80GB HBM3", "NVIDIA H200"
# The model, the temperature, the headroom, the PCIe replays and the number of processes.
READINGS = {
    "h100": (H100, 46, 41, 0, 0),
    "h100-busy": (H100, 62, 27, 0, 1),
    "h100-after-crashes": (H100, 47, 41, 0, 0),
    "h200": (H200, 51, 39, 44, 0),
    "h200-busy": (H200, 66, 21, 44, 1),
}


@pytest.mark.parametrize("capture", sorted(path.name for path in CAPTURES.iterdir()))
def test_a_healthy_gpu_is_read_whole_and_has_no_fault(capture, monkeypatch):
    snapshot = replay_nvml(CAPTURES / capture, monkeypatch)
    (gpu,) = snapshot.gpus
    others = replay_others(CAPTURES / capture, snapshot.gpus)

    seen = (gpu.name, gpu.temperature, headroom(gpu), gpu.pcie_replays, len(gpu.processes))
    assert seen == READINGS[capture]
    assert (gpu.slowdown_margin, gpu.pcie_generation, gpu.pcie_width) == (-2, 5, 16)
    assert (gpu.uncorrected_errors, gpu.remap_failed, gpu.sram_exceeded) == (0, False, False)
    assert judge_snapshot(snapshot) == []
    assert {overall(findings) for findings in others.values()} == {"healthy"}


def test_a_gpu_at_its_power_limit_is_slowed_only_by_software(monkeypatch):
    (gpu,) = replay_nvml(CAPTURES / "h100-busy", monkeypatch).gpus

    assert (gpu.clock_reasons, gpu.power_milliwatts) == (0x4, 695_035)  # 0x4 is the software power cap


def test_an_sxm_gpu_that_is_passed_through_alone_has_no_links_and_no_fabric(monkeypatch):
    (gpu,) = replay_nvml(CAPTURES / "h200", monkeypatch).gpus

    assert (gpu.links, gpu.fabric) == ([], None)


def test_the_xids_of_a_jobs_own_bugs_are_seen_and_do_not_count_against_the_node(monkeypatch):
    folder = CAPTURES / "h100-after-crashes"
    findings = replay_others(folder, replay_nvml(folder, monkeypatch).gpus)["kernel-log.txt"]

    xids = {finding.code: finding.verdict for finding in findings if finding.code.startswith("Xid")}
    assert xids == {"Xid43": "healthy", "Xid31": "healthy"}


def test_the_speeds_of_two_healthy_h100s_differ_too_little_to_count_as_slow():
    runs = [
        step["speeds"]["figures"]
        for capture in ("h100", "h100-after-crashes")
        for step in json.loads((CAPTURES / capture / "selftest.json").read_text())["steps"]
        if step.get("speeds")
    ]
    parts, doubts = {}, []
    for figures in runs * 2:
        readings = [Reading("gpu", H100, Metric(metric), value) for metric, (value,) in figures.items()]
        parts = record(parts, readings, lambda kind, metric: [run[metric][0] for run in runs])
        doubts.append(awaits_second_look(parts) or bool(outliers(parts)))

    assert doubts == [False] * 8
