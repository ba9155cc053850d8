"""`gpugate why` for workloads, as a user who can read only one namespace, against the real controllers."""

import subprocess
import time

import pytest
import yaml

from gpugate.api import names
from gpugate.api.explanations import waits_for_held_nodes
from gpugate.api.report import DeviceUser
from gpugate.config.resources import ResourceNames
from gpugate.kube.client import MAINTENANCES, NODES, STRATEGIC_PATCH, namespaced
from gpugate.kube.events import timestamp
from gpugate.kube.scheduling import refusal
from sandbox.programs import tool
from sandbox.shell import wait_for
from sandbox.workloads import deployment
from tests.integration.controller.rig import gpu_pod, uuids
from tests.integration.views.commands import as_json, gpugate, user_with
from tests.unit.webhook.test_unknown_gpus import GPUS, NOT_GPUS


def scheduled_pods(rig, namespace, count):
    def found():
        pods = [pod for pod in rig.api.items(namespaced(namespace, "pods")) if pod["spec"].get("nodeName")]
        return pods if len(pods) == count else None

    return wait_for("the pods to be scheduled", found)


def create_job(rig, namespace, name, node, restart_policy):
    template = {"spec": gpu_pod(node=node) | {"restartPolicy": restart_policy}}
    job = {"metadata": {"name": name}, "spec": {"backoffLimit": 0, "template": template}}
    rig.api.create(namespaced(namespace, "jobs", group="batch/v1"), job)


def crash(rig, pod, phase):
    """Lets its program exit with 1, long enough ago for the review to be due."""
    now = time.time()
    ended = {"exitCode": 1, "startedAt": timestamp(now - 90), "finishedAt": timestamp(now - 60)}
    status = {
        "name": "train",
        "image": "x",
        "imageID": "",
        "ready": False,
        "restartCount": int(phase != "Failed"),
    }
    statuses = [status | {"state": {"terminated": ended}}]
    rig.api.patch(f"{rig.path(pod)}/status", {"status": {"phase": phase, "containerStatuses": statuses}})


def watch(rig, node, **statuses):
    """Sets the conditions of an agent that has been there for an hour."""
    since = timestamp(time.time() - 3600)
    conditions = [
        {"type": name, "status": statuses.get(name, "False"), "reason": "Test", "lastTransitionTime": since}
        for name in names.AGENT_CONDITIONS
    ]
    rig.api.patch(f"{NODES}/{node}/status", {"status": {"conditions": conditions}}, STRATEGIC_PATCH)


def test_a_failed_job_is_cleared_of_hardware_only_where_the_gpus_were_watched(cluster, rig, namespace):
    rig.start("a", "unwatched")
    watch(rig, "a")
    watch(rig, "unwatched", GpuXidFault="Unknown")
    jobs = {"kept": ("a", "Never"), "deleted": ("a", "OnFailure"), "unseen": ("unwatched", "Never")}
    for name, (node, restart_policy) in jobs.items():
        create_job(rig, namespace, name, node, restart_policy)
    for pod in scheduled_pods(rig, namespace, 3):
        restarts = pod["spec"]["restartPolicy"] == "OnFailure"
        crash(rig, pod, "Running" if restarts else "Failed")
        if restarts:
            rig.finish_eviction(pod)
    user = user_with(cluster, "view", namespace)

    def reviewed(name, words):
        account = as_json(user, "why", f"job/{name}")
        return words in account.get("failure", {}).get("text", "") and account

    for name in ("kept", "deleted"):
        account = wait_for(f"the review of {name}", lambda name=name: reviewed(name, "was watching"))
        assert (account["failure"]["cause"], account["failure"]["node"]) == ("noFault", "a")
        assert f"Job {name} has failed for good (BackoffLimitExceeded" in account["summary"]
        assert "must be submitted again" in account["next"][0]
    assert "It has no pods" in gpugate(user, "why", "job/deleted").output
    account = wait_for(
        "the review on the unwatched node", lambda: reviewed("unseen", "GpuXidFault was Unknown")
    )
    assert account["failure"]["cause"] == "unknown"
    assert "must be submitted again" in gpugate(user, "why", "pod", account["failure"]["pod"]).output


