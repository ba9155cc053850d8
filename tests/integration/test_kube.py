import signal

import pytest

from gpugate.kube.client import Api, ApiError, namespaced
from gpugate.kube.informer import Informer
from gpugate.util.errors import GpugateError
from sandbox.paths import CHART
from sandbox.shell import wait_for
from sandbox.workloads import pod_spec


def test_a_mirror_follows_changes_also_across_an_api_server_restart(cluster, namespace):
    maps = namespaced(namespace, "configmaps")
    for name in ("kept", "doomed"):
        cluster.api.create(maps, {"metadata": {"name": name}, "data": {"value": "old"}})
    mirror = Informer(cluster.api, maps, transform=lambda obj: obj["data"].get("value")).start()
    assert mirror.synced.wait(10)
    assert mirror.snapshot() == {f"{namespace}/kept": "old", f"{namespace}/doomed": "old"}

    cluster.control_plane.apiserver.restart()
    cluster.control_plane.wait_until_ready()
    cluster.api.delete(f"{maps}/doomed")
    cluster.api.patch(f"{maps}/kept", {"data": {"value": "new"}})

    assert wait_for("the mirror", lambda: mirror.snapshot() == {f"{namespace}/kept": "new"})
    mirror.stop()


def test_a_list_of_many_pages_and_the_changes_during_it_give_the_present_state(cluster, namespace):
    maps, names = namespaced(namespace, "configmaps"), [f"map-{n:03}" for n in range(250)]
    for name in names:
        cluster.api.create(maps, {"metadata": {"name": name}, "data": {"value": "old"}})

    def change_later_pages(key, old, new):
        if key.endswith(names[0]):
            cluster.api.delete(f"{maps}/{names[-1]}")
            cluster.api.patch(f"{maps}/{names[-2]}", {"data": {"value": "new"}})

    mirror = Informer(
        cluster.api, maps, transform=lambda obj: obj["data"].get("value"), on_change=change_later_pages
    )
    mirror.start()

    wanted = {f"{namespace}/{name}": "new" if name == names[-2] else "old" for name in names[:-1]}
    assert wait_for("the mirror", lambda: mirror.synced.is_set() and mirror.snapshot() == wanted)
    mirror.stop()


def test_a_refusal_carries_the_status_and_the_reason(cluster):
    webhook = Api.connect(cluster.account_kubeconfig("webhook"))

    with pytest.raises(ApiError, match="cannot list resource") as error:
        webhook.get("/api/v1/secrets")

    assert error.value.status == 403


def test_a_refusal_carries_the_pause_that_the_server_asks_for(cluster, namespace):
    pods, group = namespaced(namespace, "pods"), "policy/v1"
    cluster.api.create(pods, {"metadata": {"name": "p"}, "spec": pod_spec()})
    cluster.api.patch(f"{pods}/p/status", {"status": {"phase": "Running"}})
    budgets = namespaced(namespace, "poddisruptionbudgets", group=group)
    cluster.api.create(budgets, {"metadata": {"name": "b"}, "spec": {"minAvailable": 1, "selector": {}}})
    # A budget that its controller has yet to see makes the server ask for a pause of ten seconds.
    manager = cluster.control_plane.controllers[-1].popen
    manager.send_signal(signal.SIGSTOP)
    try:
        cluster.api.patch(f"{budgets}/b", {"spec": {"minAvailable": 2}})
        with pytest.raises(ApiError) as error:
            eviction = {"apiVersion": group, "kind": "Eviction", "metadata": {"name": "p"}}
            cluster.api.create(f"{pods}/p/eviction", eviction)
    finally:
        manager.send_signal(signal.SIGCONT)

    assert (error.value.status, error.value.retry_after) == (429, 10)


def test_helm_refuses_an_unknown_value_by_name(cluster):
    with pytest.raises(GpugateError, match="levle"):
        cluster.helm("template", CHART, values={"checks": {"dcgmDiag": {"levle": 2}}})


def test_only_what_works_on_the_gpus_is_privileged(cluster):
    privileged = {
        container["name"]: container["securityContext"].get("privileged", False)
        for obj in cluster.render()
        if obj["kind"] in ("DaemonSet", "Deployment")
        for container in obj["spec"]["template"]["spec"]["containers"]
    }

    assert privileged == {"agent": True, "runner": True, "controller": False, "webhook": False}


def test_a_nodes_pods_are_listed_without_a_scan_of_etcd(cluster):
    def scans():
        lines = cluster.api.text("/metrics").splitlines()
        return [
            line for line in lines if line.startswith("apiserver_storage_list_total") and '"pods"' in line
        ]

    before, query = scans(), {"fieldSelector": "spec.nodeName=n7"}
    pods = Informer(cluster.api, "/api/v1/pods", transform=bool, query=query).start()
    assert pods.synced.wait(30)
    pods.stop()
    assert scans() == before
