"""The label gpugate.io/serving, with Kubernetes' own controllers for ReplicaSets, endpoints and budgets."""

import pytest

from gpugate.api import names
from gpugate.api.report import DeviceUser
from gpugate.api.serving import KEPT_EVENT, RESUMED_EVENT, STOPPED_EVENT, Reason, serving_status_of
from gpugate.kube.client import Api, ApiError, namespaced
from gpugate.kube.events import timestamp
from sandbox.inference import NAME, SERVING, create_budget, create_replicas, endpoints, events_of
from sandbox.shell import wait_for
from tests.integration.controller.rig import gpu_pod, uuids

LONG_AGO = 1_700_000_000


class Service:
    """Replicas on the given nodes. The first of each node has the GPU that `rig.fail` breaks."""

    def __init__(self, rig, namespace, *nodes, selector=None):
        self.rig, self.api, self.namespace = rig, rig.api, namespace
        create_replicas(self.api, namespace, gpu_pod() | {"schedulerName": "test"}, len(nodes), selector)
        pods = wait_for("the replicas", lambda: len(found := self.pods()) == len(nodes) and found)
        self.names = list(pods)
        for index, (node, name) in enumerate(zip(nodes, pods, strict=True)):
            binding = {"metadata": {"name": name}, "target": {"name": node}}
            self.api.create(f"{self.path(name)}/binding", binding)
            self.start(name, LONG_AGO)
            gpu = uuids(node)[nodes[:index].count(node)]
            rig.users += (DeviceUser(uid=pods[name]["metadata"]["uid"], gpus=(gpu,)),)
        self.is_served_by(*self.names)

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.api.items(namespaced(self.namespace, "pods"))}

    def path(self, name):
        return namespaced(self.namespace, "pods", name)

    def start(self, name, at):
        container = {"name": "train", "image": "", "imageID": "", "ready": True, "restartCount": 0}
        address = f"192.0.2.{self.names.index(name) + 1}"  # nothing ever connects to it
        status = {
            "phase": "Running",
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [container | {"state": {"running": {"startedAt": timestamp(at)}}}],
        }
        self.api.patch(f"{self.path(name)}/status", {"status": status})

    def set_label(self, name, value):
        self.api.patch(self.path(name), {"metadata": {"labels": {names.SERVING_LABEL: value}}})

    def label(self, name):
        return self.pods()[name]["metadata"]["labels"][names.SERVING_LABEL]

    def has_reason(self, name, reason):
        def found():
            status = serving_status_of(self.pods()[name])
            return (status and status.reason) is reason

        wait_for(f"{name} to have the reason {reason}", found, 30)

    def is_served_by(self, *pods):
        wait_for(f"the endpoints {pods}", lambda: endpoints(self.api, self.namespace) == set(pods), 30)

    def told(self, name, reason):
        return wait_for(f"the Event {reason}", lambda: events_of(self.api, self.namespace, name, reason), 30)


def test_a_replica_leaves_and_a_new_controller_puts_it_back_once_its_program_has_restarted(rig, namespace):
    rig.start("a")
    service = Service(rig, namespace, "a", "a", "a")
    lost, neighbour, switched_off = service.names
    service.set_label(switched_off, "false")
    rig.users = (*rig.users[:2], rig.users[2].replace(gpus=rig.users[0].gpus))

    rig.fail("a", "reboot")
    service.is_served_by(neighbour)
    assert "fallen off the bus" in service.told(lost, STOPPED_EVENT)[0]
    service.told(NAME, STOPPED_EVENT)

    rig.crash_and_restart()
    rig.recover("a")
    service.has_reason(lost, Reason.AWAITS_RESTART)
    assert service.label(lost) == "false"
    service.start(lost, rig.api.now() + 1)
    service.is_served_by(lost, neighbour)
    service.has_reason(lost, None)
    assert (len(service.told(lost, RESUMED_EVENT)), len(service.told(lost, STOPPED_EVENT))) == (1, 2)
    assert service.label(switched_off) == "false"
    assert list(service.pods()) == service.names


def test_a_label_that_is_in_the_replica_sets_selector_is_left_alone(rig, namespace):
    rig.start("a")
    service = Service(rig, namespace, "a", "a", selector=SERVING)

    rig.fail("a", "reboot")

    (message,) = service.told(service.names[0], KEPT_EVENT)
    assert "The selector of its ReplicaSet model-" in message
    assert service.label(service.names[0]) == "true"
    assert list(service.pods()) == service.names


