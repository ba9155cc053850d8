"""Scenes with faults that raise no Xid, and with the tests that find them."""

import json
import time

from gpugate.api import names
from gpugate.api.checks import DEFAULT_CHECKS, WITHIN_A_NODE
from gpugate.api.findings import Verdict
from gpugate.api.record import Json
from gpugate.kube.client import namespaced
from sandbox.cluster import NAMESPACE
from sandbox.incidents import History, in_mode, lifecycle, running_on
from sandbox.shell import wait_for
from sandbox.stage import Scene, Stage
from sandbox.workloads import is_running, node_of, pod_spec, results

_GIVES_WAY_WITHIN = 5.0


def _verify(stage: Stage, *arguments: str) -> int:
    """Runs `gpugate verify h100 --wait`, prints its output, and returns its exit status."""
    status, said = stage.try_gpugate("verify", "h100", "--wait", *arguments)
    stage.quote(said)
    return status


def silent_corruption(stage: Stage, annotations: Json | None = None) -> None:
    cluster, team = stage.cluster, stage.namespace()
    history, bad = History(cluster, "h100"), cluster.machines["h100"].uuids()[3]
    with in_mode(cluster, "repair", "h100"):
        stage.act(
            "In the mode repair, give SM 4 of one GPU a stuck bit, and create a pod that asks for `compute`"
        )
        stage.inject("stuck-bit", "h100", 3)
        chosen = {names.CHECKS_ANNOTATION: ",".join(WITHIN_A_NODE), **(annotations or {})}
        stage.create_pod(team, "train", pod_spec(gpus=8, on="h100") | {"restartPolicy": "Never"}, chosen)
        failure = stage.expect(
            "`compute` has ended", lambda: results(stage.pod(team, "train")).get(names.COMPUTE)
        )
        others = [results(stage.pod(team, "train"))[check].verdict for check in DEFAULT_CHECKS]
        stage.check("NVML, DCGM and NCCL have passed", set(others) == {Verdict.HEALTHY})
        stage.quote(stage.log(stage.pod(team, "train"), names.CONTAINER_PREFIX + names.COMPUTE))
        stage.check("it names the GPU and the SM", failure.failed == (bad,) and "on SM 4," in failure.message)
        stage.expect("h100 is held, and waits for a person", lambda: history.find("AwaitsRelease"))
        stage.check("it was neither drained nor repaired", not history.find("DrainStarted"))

        stage.expect(
            "the pod has let go of its GPUs", lambda: stage.pod(team, "train")["status"]["phase"] == "Failed"
        )

        stage.act("Let the fault go away, as such faults do, and run `gpugate verify`")
        stage.clear("stuck-bit", "h100", 3)
        stage.check("the retest passes", _verify(stage, "--level=quick") == 0)
        stage.check("h100 stays held", stage.is_held("h100"))
        stage.repair_and_release("h100")


def slow_gpu(stage: Stage) -> None:
    def status() -> Json:
        nodes = json.loads(stage.gpugate("status", "-o", "json"))["nodes"]
        return dict(next(node for node in nodes if node["name"] == "h100"))

    def runs_so_far() -> int:
        latest = lifecycle(stage.cluster, "h100").run
        return latest.number if latest else 0

    runs_before = runs_so_far()
    stage.act("Make GPU 2 of h100 15% slow and GPU 5 3% slow, and run `gpugate verify h100 --wait`")
    stage.inject("slow-gpu", "h100", 2)
    stage.inject("slightly-slow-gpu", "h100", 5)
    stage.check("it does not pass", _verify(stage) == names.EXIT_INCONCLUSIVE)
    stage.quote(stage.gpugate("status"))
    named = "GPU 2 is 15% slower than its siblings in"
    stage.check("`status` names GPU 2, and not GPU 5", status()["message"].startswith(named))
    stage.check("it took two runs to say so", runs_so_far() == runs_before + 2)
    stage.check("the node is not held", not stage.is_held("h100"))

    stage.act("Repair that GPU, and test again")
    stage.clear("slow-gpu", "h100", 2)
    stage.check("nothing is against the node any more", _verify(stage) == 0 and not status()["reason"])


