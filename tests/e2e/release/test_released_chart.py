"""The chart as a user gets it from a registry, on real kubelets."""

import json
import os
import subprocess

import pytest

from gpugate.api.names import CORDON_TAINT, Condition
from gpugate.kube.client import namespaced
from gpugate.util.errors import GpugateError
from sandbox.cluster import NAMESPACE
from sandbox.paths import run_dir
from sandbox.programs import tool
from sandbox.shell import wait_for
from tests.integration.views.commands import as_json
from tests.integration.webhook.serving import CONFIGURATION_PATH

PODS = namespaced(NAMESPACE, "pods")


def install(cluster, release, *flags):
    return cluster.helm("install", "gpugate", release.chart, *release.helm_flags, *flags)


@pytest.mark.essential
def test_it_installs_with_no_values_and_the_nodes_pull_its_images_by_digest(
    cluster, stage, registry, release
):
    install(cluster, release, "--wait", "--timeout=150s")

    for component in ("agent", "controller", "runner", "webhook"):
        digest = release.images["checks" if component == "runner" else "services"].partition("@")[2]
        pods = cluster.service_pods(component)
        assert {pod["status"]["containerStatuses"][0]["imageID"].partition("@")[2] for pod in pods} == {
            digest
        }
    pulls = [line for line in registry.process.log().splitlines() if "containerd/" in line]
    for image in release.images.values():
        assert any(f"/manifests/{image.partition('@')[2]}" in line for line in pulls)
    stage.namespace()
    wait_for(
        "a pod's checks to pass",
        lambda: as_json(cluster.kubeconfig, "doctor")["checks"]["realCheck"]["outcome"] == "ok",
    )


def test_an_image_that_cannot_be_pulled_is_told_before_anything_is_installed(cluster, registry, release):
    with pytest.raises(GpugateError, match="gpugate-waiting-for-image-pull not ready"):
        install(cluster, release, f"--set=images.services={registry.address}/missing", "--timeout=10s")

    events = cluster.kubectl("get", "events", f"--namespace={NAMESPACE}")
    assert f'Failed to pull image "{registry.address}/missing"' in events
    assert cluster.api.find(CONFIGURATION_PATH) is None
    wait_for("the hook's pod to go", lambda: not cluster.api.get(PODS)["items"])
    cluster.helm("uninstall", "gpugate", "--no-hooks")
    assert cluster.helm("list", "--short") == ""


def test_doctor_names_an_image_that_cannot_be_pulled_and_its_way_out_works(cluster, stage, registry, release):
    missing = [f"--set=images.{key}={registry.address}/missing" for key in release.images]
    install(cluster, release, *missing, "--set=controller.leaseDuration=5s", "--no-hooks")

    def failed_pulls():
        diagnosis = as_json(cluster.kubeconfig, "doctor")
        return diagnosis if diagnosis["checks"]["images"]["outcome"] == "failed" else None

    diagnosis = wait_for("the pulls to fail", failed_pulls)
    assert f"{registry.address}/missing" in diagnosis["checks"]["images"]["details"][0]
    assert "`gpugate retire -n gpugate` and then `helm uninstall" in diagnosis["summary"]["nextStep"]
    stage.gpugate("retire", "-n", "gpugate")
    cluster.helm("uninstall", "gpugate", "--no-hooks", "--wait")
    wait_for("its pods to go", lambda: not cluster.api.get(PODS)["items"])


def test_a_receiver_gets_the_url_of_the_values_or_that_of_its_own_secret(cluster, stage):
    cluster.install()
    [own] = json.loads(cluster.helm("get", "values", "gpugate", "--output=json"))["notifications"][
        "receivers"
    ]
    url = own["url"]
    secret = {"metadata": {"name": "chat"}, "stringData": {"url": url}}
    cluster.api.create(namespaced(NAMESPACE, "secrets"), secret)
    receivers = [
        {"name": "by-value", "url": url, "secret": "missing"},
        {"name": "by-secret", "format": "slack", "url": "http://127.0.0.1:1/", "secret": "chat"},
    ]
    cluster.install({"notifications": {"receivers": receivers}})
    earlier = len(cluster.notifications())

    stage.inject("remap-failed", "a100")

    for name, key in (("by-value", "subject"), ("by-secret", "text")):
        wait_for(
            f"a message to {name}",
            lambda key=key: any("a100" in body.get(key, "") for body in cluster.notifications()[earlier:]),
        )
    assert url not in json.dumps(cluster.api.get(namespaced(NAMESPACE, "configmaps", "gpugate-settings")))
    stage.force_release("a100")
    stage.tidy()
    cluster.api.delete(namespaced(NAMESPACE, "secrets", "chat"))


def test_an_uninstall_leaves_no_condition_and_no_repair_but_a_faulty_node_cordoned(cluster, stage):
    cluster.install({"mode": "repair"})
    stage.inject("xid-119", "a100", 1)
    wait_for(
        "a finished repair",
        lambda: any(pod["status"]["phase"] == "Succeeded" for pod in repairs(cluster)),
        120,
    )
    wait_for("the repaired node", lambda: not stage.is_held("a100"), 120)
    stage.inject("remap-failed", "h100")
    wait_for("the hold", lambda: stage.is_held("h100"))
    assert repairs(cluster)

    told = uninstall(cluster)

    try:
        wait_for("every pod to go", lambda: not cluster.api.get(PODS)["items"])
        assert cluster.api.get(namespaced(NAMESPACE, "jobs", group="batch/v1"))["items"] == []
        assert {cluster.condition(node, kind) for node in cluster.nodes for kind in Condition} == {None}
        assert [cluster.taints(node) for node in ("a100", "h100")] == [set(), {CORDON_TAINT}]
        assert "h100 is left cordoned" in told
    finally:
        cluster.install()
        wait_for("the new installation to take the hold over", lambda: stage.is_held("h100"))
        stage.tidy()


def uninstall(cluster):
    """Returns Helm's standard error, which has the hook's log."""
    cluster.installed = None
    command = [tool("helm"), "uninstall", "gpugate", f"--namespace={NAMESPACE}", "--wait", "--timeout=3m"]
    env = {**os.environ, "KUBECONFIG": str(cluster.kubeconfig), "KUBECACHEDIR": str(run_dir() / "kubectl")}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr


def repairs(cluster):
    return cluster.service_pods("repair")
