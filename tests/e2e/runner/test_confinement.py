"""What a check's confinement does to its node, with the chart's own runner."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest

from gpugate.api import names
from gpugate.kube.client import namespaced
from gpugate.util.errors import GpugateError
from monitor.controller.check_pod import free_cpus
from sandbox.cluster import NAMESPACE
from sandbox.images import CHECKS
from sandbox.nodes.node import HOST_ROOT
from sandbox.shell import run, wait_for
from sandbox.workloads import is_running, pod_spec, results
from tests.e2e.runner.on_the_node import NODE, ONLY_NCCL, busy_check, processes, runner_pod
from tests.unit.runner.confined import cgroup_of, mounts_at

ASK_READINESS = """
import http.client, sys
connection = http.client.HTTPConnection(sys.argv[1], 9400, timeout=10)
connection.request("GET", "/readyz")
answer = connection.getresponse()
print(answer.status, answer.read().decode())
"""


def runner_process(cluster):
    [runner] = processes(cluster, b"gpugate\0runner")
    return runner


def host_root_of(runner):
    return re.search(r"--host-root=([^\0]+)", (runner / "cmdline").read_text())[1]


def start_hanging_check(cluster, stage, namespace):
    cluster.machines[NODE].set({"nccl.hang": "init"})
    stage.create_pod(namespace, "train", pod_spec(on=NODE), ONLY_NCCL)
    return wait_for("the check", lambda: busy_check(cluster))


def result_of_the_pod(stage, namespace):
    return results(wait_for("the pod", lambda: stage.find_pod(namespace, is_running)))


@pytest.fixture
def volume(cluster):
    """A mount on the node, as another pod's volume is. Yields a function that unmounts it."""
    inside, folder = cluster.nodes[NODE].inside, f"{HOST_ROOT}/volume"
    run(*inside, "mount", "--mkdir", "-t", "tmpfs", "volume", folder)
    yield lambda: run(*inside, "umount", folder)
    run(*inside, "sh", "-c", 'umount --quiet "$1"; rmdir "$1"', "sh", folder)


def test_a_check_leaves_the_hosts_root_mounted_and_uncovered_and_pins_no_volume(
    cluster, stage, namespace, volume
):
    """Bottlerocket's SELinux policy refuses both a mount on that directory and an unmount of it."""
    check, runner = start_hanging_check(cluster, stage, namespace), runner_process(cluster)
    root = host_root_of(runner)

    assert mounts_at(check, root) == mounts_at(runner, root) != []
    assert mounts_at(check, f"{root}/volume")
    volume()
    assert mounts_at(check, f"{root}/volume") == []


def test_a_check_sees_only_its_own_processes_and_keeps_the_nodes_process_ids(cluster, stage, namespace):
    check, runner = start_hanging_check(cluster, stage, namespace), runner_process(cluster)
    user = str(check.stat().st_uid)

    as_the_check = ("nsenter", f"--target={check.name}", "--mount", "--pid", "-S", user, "-G", user)
    seen = run(*as_the_check, "sh", "-c", "stat --format=%u /proc/[0-9]*").split()

    assert set(seen) == {user}
    assert (check / "ns/pid").readlink() == (runner / "ns/pid").readlink()
    assert "hidepid" not in (runner / "mountinfo").read_text()


def test_the_kernel_ends_a_check_at_its_memory_limit_and_the_runner_and_the_pod_go_on(
    cluster, stage, namespace
):
    runner = runner_process(cluster)
    cgroup = cgroup_of(start_hanging_check(cluster, stage, namespace), "memory")
    [limit] = [path for path in (cgroup / "memory.max", cgroup / "memory.limit_in_bytes") if path.exists()]
    assert runner_pod(cluster)["metadata"]["uid"] in str(cgroup)
    assert (cgroup != cgroup_of(runner, "memory"), int(limit.read_text())) == (True, 4 << 30)

    cluster.machines[NODE].set({"nccl.hang": None, "nccl.leak_mib": 4300})

    result = result_of_the_pod(stage, namespace)[names.NCCL_LOOPBACK]
    assert (result.verdict, result.code) == ("inconclusive", "OutOfMemory")
    assert runner_process(cluster) == runner
    wait_for("its cgroup to go", lambda: not cgroup.exists(), 30)