@pytest.mark.parametrize("by_label", [True, False], ids=["budget-has-the-label", "budget-lacks-it"])
def test_a_drain_evicts_the_replica_only_if_its_budget_no_longer_counts_it(rig, namespace, by_label):
    rig.start("a", "b", values={"mode": "drain", "drain": {"scope": "node"}})
    service = Service(rig, namespace, "a", "a", "b")
    lost, neighbour, _ = service.names
    create_budget(rig.api, namespace, SERVING if by_label else {"app": NAME})
    budget = namespaced(namespace, "poddisruptionbudgets", NAME, group="policy/v1")
    wait_for("the budget", lambda: rig.api.get(budget)["status"]["currentHealthy"] == 3)
    pods = service.pods()

    rig.fail("a", "reboot")

    (message,) = service.told(lost, STOPPED_EVENT)
    rig.reaches("a", "Draining")
    if by_label:
        assert "no longer counts the pod" in message
        wait_for("the eviction", lambda: rig.is_leaving(pods[lost]))
        wait_for("the budget", lambda: rig.api.get(budget)["status"]["currentHealthy"] == 2)
    else:
        assert "The disruption budget model still counts the pod" in message
        assert not rig.is_leaving(pods[lost])
    assert not rig.is_leaving(pods[neighbour])


def test_with_no_drain_the_budget_protects_the_other_replicas_as_soon_as_one_is_out(rig, namespace):
    rig.start("a", "b")
    service = Service(rig, namespace, "a", "b", "b")
    _, *healthy = service.names
    budget = namespaced(namespace, "poddisruptionbudgets", NAME, group="policy/v1")
    create_budget(rig.api, namespace, SERVING)
    rig.api.patch(budget, {"spec": {"maxUnavailable": 1}})
    wait_for("room in the budget", lambda: rig.api.get(budget)["status"]["disruptionsAllowed"] == 1)

    rig.fail("a", "reboot")

    service.is_served_by(*healthy)
    wait_for("the recount", lambda: rig.api.get(budget)["status"]["currentHealthy"] == 2, 10)
    assert rig.api.get(budget)["status"]["disruptionsAllowed"] == 0


def test_faults_on_many_nodes_never_empty_a_service(rig, namespace, gpugate):
    rig.start("a", "b", "c", values={"mode": "drain", "drain": {"policy": "wait"}})
    service = Service(rig, namespace, "a", "b")
    first, second = service.names

    rig.fail("a", "reboot")
    service.is_served_by(second)
    rig.fail("b", "reboot")
    assert "last ready replica of the Service model" in service.told(second, KEPT_EVENT)[0]
    assert service.label(second) == "true"

    rig.fail("c", "reboot")
    service.is_served_by(first, second)
    assert "Many nodes have this fault" in service.told(first, KEPT_EVENT)[0]

    assert gpugate("resume", "--fault=Xid79", "--namespace=gpugate")[0] == 0
    wait_for("one to leave again", lambda: len(endpoints(rig.api, namespace)) == 1)


def test_an_uninstall_puts_back_only_the_replicas_that_gpugate_took_out(cluster, rig, namespace, gpugate):
    rig.start("a")
    service = Service(rig, namespace, "a", "a")
    lost, switched_off = service.names
    service.set_label(switched_off, "false")
    rig.fail("a", "reboot")
    service.is_served_by()
    rig.controller.process.stop()

    assert gpugate("retire", kubeconfig=cluster.account_kubeconfig("controller"))[0] == 0

    service.is_served_by(lost)
    assert names.SERVING_ANNOTATION not in service.pods()[lost]["metadata"]["annotations"]


def test_the_controller_may_change_only_this_label_and_set_back_only_what_it_has_marked(
    cluster, rig, namespace
):
    controller = Api.connect(str(cluster.account_kubeconfig("controller")), None)
    mark = {names.SERVING_ANNOTATION: "{}"}
    for name, labels in (("in", SERVING), ("off", {names.SERVING_LABEL: "false"}), ("plain", {})):
        rig.create_pod(namespace, name, gpu_pod(node="a"), labels=labels)

    def is_refused(pod, labels, annotations=mark, subresource="/status"):
        change = {"metadata": {"labels": labels, "annotations": annotations}}
        try:
            controller.patch(namespaced(namespace, "pods", pod) + subresource, change)
        except ApiError as error:
            return error.denied
        return False

    wait_for("the policy to be in force", lambda: is_refused("plain", {"a": str(int(rig.api.now()))}, {}))
    assert is_refused("plain", {names.SERVING_LABEL: "false"})
    assert is_refused("off", {names.SERVING_LABEL: "true"})
    assert is_refused("in", {names.SERVING_LABEL: "false"}, {})
    assert is_refused("in", {names.SERVING_LABEL: "false"}, subresource="")
    for labels in (
        {names.SERVING_LABEL: None},
        {names.SERVING_LABEL: "other"},
        {"app": "other"},
        {"app": None},
    ):
        assert is_refused("in", labels)
    assert is_refused("in", {names.SERVING_LABEL: None, "a": "b"})
    assert not is_refused("in", {names.SERVING_LABEL: "false"})
    assert not is_refused("in", {names.SERVING_LABEL: "true"}, {names.SERVING_ANNOTATION: None})
