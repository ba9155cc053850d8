import pytest

from sandbox.hardware.faults import fault
from tests.unit.checks import container

FOUR = [1, 3, 4, 5]


def run(machine, given=FOUR, *, loopback=None, checks=None, **more):
    """As in the runner, where a collapse of the bandwidth needs no baseline."""
    more = {"inRunner": True, **more}
    checks = {"ncclLoopback": {"sizeMib": 32, **(loopback or {})}, **(checks or {})}
    return container.run(machine, "nccl-loopback", given, checks=checks, **more)


def test_eight_healthy_gpus_pass_both_ways_with_the_defaults_however_much_nccl_logs(machine):
    machine.set({"nccl.flood": 50_000})
    ended = container.run(machine, "nccl-loopback", rdma=True)
    assert ended.outcome == (0, "healthy", "")
    assert ended.result.floor < 400 < ended.result.busbw < 480
    assert list(ended.result.gpus) == machine.uuids()
    assert "over RDMA, bus bandwidth 42.3 GB/s at 256 MiB meets the minimum of 12.5" in ended.log
    assert len(ended.log.splitlines()) < 12


@pytest.mark.parametrize(
    ("model", "given", "said"),
    [
        ("a100-pcie", [0, 1], "joined by NVLink"),
        ("a100-pcie", [1, 2], "joined by PCIe"),
        ("l40s", [0, 1], "meets the minimum of 0.64 (a collapse of 8 PCIe lanes)"),
        ("h100", [6], "one GPU has no bus bandwidth"),
    ],
)
def test_healthy_hardware_of_every_shape_passes(new_machine, model, given, said):
    ended = run(new_machine(model), given)
    assert ended.outcome == (0, "healthy", "")
    assert said in ended.log


@pytest.mark.parametrize(
    ("name", "code", "failed", "said"),
    [
        ("nvlink-slow", "BandwidthLow", [], "a part that they share"),
        ("gpu-slow", "BandwidthLow", [3], "fails with every partner"),
        ("link-slow", "BandwidthLow", [3, 5], "the link between GPUs"),
        ("wrong-sums", "WrongSums", [3], "1 of the sums came out wrong"),
        ("rdma-slow", "RdmaBandwidthLow", [], "over RDMA"),
    ],
)
def test_a_fault_stops_the_pod_and_the_part_is_named(machine, name, code, failed, said):
    fault(name).inject(machine, 3)
    ended = run(machine, FOUR[:2] if "rdma" in name else FOUR, rdma=True)  # over RDMA, each GPU needs a CPU
    assert ended.outcome == (86, "unhealthy", code)
    assert list(ended.result.failed) == [machine.uuids()[gpu] for gpu in failed]
    assert said in ended.result.message


def test_a_slow_gpu_of_an_unknown_model_is_named_by_comparison(machine):
    machine.set({"gpu.name": "NVIDIA X1"})
    fault("gpu-slow").inject(machine, 3)
    ended = run(machine, loopback={"minBusbwByModel": {"*X1": 100}})
    assert (ended.status, ended.result.floor, ended.result.failed) == (86, 100, (machine.uuids()[3],))


def test_an_uncorrectable_error_is_a_fault_of_its_gpu(machine):
    machine.set({"gpu.4.cuda_error": 214})  # not the first rank, whose stream never finishes
    ended = run(machine, loopback={"timeout": 15})
    assert ended.outcome == (86, "unhealthy", "UncorrectedEcc")
    assert ended.result.failed == (machine.uuids()[4],)


def test_wrong_sums_count_though_nccl_then_fails_to_shut_down(machine):
    fault("wrong-sums").inject(machine, 3)
    machine.set({"nccl.destroy_error": 1})
    assert run(machine, [3]).outcome == (86, "unhealthy", "WrongSums")


def test_skipping_the_bandwidth_keeps_the_sums(machine):
    fault("nvlink-slow").inject(machine, 0)
    assert run(machine, loopback={"skipBandwidth": True}).status == 0
    fault("wrong-sums").inject(machine, 3)
    assert run(machine, [3], loopback={"skipBandwidth": True}).result.failed == (machine.uuids()[3],)


def test_one_low_figure_does_not_count(machine):
    machine.set({"nccl.slow_communicators": 1})
    ended = run(machine)
    assert ended.outcome == (0, "healthy", "")
    assert "Repeating, because" in ended.log


