"""In gpugate's test pod on an empty node, slices, replicas and claimed GPUs get real CUDA work."""

import pytest

from sandbox.hardware.faults import fault
from tests.unit.checks.container import run

SUMS = "nccl-loopback.8mib.1gpu.local.pod"
KNOWN = [SUMS, "nccl-loopback.8mib.2gpu.local.pod"]
MPS = {"CUDA_MPS_PIPE_DIRECTORY": "/mps/nvidia.com/gpu/pipe"}
CUDA_CHECKS = ("nccl-loopback", "compute")


@pytest.fixture
def machine(new_machine):
    return new_machine(gpus=2)


def with_slices(machine):
    slices = [*machine.partition(0, 2), *machine.partition(1, 2)]
    return {"gpus": 4, "shared": True, "env": {"NVIDIA_VISIBLE_DEVICES": ",".join(slices)}}


def with_mps(machine):
    machine.set({"gpu.mps": 1, "gpu.mps_share": 0.34})
    return {"gpus": None, "shared": True, "env": {**MPS, "NVIDIA_VISIBLE_DEVICES": "all"}}


def with_replicas(machine):
    return {"gpus": 8, "shared": True}


def with_a_claim(machine):
    return {"gpus": None}


def with_a_slice_and_a_whole_gpu(machine):
    machine.partition(0, 2)
    return {"gpus": None, "env": {"NVIDIA_VISIBLE_DEVICES": "all"}}


OFFERS = (with_slices, with_mps, with_replicas, with_a_claim, with_a_slice_and_a_whole_gpu)


def verify(machine, check, offer, *, baselines=(), empty=True, timeout=55, **more):
    checks = {"ncclLoopback": {"sizeMib": 8, "timeout": timeout}, "nvml": {"timeout": timeout}}
    request = {"verifying": True, "node": {"empty": empty, "baselines": baselines}, "checks": checks}
    return run(machine, check, **(request | offer(machine) | more))


@pytest.mark.parametrize("check", CUDA_CHECKS)
@pytest.mark.parametrize("offer", OFFERS)
def test_a_pass_covers_every_gpu_by_its_own_uuid_and_names_its_test(machine, offer, check):
    ended = verify(machine, check, offer)

    assert ended.outcome == (0, "healthy", "")
    assert list(ended.result.gpus) == machine.uuids()
    assert {test.check for test in ended.result.tests_passed()} == {check}


@pytest.mark.parametrize("offer", OFFERS)
def test_a_dead_cuda_fails_as_on_a_whole_gpu(machine, offer):
    fault("cuda-dead").inject(machine, 0)

    ended = verify(machine, "nccl-loopback", offer, baselines=KNOWN)

    assert (ended.outcome, ended.result.remedy) == ((86, "unhealthy", "CudaFailed"), "reboot")


def test_a_dead_cuda_with_no_baseline_is_neither_blamed_nor_passed(machine):
    fault("cuda-dead").inject(machine, 0)

    result = verify(machine, "nccl-loopback", with_slices).result

    assert (result.verdict, result.no_baseline, result.not_run) == ("inconclusive", SUMS, None)
    assert result.passed is None


@pytest.mark.parametrize(
    ("check", "defect", "code"),
    [
        ("nccl-loopback", {"cuda_corrupts": 1}, "WrongSums"),
        ("nccl-loopback", {"cuda_error": 214}, "UncorrectedEcc"),
        ("nccl-loopback", {"cuda_error": 999}, "CudaFailed"),
        ("compute", {"bad_sm": 1, "bad_bit": 9, "stuck_at": 0}, "WrongAnswer"),
    ],
)
def test_a_defect_of_the_last_slice_is_found_and_blames_its_gpu(machine, check, defect, code):
    machine.set({f"gpu.1.{key}": value for key, value in (defect | {"bad_slice": 1}).items()})

    ended = verify(machine, check, with_slices)

    assert ended.outcome == (86, "unhealthy", code)
    assert ended.result.failed == (machine.uuids()[1],)


@pytest.mark.parametrize("offer", [with_slices, with_mps])
def test_a_part_of_a_gpu_gives_no_speed_and_no_baseline_for_one(machine, offer):
    loopback = verify(machine, "nccl-loopback", offer, rdma=True).result
    compute = verify(machine, "compute", offer).result

    assert (loopback.verdict, loopback.passed, loopback.busbw) == ("healthy", (SUMS,), None)
    assert "RDMA not tested" in loopback.message
    assert (compute.verdict, compute.speeds) == ("healthy", None)


def test_when_time_is_short_every_gpu_still_gets_a_slice_tested(machine):
    machine.set({"nccl.seconds": 4})

    result = verify(machine, "nccl-loopback", with_slices, timeout=16).result

    assert (result.verdict, list(result.gpus)) == ("healthy", machine.uuids())
    assert "no time for another 2 MIG slices" in result.message


def test_a_gpu_in_mig_mode_with_no_slice_is_not_covered(machine):
    machine.partition(0, 0)
    assert verify(machine, "nccl-loopback", with_a_claim).result.gpus == (machine.uuids()[1],)

    machine.partition(1, 0)
    result = verify(machine, "nccl-loopback", with_a_claim).result
    assert (result.verdict, result.code, result.not_run) == ("inconclusive", "NoSlices", None)


@pytest.mark.parametrize("check", ["nvml", "nccl-loopback"])
@pytest.mark.parametrize("offer", [with_a_claim, with_slices, with_mps])
def test_a_process_on_an_empty_node_was_left_behind(machine, offer, check):
    fault("leaked-process").inject(machine, 1)

    ended = verify(machine, check, offer, timeout=4)

    assert ended.outcome == (86, "unhealthy", "GpuNotIdle")
    assert ended.result.failed == (machine.uuids()[1],)


@pytest.mark.parametrize("offer", OFFERS)
def test_nvml_names_both_of_its_tests_and_takes_the_mps_server_for_no_leftover(machine, offer):
    result = verify(machine, "nvml", offer).result

    assert result.passed == ("nvml.status.2gpu.local.pod", "nvml.idle.1gpu.local.pod")


@pytest.mark.parametrize("unlike_a_test_pod", [{"empty": False}, {"verifying": False}])
@pytest.mark.parametrize("offer", [with_slices, with_mps])
def test_where_a_neighbour_may_be_running_no_gpu_is_loaded(machine, offer, unlike_a_test_pod):
    machine.set({"gpu.cuda_corrupts": 1})  # any all-reduce would show it

    ended = verify(machine, "nccl-loopback", offer, **unlike_a_test_pod)

    assert (ended.outcome, ended.result.not_run) == ((0, "inconclusive", "SharedGpu"), True)
