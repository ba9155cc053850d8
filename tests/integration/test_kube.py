import pytest

from gpugate.core.errors import GpugateError
from gpugate.kube.client import Api, ApiError, namespaced
from gpugate.kube.mirror import Mirror
from sandbox.paths import CHART
from sandbox.shell import wait_for


def test_a_mirror_follows_changes_also_across_an_api_server_restart(cluster, namespace):
    maps = namespaced(namespace, "configmaps")
    for name in ("kept", "doomed"):
        cluster.api.create(maps, {"metadata": {"name": name}, "data": {"value": "old"}})
    mirror = Mirror(cluster.api, maps, keep=lambda obj: obj["data"].get("value")).start()
    assert mirror.synced.wait(10)
    assert mirror.snapshot() == {f"{namespace}/kept": "old", f"{namespace}/doomed": "old"}

    cluster.control_plane.apiserver.restart()
    cluster.control_plane.wait_until_ready()
    cluster.api.delete(f"{maps}/doomed")
    cluster.api.patch(f"{maps}/kept", {"data": {"value": "new"}})

    assert wait_for("the mirror", lambda: mirror.snapshot() == {f"{namespace}/kept": "new"})
    mirror.stop()


def test_a_refusal_carries_the_status_and_the_reason(cluster):
    webhook = Api.connect(cluster.account_kubeconfig("webhook"))

    with pytest.raises(ApiError, match="cannot list resource") as error:
        webhook.get("/api/v1/secrets")

    assert error.value.status == 403


def test_helm_refuses_an_unknown_value_by_name(cluster):
    with pytest.raises(GpugateError, match="levle"):
        cluster.helm("template", CHART, values={"checks": {"dcgmDiag": {"levle": 2}}})


def test_only_the_agent_is_privileged(cluster):
    privileged = {
        container["name"]: container["securityContext"].get("privileged", False)
        for each in cluster.render()
        if each["kind"] in ("DaemonSet", "Deployment")
        for container in each["spec"]["template"]["spec"]["containers"]
    }

    assert privileged == {"agent": True, "controller": False, "webhook": False}
