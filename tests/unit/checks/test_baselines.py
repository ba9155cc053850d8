"""What a check makes of a failure that gpugate only infers, with and without a baseline."""

import pytest

from gpugate.api.result import MAX_BYTES
from sandbox.hardware.faults import fault
from tests.unit.checks.container import run

PAIR = [0, 1]
QUICK = {"ncclLoopback": {"sizeMib": 32, "timeout": 20}}
A_FIFTH_UNDER = {"nccl.nvlink_share": 0.414}
SUMS = "nccl-loopback.32mib.2gpu.local.pod"
PASSED_BEFORE = {"baselines": [SUMS]}


def loopback(machine, given=PAIR, checks=QUICK, **more):
    return run(machine, "nccl-loopback", given, checks=checks, **more)


@pytest.mark.parametrize(
    "state",
    [
        {"cuda.init_error": 802},
        {"cuda.init_error": 801},
        {"cuda.init_error": 304},
        {"cuda.init_error": 999},
        {"gpu.cuda_error": 719},
    ],
)
def test_an_unknown_cuda_error_counts_only_with_a_baseline(machine, state):
    machine.set(state)

    without, with_one = loopback(machine), loopback(machine, node=PASSED_BEFORE)

    assert (without.outcome, without.result.no_baseline) == ((0, "inconclusive", "CudaFailed"), SUMS)
    assert "has never passed on this type of node" in without.log
    assert (with_one.outcome, with_one.result.remedy) == ((86, "unhealthy", "CudaFailed"), "reboot")
    assert with_one.log.count("Repeating, because") == 1


@pytest.mark.parametrize(
    "other",
    [
        "nccl-loopback.32mib.2gpu.local.runner",
        "nccl-loopback.32mib.4gpu.local.pod",
        "nccl-loopback.256mib.2gpu.local.pod",
        "nccl-loopback.32mib.2gpu.rdma.pod",
        "compute.32mib.2gpu.local.pod",
    ],
)
def test_a_pass_of_another_test_is_no_baseline(machine, other):
    fault("cuda-unknown-error").inject(machine, 0)

    assert loopback(machine, node={"baselines": [other]}).status == 0


def test_a_failure_that_already_counts_takes_its_baseline_from_any_place(machine):
    fault("cuda-dead").inject(machine, 0)

    counted = {"countedCodes": ["CudaFailed"]}
    in_runner = {"baselines": ["nccl-loopback.32mib.4gpu.local.runner"]}

    assert [loopback(machine, node=node).status for node in (counted, counted | in_runner)] == [0, 86]


@pytest.mark.parametrize(("variable", "passed"), [("NCCL_CUMEM_ENABLE", False), ("NCCL_IB_TC", True)])
def test_a_pass_that_the_pods_own_setting_may_have_made_possible_is_no_baseline(machine, variable, passed):
    ended = loopback(machine, env={variable: "0"}, inherited=[variable], rdma=True)

    assert (ended.result.verdict, bool(ended.result.passed)) == ("healthy", passed)
    assert not any(".rdma." in test for test in ended.result.passed or ())


def test_meeting_a_low_minimum_puts_no_higher_one_into_force(machine):
    machine.set({"nccl.rdma": "no-gpudirect"})
    baselines = loopback(machine, rdma=True).result.passed
    machine.set({"nccl.rdma": None, "nccl.rdma_share": 0.18})

    ended = loopback(machine, rdma=True, node={"baselines": baselines})

    assert "nccl-loopback.32mib-5gbps.2gpu.rdma.pod" in baselines
    assert ended.outcome == (0, "inconclusive", "RdmaBandwidthLow")


def test_another_gpu_of_the_same_run_is_a_baseline(machine):
    machine.set({"gpu.2.cuda_error": 719})

    ended = loopback(machine, [1, 2, 3])

    assert (ended.outcome, ended.result.failed) == ((86, "unhealthy", "CudaFailed"), (machine.uuids()[2],))


def test_one_pass_in_the_runner_is_enough_to_judge_a_dead_cuda_in_a_pod_of_any_size(machine):
    baselines = loopback(machine, range(8), inRunner=True).result.passed
    fault("cuda-unknown-error").inject(machine, 0)

    ended = loopback(machine, range(4), inRunner=True, node={"baselines": baselines})

    assert (ended.outcome, ended.result.failed) == ((86, "unhealthy", "CudaFailed"), ())


def test_kernels_that_hang_twice_count_with_a_baseline(machine):
    fault("nccl-hang").inject(machine, 0)

    assert loopback(machine, node=PASSED_BEFORE).outcome == (86, "unhealthy", "CudaFailed")


