"""Helm's hook refuses a wrong value on real kubelets, before anything is installed or replaced."""

import json

import pytest

from gpugate.config.loading import merged
from gpugate.kube.client import namespaced
from gpugate.util.errors import GpugateError
from sandbox.cluster import NAMESPACE
from sandbox.paths import CHART
from sandbox.shell import wait_for
from tests.integration.webhook.serving import CONFIGURATION_PATH

HOOK = "gpugate-validate-values"
PODS = namespaced(NAMESPACE, "pods")
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
CRDS = ("gpunodes.gpugate.io", "gpuhistories.gpugate.io")  # a hook updates the first, a template the second
# The schema accepts all of these.
WRONG = {
    "agent": {"heartbeat": "1h"},
    "repair": {"never": ["GpuMemoryFalt"]},
    "metrics": {"alerts": {"disabled": ["NodeHeld"]}},
}
CAUSES = (
    "controller.agentTimeout must be longer than agent.heartbeat",
    "did you mean GpuMemoryFault?",
    "did you mean GpugateNodeHeld?",
)


def refuse(cluster):
    """Gives Helm the wrong values. Their causes must be in Helm's output and in the log of the hook's pod."""
    values = merged(cluster.values, WRONG)
    with pytest.raises(GpugateError, match=HOOK) as refusal:
        cluster.helm("upgrade", "--install", "gpugate", CHART, "--wait", "--timeout=90s", values=values)
    log = cluster.kubectl("logs", f"--namespace={NAMESPACE}", HOOK)
    for cause in CAUSES:
        assert cause in str(refusal.value)
        assert cause in log


def installed_state(cluster):
    """Returns what an upgrade would replace: the workloads, their pods, the settings and the CRDs."""
    listed = cluster.kubectl(
        "get", "deployments,daemonsets,pods", f"--namespace={NAMESPACE}", "--output=json"
    )
    services = ("agent", "controller", "runner", "webhook")
    return {
        "workloads": {
            item["metadata"]["uid"]: item["spec"]
            for item in json.loads(listed)["items"]
            if item["metadata"]["labels"].get("app.kubernetes.io/component") in services
            and "deletionTimestamp" not in item["metadata"]
        },
        "settings": cluster.api.get(namespaced(NAMESPACE, "configmaps", "gpugate-settings")),
        "columns": {name: columns(cluster, name) for name in CRDS},
    }


def columns(cluster, crd):
    [version] = cluster.api.get(f"{DEFINITIONS}/{crd}")["spec"]["versions"]
    return [column["name"] for column in version["additionalPrinterColumns"]]


def make_outdated(cluster, crd):
    """Takes a column away, so that an upgrade has something to replace in the CRD."""
    patch = json.dumps([{"op": "remove", "path": "/spec/versions/0/additionalPrinterColumns/0"}])
    cluster.kubectl("patch", "crd", crd, "--type=json", f"--patch={patch}")


@pytest.mark.timeout(600)
def test_a_wrong_value_stops_an_install_and_an_upgrade_and_a_corrected_one_goes_through(cluster):
    refuse(cluster)
    assert cluster.api.find(CONFIGURATION_PATH) is None
    assert cluster.api.get(namespaced(NAMESPACE, "deployments", group="apps/v1"))["items"] == []

    cluster.install()
    current = installed_state(cluster)["columns"]
    for crd in CRDS:
        make_outdated(cluster, crd)
    before = installed_state(cluster)
    try:
        refuse(cluster)
        assert installed_state(cluster) == before
        assert before["workloads"]
        assert before["columns"] != current
    finally:
        # Helm will not overwrite the edit by hand unless it is told to.
        right = merged(cluster.values, {"repair": {"never": ["GpuMemoryFault"]}})
        cluster.helm("upgrade", "gpugate", CHART, "--force-conflicts", "--timeout=90s", values=right)

    after = installed_state(cluster)
    assert after["columns"] == current
    assert "GpuMemoryFault" in after["settings"]["data"]["values.yaml"]
    wait_for("the hook's pod to go", lambda: cluster.api.find(f"{PODS}/{HOOK}") is None)

    # The previous revision is the refused one, so a rollback that names no revision would install its values.
    with pytest.raises(GpugateError, match=HOOK):
        cluster.helm("rollback", "gpugate", "--force-conflicts", "--timeout=90s")
    assert installed_state(cluster)["settings"] == after["settings"]
