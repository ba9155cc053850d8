"""The runner is privileged and talks to tenants. Each guard is tried here, on the chart's own pods."""

import json
import os
import signal
import stat
from pathlib import Path

from gpugate.api import names
from gpugate.api.checks import DEFAULT_CHECKS
from gpugate.checking import channel
from gpugate.kube.client import namespaced
from gpugate.kube.pods import CHECK_VARIABLE
from monitor.runner.confine import FIRST_USER
from sandbox.cluster import NAMESPACE
from sandbox.images import BASE
from sandbox.shell import wait_for
from sandbox.workloads import is_running, pod_spec, results
from tests.e2e.runner.on_the_node import NODE, ONLY_NCCL, busy_check, processes, runner_pod

# It listens as a check does, sends each argument as a request, and prints the last line of each answer.
CHECK_CLIENT = """
import os, socket, sys
for request in sys.argv[1:]:
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("/run/gpugate/socket"), listener.listen(), listener.settimeout(3)
        try:
            runner = listener.accept()[0]
            runner.sendall(request.encode() + b"\\n")
            print(([b"refused"] + runner.makefile("rb").readlines())[-1].decode().strip(), flush=True)
        except OSError as error:
            print("unheard" if isinstance(error, TimeoutError) else "refused", flush=True)
        os.unlink("/run/gpugate/socket")
"""


def check_container(name, *requests, **more):
    env = {CHECK_VARIABLE: names.NVML, channel.RUNNER_VARIABLE: channel.RUNS_IT}
    return {
        "name": name,
        "image": BASE,
        "command": ["python3", "-c", CHECK_CLIENT, *requests],
        "env": [{"name": key, "value": value} for key, value in env.items()],
        "volumeMounts": [{"name": "channel", "mountPath": channel.FOLDER}],
        **more,
    }


def test_only_a_running_check_is_answered_about_its_own_gpus_and_within_bounds(cluster, stage):
    team, good = stage.namespace(opted_in=False), json.dumps({"check": "nvml"})
    greedy = json.dumps({"check": "nvml", "gpus": cluster.machines[NODE].uuids(), "pod": "other"})
    bad = ["x" * 20000, "[1", json.dumps({"check": "nccl-loopback"})]
    spec = pod_spec(gpus=2, on=NODE) | {
        "volumes": [{"name": "channel", "emptyDir": {}}],
        "restartPolicy": "Never",
    }
    spec["initContainers"] = [
        check_container("own-init", good),
        check_container("gpugate-nvml", greedy, *bad, *["[1"] * 8),
    ]
    spec["containers"].append(check_container("app", good))

    stage.create_pod(team, "rogue", spec)

    wait_for("the app", lambda: is_running(stage.pod(team, "rogue")), 90)
    pod = stage.pod(team, "rogue")
    answer, *rest = stage.log(pod, "gpugate-nvml").splitlines()
    own = wait_for("its GPUs", lambda: stage.log(pod, "train")).strip().split(",")
    assert sorted(json.loads(json.loads(answer)["result"])["gpus"]) == sorted(own)
    assert (rest[:3], "unheard" in rest, set(rest)) == (["refused"] * 3, True, {"refused", "unheard"})
    assert stage.log(pod, "own-init").strip() == "refused"
    assert wait_for("the app's try", lambda: stage.log(pod, "app")).strip() in ("refused", "unheard")


