"""The writes of the label gpugate.io/serving, with the real queue on a clock that the test controls."""

from copy import deepcopy

import pytest

from gpugate.api import names
from gpugate.api.serving import KEPT_EVENT, STOPPED_EVENT, ServingStatus
from gpugate.kube.client import ApiError
from monitor.controller.serving.service import ServingLabels
from tests.unit.controller.model import GPUS, Model
from tests.unit.controller.running import Running
from tests.unit.controller.test_serving import fall_off_the_bus, pod

SELECTOR = {"app": "model", names.SERVING_LABEL: "true"}


class Cluster(Running):
    """One replica on a lost GPU. `others` are the other pods of its Service."""

    def __init__(self):
        super().__init__()
        model = Model()
        lost = model.place(model.add_pod("n0"), GPUS[0])
        fall_off_the_bus(model)
        model.settle()
        self.cache.snapshot = model.look
        self.selector, self.fault_began = SELECTOR, model.now
        self.events, self.others, self.budgets = [], [], []
        self.labels = ServingLabels(self.context, self.events.append)
        self.pod = self.objects[lost.name] = pod(name=lost.name, uid=lost.uid, resourceVersion="7")
        self.put(self.cache.pods, self.pod)
        self.start(self.labels)

    def items(self, path, query=None):
        if path.endswith("/services"):
            return [{"metadata": {"name": "model"}, "spec": {"selector": self.selector}}]
        if path.endswith("/pods"):
            value = query["labelSelector"].rpartition("=")[2]
            return [
                other for other in self.others if other["metadata"]["labels"][names.SERVING_LABEL] == value
            ]
        if isinstance(self.budgets, ApiError):
            raise self.budgets
        return self.budgets

    def patch(self, path, body):
        self.create(path, body)
        self.pod = self.objects[self.pod["metadata"]["name"]] = deepcopy(self.pod)  # what was read stays
        for key in ("labels", "annotations"):
            self.pod["metadata"][key] = self.pod["metadata"].get(key, {}) | body["metadata"].get(key, {})
        self.put(self.cache.pods, self.pod)

    def label_after(self, seconds):
        self.labels.enqueue("n0")
        self.wait(seconds)
        return self.pod["metadata"]["labels"][names.SERVING_LABEL]


@pytest.fixture
def cluster():
    return Cluster()


def test_a_refused_write_is_retried_and_names_the_version_that_was_read(cluster):
    cluster.refusals, cluster.error = ["/status"], ApiError(409, "the object has been modified")

    assert cluster.label_after(5) == "false"
    ((_, patch),) = cluster.writes
    assert patch["metadata"]["resourceVersion"] == "7"
    assert [event.reason for event in cluster.events] == [STOPPED_EVENT]


def test_a_controller_that_no_longer_leads_writes_nothing(cluster):
    cluster.leads = False
    cluster.labels.reconcile("n0")
    assert cluster.writes == []


def test_a_false_that_the_cache_has_yet_to_show_stays_the_owners(cluster):
    cluster.pod["metadata"]["labels"] = SELECTOR | {names.SERVING_LABEL: "false"}
    assert (cluster.label_after(5), cluster.writes) == ("false", [])


def test_budgets_that_cannot_be_listed_cost_no_event(cluster):
    cluster.budgets = ApiError(403, "forbidden")
    assert (cluster.label_after(0), len(cluster.events)) == ("false", 1)


def test_the_event_names_the_service_that_the_pod_has_left(cluster):
    cluster.label_after(0)
    assert "The Service model sends it no traffic" in cluster.events[0].message


def test_an_owner_who_forgot_the_services_selector_is_told_that_traffic_goes_on(cluster):
    cluster.selector = {"app": "model"}
    cluster.label_after(0)
    assert "its traffic has not stopped" in cluster.events[0].message


def test_the_services_are_listed_once(cluster):
    listed, items = [], cluster.items
    cluster.items = lambda path, query=None: listed.append(path) or items(path, query)
    assert cluster.label_after(0) == "false"
    assert sum(path.endswith("/services") for path in listed) == 1


def test_a_new_fault_of_a_replica_that_is_already_out_does_not_say_that_its_traffic_goes_on(cluster):
    metadata = cluster.pod["metadata"]
    status = ServingStatus(uid=metadata["uid"], reason="AwaitsRestart", code="Xid79", since=1)
    metadata["labels"] = SELECTOR | {names.SERVING_LABEL: "false"}
    metadata["annotations"] = {names.SERVING_ANNOTATION: status.encode()}
    cluster.put(cluster.cache.pods, cluster.pod)

    assert cluster.label_after(0) == "false"
    [event] = cluster.events
    assert event.reason == STOPPED_EVENT
    assert "its traffic has not stopped" not in event.message


def replica_out(reason, since):
    status = ServingStatus(uid="out", reason=reason, code="Xid79", since=since)
    out = pod(
        uid="out",
        labels={names.SERVING_LABEL: "false"},
        annotations={names.SERVING_ANNOTATION: status.encode()},
    )
    out["spec"]["nodeName"] = "n1"
    return out


@pytest.mark.parametrize(("reason", "age"), [("GpuUnusable", 86400), ("AwaitsRestart", 0)])
def test_a_fault_that_is_old_or_over_keeps_no_dead_replica_in_its_service(cluster, reason, age):
    cluster.others = [replica_out(reason, cluster.fault_began - age)]
    assert cluster.label_after(0) == "false"


def test_the_last_replica_leaves_once_another_is_ready(cluster):
    cluster.others = [replica_out("GpuUnusable", cluster.fault_began)]
    assert cluster.label_after(60) == "true"

    cluster.others.append(pod(uid="new") | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    cluster.wait(11)

    assert [event.reason for event in cluster.events] == [KEPT_EVENT, STOPPED_EVENT]
    assert cluster.pod["metadata"]["labels"][names.SERVING_LABEL] == "false"