@pytest.mark.parametrize(
    "state",
    [
        {"cuda.init_error": 35},  # the image needs a newer driver
        {"cuda.init_error": 803},  # the driver is being upgraded
        {"gpu.cuda_out_of_memory": 1},
        {"nccl.init": "shm"},
        {"nccl.init": "crash"},
        {"nccl.hang": "init"},
    ],
)
def test_what_the_environment_can_cause_never_counts(machine, state):
    machine.set(state)

    ended = loopback(machine, checks={"ncclLoopback": {"sizeMib": 32, "timeout": 6}}, node=PASSED_BEFORE)

    assert (ended.outcome, ended.result.no_baseline) == ((0, "inconclusive", "NcclFailed"), None)


def test_a_slow_start_has_the_whole_deadline_also_with_the_pods_variables(machine):
    machine.set({"nccl.seconds": 11})
    env = {"NCCL_IB_HCA": "mlx5"}

    assert loopback(machine, env=env, inherited=list(env), node=PASSED_BEFORE).outcome == (0, "healthy", "")


def test_a_built_in_minimum_fails_a_pod_only_once_the_type_has_met_it(machine):
    passed = run(machine, "nccl-loopback").result.passed
    machine.set(A_FIFTH_UNDER)

    without = run(machine, "nccl-loopback")
    with_one = run(machine, "nccl-loopback", node={"baselines": passed})

    assert without.outcome == (0, "inconclusive", "BandwidthLow")
    assert (*without.result.passed, without.result.no_baseline) == passed
    assert with_one.outcome == (86, "unhealthy", "BandwidthLow")


@pytest.mark.parametrize("setting", [{"skipBandwidth": True}, {"minBusbw": 1}])
def test_a_pass_with_a_lower_minimum_is_no_baseline_for_the_built_in_one(machine, setting):
    assert loopback(machine, checks={"ncclLoopback": {"sizeMib": 32, **setting}}).result.passed == (SUMS,)


@pytest.mark.parametrize(
    ("state", "more"),
    [
        ({"nccl.nvlink_share": 0.1}, {"inRunner": True}),
        ({"nccl.nvlink_share": 0.1}, {"verifying": True}),
        ({"gpu.3.nccl_share": 0.4}, {}),
        (A_FIFTH_UNDER, {"checks": {"ncclLoopback": {"minBusbw": 240}}}),
    ],
)
def test_a_collapse_in_gpugates_own_test_a_lagging_link_and_the_sites_minimum_fail_at_once(
    machine, state, more
):
    machine.set(state)

    assert run(machine, "nccl-loopback", **more).outcome == (86, "unhealthy", "BandwidthLow")


def test_a_collapse_in_a_users_pod_is_left_to_gpugates_own_test(machine):
    fault("nvlink-slow").inject(machine, 0)

    assert loopback(machine).outcome == (0, "inconclusive", "BandwidthLow")


def test_gpugates_test_pod_also_passes_each_smaller_number_of_gpus_once(machine):
    first = run(machine, "nccl-loopback", verifying=True, rdma=True).result
    baselines = [str(test) for test in first.tests_passed()]
    second = run(machine, "nccl-loopback", verifying=True, node={"baselines": baselines}).result

    assert (first.also_passed["256mib"], second.also_passed) == ((2, 3, 4, 5, 6, 7), None)
    assert "nccl-loopback.256mib-243p3gbps.2gpu.local.pod" in baselines
    assert "nccl-loopback.256mib.2gpu.rdma.pod" not in baselines
    assert len(first.encode()) <= MAX_BYTES


@pytest.mark.parametrize(
    ("given", "baselines", "status"),
    [([3], [], 0), ([3], ["compute.quick.1gpu.local.pod"], 86), ([2, 3], [], 86)],
)
def test_a_wrong_answer_needs_a_baseline_too(machine, given, baselines, status):
    fault("stuck-bit").inject(machine, 3)

    ended = run(machine, "compute", given, node={"baselines": baselines})

    assert (ended.status, ended.result.code) == (status, "WrongAnswer")


@pytest.mark.parametrize(("baselines", "status"), [([], 0), (["nvml.idle.1gpu.local.pod"], 86)])
def test_a_process_on_every_gpu_may_be_the_platforms_own(machine, baselines, status):
    machine.set({"gpu.processes": 1})

    ended = run(
        machine, "nvml", PAIR, node={"whole": True, "baselines": baselines}, checks={"nvml": {"timeout": 6}}
    )

    assert (ended.status, ended.result.code) == (status, "GpuNotIdle")
