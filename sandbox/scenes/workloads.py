"""Scenes in which a workload is told of a fault, and in which only the pods on the bad GPU move."""

from contextlib import suppress

from gpugate.api import names
from gpugate.api.checks import DEFAULT_CHECKS
from gpugate.api.notice import APPLICATION_EVENT, FAULT_EVENT, fault_condition, notice_of
from gpugate.api.record import Json
from gpugate.fleet.supply import DRA_DRIVER
from gpugate.kube.client import namespaced
from gpugate.util.errors import GpugateError
from sandbox.cluster import BY_GPU
from sandbox.incidents import History, in_mode, lifecycle, running_on
from sandbox.nodes.device_plugin import LIBRARIES
from sandbox.nodes.dra_driver import API
from sandbox.scenes.runner import run_checked
from sandbox.shell import wait_for
from sandbox.stage import Scene, Stage
from sandbox.tiers.full import FullCluster
from sandbox.workloads import (
    deployment,
    is_running,
    job,
    keeping_gpus_open,
    node_of,
    pod_spec,
    results,
    running_in,
)

_JOBS = "batch/v1"
_XID_IN_A_TEST = 101  # DCGM's code


def dying_with_its_gpu(spec: Json) -> Json:
    """Makes a workload exit with an error once one of its GPUs has an Xid or is lost, as with CUDA."""
    script = f"""
        echo "$NVIDIA_VISIBLE_DEVICES"; state={LIBRARIES}/machine.state
        uuids=$(echo "$NVIDIA_VISIBLE_DEVICES" | tr , '|')
        own=$(grep -E "uuid=($uuids)" $state | cut -d. -f2 | paste -sd'|')
        signs() {{ grep -E "gpu\\.($own)\\.(xid_count|error)=" $state; }}
        before=$(signs); while [ "$(signs)" = "$before" ]; do sleep 0.05; done; exit 1
    """
    spec["containers"][0]["command"] = ["sh", "-c", script]
    return spec


def gpu_of(stage: Stage, pod: Json) -> int:
    """Returns the index of the pod's first GPU."""
    container = pod["spec"]["containers"][0]["name"]
    uuids = wait_for("the pod's first line", lambda: stage.log(pod, container).strip())
    return stage.cluster.machines[str(node_of(pod))].uuids().index(uuids.split(",")[0])


def start_job(stage: Stage, team: str, name: str, spec: Json) -> Json:
    """Starts a Job that has no retry to spend, and returns its pod once that runs on h100."""
    made = job(name, dying_with_its_gpu(spec))
    made["spec"]["backoffLimit"] = 0
    stage.cluster.api.create(namespaced(team, "jobs", group=_JOBS), made)
    return wait_for(f"the Job {name} to run", lambda: running_on(stage, team, "h100", name))


def _told(stage: Stage, team: str, reason: str) -> dict[str, str]:
    """Returns the kind of each object that has got an Event with this reason, by the object's name."""
    events = stage.cluster.api.items(namespaced(team, "events"), {"fieldSelector": f"reason={reason}"})
    return {event["involvedObject"]["name"]: event["involvedObject"]["kind"] for event in events}


def xid_under_job(stage: Stage) -> None:
    team, api = stage.namespace(opted_in=False), stage.cluster.api
    buggy, train = (start_job(stage, team, name, pod_spec(prefer="h100")) for name in ("buggy", "train"))

    def status(name: str) -> Json:
        return dict(api.get(namespaced(team, "jobs", name, group=_JOBS))["status"])

    def now(pod: Json) -> Json:
        return stage.pod(team, pod["metadata"]["name"])

    def why(name: str, answer: str) -> None:
        said = stage.gpugate("why", f"job/{name}", f"--namespace={team}")
        stage.quote(said)
        stage.check(f'`gpugate why job/{name}` says "{answer}"', f"Cause: {answer}" in said)

    stage.act("Let one of two Jobs on h100 use a bad address (Xid 31)")
    stage.inject("xid-31", "h100", gpu_of(stage, buggy))
    expected = {"buggy": "Job", buggy["metadata"]["name"]: "Pod"}
    stage.expect(
        "that Job gets an Event, and the other Job does not",
        lambda: _told(stage, team, APPLICATION_EVENT) == expected,
    )
    stage.expect("that Job fails", lambda: status("buggy").get("failed"))
    stage.check(
        "its pod is not marked as a hardware failure, and h100 is not held",
        not (fault_condition(now(buggy)) or stage.is_held("h100")),
    )
    why("buggy", "probably the application")

    stage.act("Let a GPU of the other Job have a fatal Xid (119)")
    stage.inject("xid-119", "h100", gpu_of(stage, train))
    stage.expect(f"its pod gets the condition {names.HARDWARE_FAULT}", lambda: fault_condition(now(train)))
    expected = {"train": "Job", train["metadata"]["name"]: "Pod"}
    stage.expect(
        "the pod and the Job get an Event that names the fault",
        lambda: _told(stage, team, FAULT_EVENT) == expected,
    )
    stage.expect("the Job continues on a100", lambda: running_on(stage, team, "a100"))
    stage.check("the failure did not count against the Job's backoffLimit", not status("train").get("failed"))
    why("train", "the hardware")
    stage.force_release("h100")