def test_a_check_has_no_privilege_and_only_its_pods_devices_and_ends_with_its_pod(cluster, stage, namespace):
    machine = cluster.machines[NODE]
    files = [machine.root / f"dev/nvidia{name}" for name in (*range(8), "ctl")]
    for file in files:
        os.mknod(file, stat.S_IFCHR | 0o600, Path("/dev/null").stat().st_rdev)
    machine.set({"nccl.hang": "init"})
    spec = pod_spec(gpus=2, on=NODE)
    variables = {
        "NCCL_IB_TC": "106",
        "NCCL_NET_PLUGIN": "/run/gpugate/evil.so",
        "NCCL_TOPO_FILE": "/etc/shadow",
    }
    spec["containers"][0]["env"] = [{"name": name, "value": value} for name, value in variables.items()]
    try:
        pod = stage.create_pod(namespace, "train", spec, ONLY_NCCL)
        check = wait_for("the check", lambda: busy_check(cluster))
    finally:
        for file in files:
            file.unlink()

    status = dict(line.split(":\t") for line in (check / "status").read_text().splitlines())
    assert {int(status[key], 16) for key in ("CapPrm", "CapEff", "CapBnd")} == {0}
    [user] = set(status["Uid"].split())
    assert (int(user) > FIRST_USER, status["NoNewPrivs"]) == (True, "1")
    assert len(list(check.glob("root/dev/nvidia[0-9]"))) == 2
    assert {path.name for path in check.glob("root/host/root/*")} == {"run", "sys"}
    assert list(check.glob("root/run/secrets/*")) == []
    given = {variable["name"] for variable in pod["spec"]["initContainers"][0]["env"]}
    assert given & variables.keys() == {"NCCL_IB_TC"}

    cluster.api.delete(namespaced(namespace, "pods", "train"))
    wait_for("the check to end", lambda: not processes(cluster, b"monitor.runner.child"), 15)
    [runner] = processes(cluster, b"gpugate\0runner")
    assert "libnvidia" not in (runner / "maps").read_text()


def test_a_check_lets_go_of_the_gpus_for_a_reset(cluster, stage, namespace):
    machine = cluster.machines[NODE]
    machine.set({"nccl.hang": "init"})
    stage.create_pod(namespace, "train", pod_spec(on=NODE), ONLY_NCCL)
    wait_for("the check", lambda: busy_check(cluster))
    request = machine.root / "run/gpugate/release-driver"
    request.parent.mkdir(exist_ok=True)

    request.touch()
    try:
        pod = wait_for("the pod", lambda: stage.find_pod(namespace, is_running), 20)
    finally:
        request.unlink()

    assert (results(pod)[names.NCCL_LOOPBACK].code, busy_check(cluster)) == ("DriverReleased", None)


def test_a_check_outlives_a_restart_of_the_runner(cluster, stage, namespace):
    cluster.machines[NODE].set({"nccl.hang": "init"})
    stage.create_pod(namespace, "train", pod_spec(on=NODE), ONLY_NCCL)
    wait_for("the check", lambda: busy_check(cluster))

    cluster.api.delete(namespaced(NAMESPACE, "pods", runner_pod(cluster)["metadata"]["name"]))
    wait_for("the old check to end", lambda: not busy_check(cluster), 30, every=0.05)
    cluster.machines[NODE].restore()

    pod = wait_for("the pod", lambda: stage.find_pod(namespace, is_running))
    assert results(pod)[names.NCCL_LOOPBACK].verdict == "healthy"
    assert "waiting for it to come back" in stage.log(pod, "gpugate-nccl-loopback")


def test_a_runner_that_does_not_answer_stops_no_pod_and_is_counted(cluster, stage, namespace):
    def counted():
        return sum(
            cluster.metric(controller, "gpugate_runner_unavailable_total")
            for controller in cluster.service_pods("controller")
        )

    def is_ready():
        conditions = runner_pod(cluster)["status"].get("conditions", ())
        return any((condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions)

    wait_for("the runner to be ready", is_ready)  # pods wait longer for a runner that is still starting
    before, [runner] = counted(), processes(cluster, b"gpugate\0runner")
    os.kill(int(runner.name), signal.SIGSTOP)
    try:
        stage.create_pod(namespace, "train", pod_spec(on=NODE))
        pod = wait_for("the pod", lambda: stage.find_pod(namespace, is_running), 45)
    finally:
        os.kill(int(runner.name), signal.SIGCONT)

    assert [results(pod)[check].code for check in DEFAULT_CHECKS] == [channel.RUNNER_UNAVAILABLE] * 3
    wait_for("the count", lambda: counted() == before + 3)
    assert not stage.is_held(NODE)