def test_the_runner_has_the_weight_of_a_cpu_for_each_gpu_and_reserves_none(cluster):
    pod = cgroup_of(runner_process(cluster), "cpu").parent

    weights = {
        name: (pod / name).read_text() for name in ("cpu.shares", "cpu.weight") if (pod / name).exists()
    }

    assert weights in ({"cpu.shares": "8192\n"}, {"cpu.weight": "313\n"})
    assert runner_pod(cluster)["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "100m"


def test_a_node_without_the_uvm_module_is_not_blamed_and_still_has_its_nvml_check(cluster, stage, namespace):
    devices = cluster.machines[NODE].root / "proc/devices"
    loaded = devices.read_text()
    devices.write_text(re.sub(r".*nvidia-uvm\n", "", loaded))
    try:
        stage.create_pod(namespace, "train", pod_spec(on=NODE))
        ended = result_of_the_pod(stage, namespace)
    finally:
        devices.write_text(loaded)

    assert (ended[names.NVML].verdict, ended[names.DCGM_DIAG].verdict) == ("healthy", "healthy")
    assert ended[names.NCCL_LOOPBACK].code == "RunnerFailed"
    assert "/dev/nvidia-uvm" in ended[names.NCCL_LOOPBACK].message


def test_a_runner_that_may_not_mount_is_not_ready_and_says_why(cluster):
    """A copy of the chart's pod that is not privileged stands for one that a security policy restricts."""
    spec = runner_pod(cluster)["spec"]
    [container] = spec["containers"]
    container["securityContext"]["privileged"] = False
    pods = namespaced(NAMESPACE, "pods")
    pod = cluster.api.create(pods, {"metadata": {"name": "restricted-runner"}, "spec": spec})

    def refusal():
        with suppress(GpugateError):
            return "cannot start a confined child" in cluster.api.text(f"{pods}/restricted-runner/log")

    try:
        wait_for("the reason in its log", refusal)
        address = wait_for(
            "its address", lambda: cluster.api.get(f"{pods}/restricted-runner")["status"].get("podIP")
        )
        answer = run(*cluster.nodes[NODE].inside, sys.executable, "-c", ASK_READINESS, address)
    finally:
        cluster.api.delete(f"{pods}/{pod['metadata']['name']}")
        wait_for("it to end", lambda: not cluster.api.find(f"{pods}/restricted-runner"))

    assert answer.startswith("503 ")
    assert "cannot make a mount namespace: Operation not permitted" in answer


def test_the_check_image_has_the_cuda_runtime_under_the_name_that_libfabric_opens(cluster, stage):
    team, script = stage.namespace(opted_in=False), "import ctypes; ctypes.CDLL('libcudart.so').cudaMemcpy"
    container = {"name": "load", "image": CHECKS, "command": ["python", "-c", script]}

    stage.create_pod(team, "load", {"containers": [container], "restartPolicy": "Never"})

    wait_for("its end", lambda: stage.pod(team, "load")["status"]["phase"] in ("Succeeded", "Failed"))
    assert stage.pod(team, "load")["status"]["phase"] == "Succeeded"


def test_gpugates_own_pod_requests_cpu_that_fits_beside_a_job(cluster, stage):
    team, job = stage.namespace(opted_in=False), pod_spec(gpus=0, on=NODE)
    job["containers"][0]["resources"] = {
        "requests": {"cpu": str(free_cpus(cluster.api, NODE) - Decimal("0.2"))}
    }
    stage.create_pod(team, "job", job)
    wait_for("the job", lambda: is_running(stage.pod(team, "job")))

    with ThreadPoolExecutor() as pool:
        verified = pool.submit(stage.gpugate, "verify", NODE, "--wait")
        [pod] = wait_for("the test pod", lambda: cluster.service_pods("check"))
        verified.result()

    assert pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "100m"
    assert is_running(stage.pod(team, "job"))
