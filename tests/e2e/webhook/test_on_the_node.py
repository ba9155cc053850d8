"""What a real kubelet makes of the mutation."""

import pytest

from gpugate.api import names
from gpugate.kube.client import STRATEGIC_PATCH, namespaced
from sandbox.cluster import NAMESPACE
from sandbox.shell import wait_for
from sandbox.workloads import is_running, node_of, pod_spec, results, running_in
from tests.integration.webhook.serving import dry_run, events, metric
from tests.unit.webhook.pods import checks, skipped


def manifest(name, chosen, spec):
    return {"metadata": {"name": name, "annotations": {names.CHECKS_ANNOTATION: chosen}}, "spec": spec}


def create(cluster, namespace, *arguments):
    return cluster.api.create(namespaced(namespace, "pods"), manifest(*arguments))


def running(stage, namespace, name):
    wait_for(f"{name} to run", lambda: is_running(stage.pod(namespace, name)), 90)
    return stage.pod(namespace, name)


@pytest.mark.parametrize("place", ["node", "pod"])
def test_the_checks_get_the_very_gpus_that_the_app_gets(cluster, stage, namespace, place):
    def holding(name, gpus, **more):
        return pod_spec(gpus=gpus)["containers"][0] | {"name": name, **more}

    def given(pod, name):
        return set(wait_for("the log", lambda: stage.log(pod, name)).strip().split(","))

    apps, beside = [holding("a", 1), holding("b", 2)], holding("beside", 1, restartPolicy="Always")
    greedy = holding("greedy", 6, command=["true"])
    first = cluster.create_namespace(
        f"checks-first-{place}", {names.PREFLIGHT_LABEL: names.PREFLIGHT_ENABLED}
    )
    cases = [  # the namespace, the pod, its node, its own init containers, and how many GPUs are checked
        (namespace, "plain", "h100", [beside], 3),
        (first, "prepended", "h100", [beside], 4),
        (namespace, "greedy", "a100", [greedy, beside], 5 if place == "pod" else 3),
    ]
    try:
        for home, name, node, inits, _ in cases:
            spec = pod_spec(on=node) | {"containers": apps, "initContainers": inits}
            annotations = {names.CHECKS_ANNOTATION: "nvml"} | running_in(place)
            stage.create_pod(home, name, spec | {"securityContext": {"runAsUser": 0}}, annotations)
        for home, name, _, _, count in cases:
            pod = running(stage, home, name)
            checked, used = set(results(pod)["nvml"].gpus), given(pod, "a") | given(pod, "b")
            assert (len(used), len(checked)) == (3, count)
            assert used <= checked
            assert (given(pod, "beside") <= checked) == (name == "prepended")
    finally:
        cluster.delete_namespace(first)


def test_a_pod_that_tolerates_everything_avoids_a_held_node_but_survives_there(cluster, stage, namespace):
    blanket = pod_spec(gpus=1, on="h100") | {"tolerations": [{"operator": "Exists"}]}
    by_name = blanket | {
        "tolerations": [{"operator": "Exists"}, {"key": names.UNHEALTHY_TAINT, "operator": "Exists"}]
    }
    create(cluster, namespace, "early", "", blanket)
    (before,) = running(stage, namespace, "early")["status"]["containerStatuses"]
    stage.inject("overheat", "h100", 7)
    wait_for("the hold", lambda: stage.is_held("h100"))

    create(cluster, namespace, "late", "", blanket)
    cluster.restart_kubelet("h100")
    # Once this one runs, the new kubelet has judged every pod that was there before.
    create(cluster, namespace, "witness", "", by_name | {"containers": pod_spec(gpus=0)["containers"]})
    running(stage, namespace, "witness")

    early = stage.pod(namespace, "early")
    assert "affinity" in early["spec"]
    assert is_running(early)
    assert early["status"]["containerStatuses"][0]["containerID"] == before["containerID"]
    assert node_of(stage.pod(namespace, "late")) is None
    assert "late" in events(cluster, namespace, "FailedScheduling")
    stage.force_release("h100")


def test_checks_that_cannot_start_or_that_die_are_counted_and_no_node_is_blamed(cluster, stage, namespace):
    def total(name, **labels):
        return sum(metric(cluster.fetch(pod), name, **labels) for pod in cluster.service_pods("controller"))

    cramped = pod_spec(gpus=1) | {"restartPolicy": "Never"}
    cramped["containers"][0]["resources"]["limits"]["memory"] = "64Mi"
    create(cluster, namespace, "killed", "hog", cramped)
    for node in cluster.machines:
        create(cluster, namespace, f"stuck-{node}", "unpullable", pod_spec(gpus=1, on=node))
    fresh = manifest("fresh", "unpullable", pod_spec(gpus=1))

    wait_for("the suspension", lambda: skipped(dry_run(cluster, namespace, fresh)))
    cluster.api.create(namespaced(namespace, "pods"), fresh)
    running(stage, namespace, "fresh")
    assert total("gpugate_check_start_failures_total", check="unpullable", cause="image") == 2
    wait_for("the check to be killed", lambda: stage.pod(namespace, "killed")["status"]["phase"] == "Failed")
    wait_for(
        "the count",
        lambda: total("gpugate_checks_total", check="hog", verdict="no_result", origin="workload"),
    )
    assert not any(map(stage.is_held, cluster.machines))

    # There is no registry to bring back, so the probe is pointed at an image that the node has.
    (probe,) = wait_for("the probe", lambda: cluster.service_pods("image-probe"))
    available = {"spec": {"containers": [{"name": "probe", "image": cramped["containers"][0]["image"]}]}}
    cluster.api.patch(namespaced(NAMESPACE, "pods", probe["metadata"]["name"]), available, STRATEGIC_PATCH)
    wait_for(
        "injection to resume",
        lambda: checks(
            dry_run(cluster, namespace, fresh | {"metadata": fresh["metadata"] | {"name": "next"}})
        ),
    )