def idle_test(stage: Stage) -> None:
    cluster, team, machine = stage.cluster, stage.namespace(opted_in=False), stage.cluster.machines["h100"]
    history = History(cluster, "h100")

    def under_load() -> Json | None:
        pods = (pod for pod in cluster.api.items(namespaced(NAMESPACE, "pods")) if node_of(pod) == "h100")
        statuses = (
            (pod, status) for pod in pods for status in pod["status"].get("initContainerStatuses", ())
        )
        return next(
            (pod for pod, status in statuses if "dcgm" in status["name"] and "running" in status["state"]),
            None,
        )

    stage.act("Turn idle tests on, with DCGM's diagnostic taking a minute on h100")
    machine.set({"dcgm.seconds": 60})
    cluster.install({"tests": {"idle": {"enabled": True, "maxAge": "20s"}, "compute": True}})
    stage.expect("a test runs on the idle h100", under_load)
    before = lifecycle(cluster, "h100").last_test

    stage.act("Deploy a job that needs all of its GPUs")
    created = time.monotonic()
    stage.deploy(team, "train", pod_spec(gpus=8, on="h100"))
    wait_for("the job to get the node", lambda: stage.find_pod(team, node_of), every=0.1)
    took = time.monotonic() - created
    stage.check(f"the test gave way in {took:.1f} s", took < _GIVES_WAY_WITHIN)
    stage.expect("the job runs", lambda: running_on(stage, team, "h100"))
    stage.check(
        "the test has no verdict", lifecycle(cluster, "h100").last_test == before and not history.entries()
    )

    stage.act("Give one of its GPUs a stuck bit, and end the job")
    machine.set({"dcgm.seconds": None})
    stage.inject("stuck-bit", "h100", 6)
    stage.delete_namespaces()
    stage.quote(stage.expect("a later test finds it", lambda: history.find("CheckConfirmed"), 120).message)
    stage.expect("h100 is held before any job has come", lambda: stage.is_held("h100"))
    stage.force_release("h100")


def verify_by_hand(stage: Stage) -> None:
    cluster, team = stage.cluster, stage.namespace(opted_in=False)
    history = History(cluster, "h100")
    stage.act("Run `gpugate hold h100`, as users have complained of it")
    stage.inject("gpu-slow", "h100", 1)
    stage.quote(stage.gpugate("hold", "h100", "--reason=jobs are slow here"))
    stage.expect("h100 is held", lambda: stage.is_held_on_record("h100"))
    stage.check("its state is Maintenance", lifecycle(cluster, "h100").state is names.State.MAINTENANCE)
    stage.check("its history says who held it, and why", "held by admin: jobs are slow here" in str(history))

    stage.act("Run `gpugate verify h100 --wait`")
    stage.check("it fails, with the exit status 86", _verify(stage) == names.EXIT_UNHEALTHY)
    stage.act("Reseat the GPU, and verify again")
    stage.clear("gpu-slow", "h100", 1)
    stage.check("it passes", _verify(stage) == 0)
    stage.check("the manual hold stays", stage.is_held("h100"))

    stage.act("Run `gpugate release h100`")
    stage.quote(stage.gpugate("release", "h100"))
    stage.expect(
        "h100 is verified and returns to service",
        lambda: history.find("Verified") and not stage.is_held("h100"),
    )
    stage.create_pod(team, "train", pod_spec(on="h100"))
    stage.expect("a pod runs there", lambda: stage.find_pod(team, is_running))
    stage.quote(str(history))


SCENES = [
    Scene("silent-corruption", "One SM that multiplies wrongly is named", silent_corruption),
    Scene("slow-gpu", "A GPU that is 15% slow is named, and one that is 3% slow is not", slow_gpu),
    Scene("verify-by-hand", "An operator holds, tests, repairs and releases a node", verify_by_hand),
    Scene("idle-test", "A test of idle GPUs gives way to a job, and finds a fault before one", idle_test),
]