def test_the_replica_on_the_faulty_gpu_is_named_and_its_successors_wait_for_the_node(cluster, rig, namespace):
    rig.start("a", values={"mode": "drain"})
    serve = deployment("serve", gpu_pod(2), replicas=4)
    rig.api.create(namespaced(namespace, "deployments", group="apps/v1"), serve)
    pods = scheduled_pods(rig, namespace, 4)
    rig.users = tuple(
        DeviceUser(uid=pod["metadata"]["uid"], gpus=(uuids("a")[n],)) for n, pod in enumerate(pods)
    )
    rig.fail("a", "reboot")
    for pod in pods:
        rig.finish_eviction(pod)
    user = user_with(cluster, "view", namespace)

    def waiting():
        account = as_json(user, "why", "deployment/serve")
        return "has 4 pods waiting for nodes that gpugate holds." in account["summary"] and account

    failure = wait_for("the successors to be told", waiting)["failure"]
    assert (failure["cause"], failure["pod"]) == ("hardware", pods[0]["metadata"]["name"])
    assert "failure" not in as_json(user, "why", "pod", pods[3]["metadata"]["name"])
    gpugate(user, "why", "deployment/serve")


def test_only_a_pod_that_a_held_node_would_take_is_told_of_the_hold(cluster, rig, namespace):
    rig.start("a")
    cluster.add_node("private", taints=[{"key": "team", "effect": "NoSchedule"}])
    rig.hold("a")
    rig.reaches("a", "Maintenance")
    specs = {"too-big": gpu_pod(16), "picky": gpu_pod() | {"nodeSelector": {"pool": "b"}}, "fits": gpu_pod()}
    for name, spec in specs.items():
        path = rig.path(rig.create_pod(namespace, name, spec, running=False))
        wait_for("the scheduler's refusal", lambda path=path: refusal(rig.api.get(path)))
    user = user_with(cluster, "view", namespace)

    wait_for("the mark", lambda: waits_for_held_nodes(rig.api.get(path)))
    told = [name for name in specs if "gpugate holds" in gpugate(user, "why", "pod", name).output]
    assert told == ["fits"]

    cluster.kubectl("taint", "node", "a", "team:NoSchedule")
    wait_for("the mark to go", lambda: not waits_for_held_nodes(rig.api.get(path)))
    rig.api.delete(f"{MAINTENANCES}/hold-a")


def test_a_missing_right_gets_a_sentence_and_what_can_be_read_is_still_told(cluster, rig, namespace):
    cluster.add_node("a")
    create_job(rig, namespace, "train", "a", "Never")
    crash(rig, scheduled_pods(rig, namespace, 1)[0], "Failed")
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]}]
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": rules}
    cluster.apply(role | {"metadata": {"name": "pod-reader"}})
    user = user_with(cluster, "pod-reader", namespace)

    account = as_json(user, "why", "job/train")
    assert "train exited with 1" in account["failure"]["text"]
    gaps = " ".join(finding["text"] for finding in account["findings"])
    assert ("may not read jobs" in gaps, "may not list Events" in gaps) == (True, True)
    for subject in ("job/train", "pod/train"):
        refused = gpugate(user, "why", subject, "-n", "kube-public")
        assert refused.exit_code != 0
        assert "may not read pods in the namespace 'kube-public'" in refused.stderr
        assert "forbidden" not in refused.stderr.lower()


@pytest.mark.parametrize("kind", ["Deployment", "CronJob"])
def test_a_workload_is_warned_of_the_same_gpu_names_as_a_pod(cluster, stage, kind):
    namespace = stage.namespace()

    def workload(number, resource):
        spec = gpu_pod()
        spec["containers"][0]["resources"] = {"limits": {resource: 1, "cpu": 1}}
        spec["containers"].append({"name": "plain", "image": "x"})
        if kind == "Deployment":
            return deployment(f"w{number}", spec) | {"apiVersion": "apps/v1", "kind": kind}
        job = {"spec": {"template": {"spec": spec | {"restartPolicy": "Never"}}}}
        cron = {"schedule": "@yearly", "jobTemplate": job}
        return {"apiVersion": "batch/v1", "kind": kind, "metadata": {"name": f"w{number}"}, "spec": cron}

    known = [
        "nvidia.com/gpu",
        "nvidia.com/mig-1g.10gb",
        "nvidia.com/gpu.shared",
        "nvidia.com/gpumem",
        "amd.com/gpu",
    ]
    resources = [name for name in (*GPUS, *NOT_GPUS, *known) if "/" in name]
    manifest = yaml.safe_dump_all(workload(number, name) for number, name in enumerate(resources))
    command = [
        tool("kubectl"),
        f"--kubeconfig={cluster.kubeconfig}",
        "create",
        "--dry-run=server",
        "-n",
        namespace,
    ]

    def warned():
        done = subprocess.run(
            [*command, "-f", "-"], input=manifest, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        print(done.stderr[:400])
        return [name for name in resources if f" {name} looks like a GPU" in done.stderr]

    assert wait_for("the policy to be in force", warned) == list(
        filter(ResourceNames().is_unknown_gpu, resources)
    )