def _containers(stage: Stage, pods: list[Json]) -> list[str | None]:
    found = (stage.pod(pod["metadata"]["namespace"], pod["metadata"]["name"]) for pod in pods)
    return [
        pod["status"]["containerStatuses"][0]["containerID"] if is_running(pod) else None for pod in found
    ]


def one_gpu_of_eight(stage: Stage) -> None:
    cluster, team = stage.cluster, stage.namespace(opted_in=False)

    def serving() -> list[Json]:
        return [pod for pod in cluster.api.items(namespaced(team, "pods")) if is_running(pod)]

    with in_mode(cluster, BY_GPU, "h100"):
        serve = deployment("serve", keeping_gpus_open(pod_spec(gpus=1, on="h100")), replicas=8)
        cluster.api.create(namespaced(team, "deployments", group="apps/v1"), serve)
        wait_for("eight pods on h100", lambda: len(serving()) == 8)
        unlucky, *others = serving()
        before, history, gpu = _containers(stage, others), History(cluster, "h100"), gpu_of(stage, unlucky)
        stage.act(f"With drain.scope: gpu, let GPU {gpu} have a double-bit error (Xid 48) under eight pods")
        stage.inject("xid-48", "h100", gpu)
        stage.expect("h100 is tainted", lambda: stage.is_held("h100"))
        stage.expect("a reset begins", lambda: history.find("ResetStarted"))
        name = unlucky["metadata"]["name"]
        stage.check(
            "one pod was evicted", _told(stage, team, "Evicted") == {name: "Pod", "serve": "Deployment"}
        )
        stage.expect(
            "the node is verified and back", lambda: history.find("Verified") and not stage.is_held("h100")
        )
        test = lifecycle(cluster, "h100").last_test
        stage.check("that GPU alone was tested", test and set(range(8)) - set(test.untested) == {gpu})
        stage.check("the other seven have kept their containers", _containers(stage, others) == before)
        stage.check("none of them was told of anything", not any(map(notice_of, serving())))
        stage.expect("the eighth runs again", lambda: len(serving()) == 8)
        stage.quote(str(history))


def by_claim(spec: Json) -> Json:
    """Makes a workload ask for its GPU by a DRA claim."""
    spec["containers"][0]["resources"] = {"claims": [{"name": "gpu"}]}
    return keeping_gpus_open(spec) | {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}


def dra(stage: Stage) -> None:
    cluster, team = stage.cluster, stage.namespace()
    if not isinstance(cluster, FullCluster):
        raise GpugateError("this scene needs the full tier, which can add a node")
    request = {"name": "gpu", "exactly": {"deviceClassName": DRA_DRIVER}}
    template = {"metadata": {"name": "gpu"}, "spec": {"spec": {"devices": {"requests": [request]}}}}
    cluster.api.create(namespaced(team, "resourceclaimtemplates", group=API), template)
    with cluster.more_nodes(["dra"], dra=True), in_mode(cluster, BY_GPU, "dra"):
        try:
            _on_the_dra_node(stage, team)
        finally:
            with suppress(GpugateError):
                stage.delete_namespaces()


def _on_the_dra_node(stage: Stage, team: str) -> None:
    cluster, spec = stage.cluster, by_claim(pod_spec(gpus=0, on="dra"))
    stage.act("On a node whose GPUs come from a DRA driver, start a pod that the runner checks")
    neighbour = run_checked(stage, team, "serve", spec, running_in("node"))
    before, history = _containers(stage, [neighbour]), History(cluster, "dra")
    # The scheduler takes the first device that is free.
    bad = gpu_of(stage, neighbour) + 1
    uuid = cluster.machines["dra"].uuids()[bad]

    stage.act(f"Give GPU {bad} a defect that only a check finds, and start a Deployment that claims a GPU")
    cluster.machines["dra"].set({f"gpu.{bad}.dcgm_error": _XID_IN_A_TEST}, until="reset")
    stage.deploy(team, "train", spec)
    stage.expect(
        "its check fails, in the pod, and makes the node suspect", lambda: history.find("CheckFailed")
    )
    stage.expect(
        "gpugate's test pod claims the GPU, and confirms the failure", lambda: history.find("CheckConfirmed")
    )
    stage.expect("the GPU is reset", lambda: history.find("ResetDone"))
    stage.expect(
        "the node is verified and back", lambda: history.find("Verified") and not stage.is_held("dra")
    )
    incident = lifecycle(cluster, "dra").last_incident
    stage.check(
        "it was that GPU alone", incident and [attempt.gpus for attempt in incident.attempts] == [(uuid,)]
    )
    stage.check("the first pod has kept its container", _containers(stage, [neighbour]) == before)
    pod = stage.expect("the Deployment's pod runs", lambda: stage.find_pod(team, _is_training))
    stage.check("it has passed its checks", results(pod).keys() == set(DEFAULT_CHECKS))
    stage.quote(str(history))


def _is_training(pod: Json) -> bool:
    return is_running(pod) and pod["metadata"].get("labels", {}).get("app") == "train"


SCENES = [
    Scene("xid-under-job", "A Job learns whether it was the hardware, and spends no retry", xid_under_job),
    Scene("one-gpu-of-eight", "One GPU is reset while seven pods run on", one_gpu_of_eight),
    Scene("dra", "A claim's bad GPU is caught, confirmed, repaired and verified", dra),
]
