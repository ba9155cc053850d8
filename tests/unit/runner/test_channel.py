"""Both ends of the socket. The test plays the other end."""

import json
import socket
import tempfile
from pathlib import Path

import pytest

from gpugate.checking import channel
from monitor.runner.pod_socket import CheckConnection, RequestRefused, connect
from monitor.runner.pods import read_pending_pod
from preflight.outcome import CheckOutcome
from sandbox.hardware.machine import Machine
from sandbox.shell import wait_for
from tests.unit.checks.container import Container, run
from tests.unit.webhook.pods import GPU, admit, container, pod


@pytest.fixture
def pod_folder():
    with tempfile.TemporaryDirectory() as name:  # a socket's path must be short
        Path(name, "volumes/kubernetes.io~empty-dir/v").mkdir(parents=True)
        yield Path(name)


@pytest.fixture
def folder(pod_folder):
    return pod_folder / "volumes/kubernetes.io~empty-dir/v"


@pytest.fixture
def machine(tmp_path):
    return Machine.create(tmp_path / "node")


def pending(original=None, values=None):
    admitted = admit(original or pod(), values)
    admitted["metadata"] |= {"namespace": "team", "name": "train", "uid": "uid"}
    return admitted


def test_no_link_in_the_tenants_folder_is_followed(pod_folder, folder):
    with socket.socket(socket.AF_UNIX) as elsewhere:
        (pod_folder / "secret").mkdir()
        elsewhere.bind(str(pod_folder / "secret/socket"))
        elsewhere.listen()
        (folder / "socket").symlink_to(pod_folder / "secret/socket")
        (folder.parent / "linked").symlink_to(pod_folder / "secret")

        assert (connect(pod_folder, "v"), connect(pod_folder, "linked")) == (None, None)
        (pod_folder / "secret/socket").replace(folder / "socket")
        with (
            connect(pod_folder, "v") as connection,
            pytest.raises(RequestRefused, match="not one of the pod's checks"),
        ):
            CheckConnection(connection, read_pending_pod(pending()), pod_folder)


def test_only_known_variables_with_plain_values_are_taken():
    given = {"NCCL_IB_HCA": "=mlx5_0:1,mlx5_1", "NCCL_ALGO": "a\nb", "NCCL_NET": 1, "LD_PRELOAD": "x"}

    assert channel.fabric_variables(given | {"NCCL_TUNER_PLUGIN": "x"}) == {"NCCL_IB_HCA": "=mlx5_0:1,mlx5_1"}


@pytest.mark.parametrize(("position", "users"), [("append", {"app"}), ("prepend", {"app", "beside"})])
def test_a_sidecar_that_already_runs_keeps_its_gpus_to_itself(position, users):
    beside = container("beside", {GPU: 1}, restartPolicy="Always")
    found = read_pending_pod(pending(pod(initContainers=[beside]), {"injection": {"position": position}}))

    assert [check.users for check in found.checks] == [users] * 3


def test_a_check_that_was_made_a_sidecar_cannot_ask():
    forged = pending()
    forged["spec"]["initContainers"][0]["restartPolicy"] = "Always"

    assert [check.check for check in read_pending_pod(forged).checks] == ["dcgm-diag", "nccl-loopback"]


def env(folder, role=channel.RUNS_IT):
    return {channel.FOLDER_VARIABLE: str(folder), channel.RUNNER_VARIABLE: role}


def test_the_container_passes_on_what_the_runner_says_and_asks_again_if_it_goes(machine, pod_folder, folder):
    container = Container(machine, "nvml", env=env(folder) | {"NCCL_IB_TC": "1", "NCCL_TOPO_FILE": "/x"})
    with wait_for("the socket", lambda: connect(pod_folder, "v"), every=0.02) as first:
        assert json.loads(first.recv(4096)) == {"check": "nvml", "variables": {"NCCL_IB_TC": "1"}}
    with wait_for("the socket again", lambda: connect(pod_folder, "v"), every=0.02) as second:
        second.recv(4096)
        result = CheckOutcome().result("nvml", 1).encode()
        second.sendall(
            channel.line(say="Testing\x1b") + channel.line(status=0, result=result, account=["Fine"])
        )

    ended = container.wait()
    assert (ended.outcome, ended.log.splitlines()[-2:]) == ((0, "healthy", ""), ["Testing ", "Fine"])


@pytest.mark.parametrize(
    ("role", "outcome"),
    [
        (channel.RUNS_IT, (87, "inconclusive", "RunnerUnavailable")),
        (channel.KNOWS_FAULTS, (0, "healthy", "")),
    ],
)
def test_with_no_runner_a_check_in_the_pod_goes_on_and_one_on_the_node_cannot_tell(
    machine, folder, role, outcome
):
    (folder / "runner-absent").touch()

    assert run(machine, "nvml", env=env(folder, role), checks={"onInconclusive": "block"}).outcome == outcome


@pytest.mark.parametrize(
    ("key", "check", "second"),
    [("ecc_uncorrected", "nvml", 86), ("cuda_corrupts", "nccl-loopback", 86), ("remap_failed", "nvml", 0)],
)
def test_a_restart_cannot_pass_over_wrong_sums_or_an_ecc_error(machine, folder, key, check, second):
    more = {"env": {channel.FOLDER_VARIABLE: str(folder)}, "checks": {"ncclLoopback": {"sizeMib": 1}}}
    machine.set({f"gpu.0.{key}": 1})
    assert run(machine, check, [0], **more).status == 86

    machine.restore()

    assert run(machine, check, [0], **more).status == second
