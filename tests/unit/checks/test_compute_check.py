"""The `compute` check, with its own kernels run by the stand-in driver."""

import re

import numpy as np
import pytest

from gpugate.hardware.compute.problems import FORMATS, REPEATS, SETS, problem
from sandbox.hardware.faults import fault
from tests.unit.checks.container import run


def defect(gpu, **keys):
    return {f"gpu.{gpu}.{key}": value for key, value in keys.items()}


def test_healthy_gpus_pass_with_a_new_seed_each_time_and_report_their_speeds(machine):
    machine.set(defect(5, speed=0.8, pcie_share=0.5, power_limit_milliwatts=300_000))

    first, second = (run(machine, "compute", [4, 5]) for _ in range(2))

    speeds = first.result.speeds
    assert (first.outcome, speeds.watts) == ((0, "healthy", ""), (400, 300))
    assert [round(figures[1] / figures[0], 2) for figures in speeds.figures.values()] == [
        0.8,
        0.8,
        1,
        0.5,
        0.5,
    ]
    assert first.result.seed != second.result.seed
    assert f"the seed {first.result.seed}" in first.log
    assert re.search(r"SMs of each GPU .*BF16 products: [\d,.]+ to [\d,.]+ GFLOPS", first.result.message)


def test_a_single_gpu_gets_one_speed_and_not_a_range(machine):
    message = run(machine, "compute", [4]).result.message

    assert re.search(r"SMs of the GPU .*BF16 products: [\d,.]+ GFLOPS", message), message


@pytest.mark.parametrize("form", [form.name for form in FORMATS])
def test_a_failure_names_the_gpu_the_sm_and_the_format(machine, form):
    machine.set(defect(5, bad_sm=3, bad_bit=0, stuck_at=0, bad_format=form.lower()))

    ended = run(machine, "compute", [4, 5])

    assert (ended.outcome, ended.result.failed) == ((86, "unhealthy", "WrongAnswer"), (machine.uuids()[5],))
    assert f"on SM 3, in {form} (seed {ended.result.seed})" in ended.result.message


def test_one_flip_in_one_operation_is_found(machine):
    machine.set(defect(4, bad_sm=1, bad_bit=30, flip_in=900))

    ended = run(machine, "compute", [4], node={"baselines": ["compute.quick.1gpu.local.pod"]})
    assert ended.outcome == (86, "unhealthy", "WrongAnswer")


def test_a_stuck_bit_in_memory_is_found_and_placed(machine):
    fault("bad-word").inject(machine, 4)

    ended = run(machine, "compute", [4, 5])

    assert (ended.outcome, ended.result.failed) == ((86, "unhealthy", "WrongMemory"), (machine.uuids()[4],))
    assert f"at {8 * 4242:#x}, in the bits 0x1" in ended.result.message


@pytest.mark.parametrize(
    ("state", "outcome"),
    [
        ({"gpu.bad_sm": -2, "gpu.stuck_at": 1}, (0, "inconclusive", "AllWrongAlike")),
        ({"gpu.bad_word": 7}, (0, "inconclusive", "AllWrongAlike")),
        ({"gpu.sms_reached": 5}, (0, "inconclusive", "SmsNotReached")),
        ({"gpu.5.cuda_error": 700}, (0, "inconclusive", "ComputeFailed")),
        ({"gpu.5.bad_sm": -2, "gpu.stuck_at": 1}, (86, "unhealthy", "WrongAnswer")),
    ],
)
def test_what_may_be_gpugates_own_mistake_is_inconclusive(machine, state, outcome):
    machine.set(state)

    assert run(machine, "compute", [4, 5]).outcome == outcome


@pytest.mark.parametrize(
    ("model", "more", "state", "code"),
    [
        ("t4", {}, {}, "GpuTooOld"),
        ("h100", {"shared": True}, {}, "SharedGpu"),
        ("a100", {}, {"gpu.mig": 1}, "SharedGpu"),
    ],
)
def test_older_gpus_slices_and_shared_gpus_are_not_run(new_machine, model, more, state, code):
    machine = new_machine(model)
    machine.set(state)

    ended = run(machine, "compute", [0], checks={"onInconclusive": "block"}, **more)

    assert (ended.status, ended.result.code, ended.result.not_run) == (0, code, True)


@pytest.mark.parametrize(
    "form", [form for form in FORMATS if form.sum == "float32"], ids=lambda form: form.name
)
def test_no_order_of_adding_can_round(form):
    """Even the sum of the terms' sizes fits into 24 bits of the smallest unit among them."""
    count = SETS * 2 * form.side * form.depth
    for seed in range(50):
        raw = np.frombuffer(problem(form, seed), "uint16" if form.name == "BF16" else form.operand, 2 * count)
        values = (raw.astype("uint32") << 16).view("float32") if form.name == "BF16" else raw
        fractions, exponents = np.frexp(values.astype(float).reshape(2, SETS, 2, form.side, form.depth))
        whole = (fractions * 2**53).astype("int64")
        units = np.where(whole, np.ldexp((whole & -whole).astype(float), exponents - 53), np.inf)
        a, b = np.abs(np.ldexp(fractions, exponents)) / units.min(axis=-1, keepdims=True)
        assert REPEATS * np.einsum("sarx,sbcx->sabrc", a, b).max() < 2**24


def test_each_adapter_is_timed_by_itself_in_a_survey(machine):
    fault("adapter-slow").inject(machine, 3)

    ended = run(machine, "nccl-loopback", rdma=True, survey=True, checks={"ncclLoopback": {"sizeMib": 32}})

    speeds = {adapter.name: adapter.busbw for adapter in ended.result.speeds.adapters}
    assert (ended.status, len(speeds), round(speeds["mlx5_3"] / speeds["mlx5_2"], 1)) == (0, 8, 0.6)


def test_a_gpu_with_no_free_memory_is_not_blamed_and_the_message_names_no_module(machine):
    machine.set(defect(4, cuda_out_of_memory=1))

    done = run(machine, "compute", [4])

    assert done.outcome == (0, "inconclusive", "ComputeFailed")
    assert "did not finish: CudaError: CUDA_ERROR_OUT_OF_MEMORY" in done.result.message