@pytest.mark.parametrize("env", [{"NCCL_P2P_DISABLE": "1"}, {"NCCL_ALGO": "CollNetDirect"}])
def test_the_pods_own_setting_is_named_and_the_node_is_not_blamed(machine, env):
    ended = run(machine, env=env, inherited=list(env))
    assert ended.outcome == (0, "healthy", "")
    assert f"the node is healthy, but with your settings ({next(iter(env))})" in ended.log


def test_a_setting_does_not_hide_a_fault(machine):
    fault("nvlink-slow").inject(machine, 0)
    ended = run(machine, [0, 1], env={"NCCL_P2P_DISABLE": "1"}, inherited=["NCCL_P2P_DISABLE"])
    assert ended.outcome == (86, "unhealthy", "BandwidthLow")
    assert "one of the two GPUs or the link between them" in ended.log


def test_the_jobs_rendezvous_and_device_list_do_not_reach_the_check(machine):
    env = {"NCCL_COMM_ID": "127.0.0.1:1", "CUDA_VISIBLE_DEVICES": "0"}
    ended = run(machine, env=env, inherited=list(env))
    assert ended.outcome == (0, "healthy", "")
    assert "Repeating" not in ended.log


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"nccl.init": "shm"}, "/dev/shm is too small"),
        ({"nccl.init": "nvls"}, "NVLS cannot be set up"),
        ({"nccl.init": "crash"}, "crashed"),
        ({"gpu.3.cuda_out_of_memory": 1}, "too little free memory"),
    ],
)
def test_a_run_that_cannot_happen_gives_the_cause_and_no_fault(machine, state, cause):
    machine.set(state)
    ended = run(machine)
    assert ended.outcome == (0, "inconclusive", "NcclFailed")
    assert cause in ended.result.message


@pytest.mark.parametrize(
    ("fabric", "state", "fix"),
    [
        ("infiniband", "no-memlock", "IPC_LOCK"),
        ("infiniband", "no-plugin", "fell back to TCP sockets"),
        ("roce", "isolated-rails", "isolated rails"),
        ("efa", None, "aws-ofi-nccl"),
    ],
)
def test_rdma_that_cannot_be_tested_gives_the_fix_and_no_fault(new_machine, fabric, state, fix):
    machine = new_machine(fabric=fabric)
    machine.set({"nccl.rdma": state})
    ended = run(machine, [0, 1], rdma=True)
    assert ended.outcome == (0, "inconclusive", "RdmaNotTested")
    assert ended.result.message.startswith("RDMA not tested") and fix in ended.result.message
    assert ended.result.busbw > ended.result.floor


@pytest.mark.parametrize(
    ("fabric", "state"),
    [
        ("infiniband", {"nccl.adapters": 1}),
        ("infiniband", {"nccl.rdma": "no-gpudirect"}),
        ("infiniband", {"nccl.rdma": "some-gpudirect"}),
        ("efa", {"nccl.rdma": "efa-plugin", "nccl.adapters": 1}),
    ],
    ids=["one-adapter", "no-gpudirect", "some-gpudirect", "efa"],
)
def test_a_modest_rdma_path_is_not_a_slow_one(new_machine, fabric, state):
    machine = new_machine(fabric=fabric)
    machine.set(state)
    ended = run(machine, range(8), rdma=True)
    assert ended.outcome == (0, "healthy", "")
    assert "Gb/s ports" in ended.log


def test_the_adapters_are_left_alone_when_the_pod_has_none(machine):
    fault("rdma-slow").inject(machine, 0)
    ended = run(machine)
    assert ended.status == 0 and "RDMA" not in ended.log


@pytest.mark.parametrize(
    ("state", "more", "reason"),
    [
        ({"gpu.3.mig": 1}, {}, "MIG"),
        ({"gpu.3.processes": 1}, {}, "another process"),
        ({"gpu.3.memory_used_mib": 30_000}, {}, "memory is in use"),
        ({}, {"gpus": 2}, "time-sliced"),
        ({}, {"env": {"CUDA_MPS_PIPE_DIRECTORY": "/mps/pipe"}}, "MPS"),
    ],
)
def test_a_shared_gpu_is_recognised_on_the_node_and_gets_no_load(machine, state, more, reason):
    machine.set(state)
    fault("wrong-sums").inject(machine, 3)  # any all-reduce would show it
    ended = run(machine, [3], checks={"onInconclusive": "block"}, **more)
    assert ended.outcome == (0, "inconclusive", "SharedGpu")
    assert reason in ended.log
