import pytest

from gpugate.api.report import Report
from gpugate.kube.client import GPUNODES, NODES, namespaced
from sandbox.cluster import merged
from sandbox.hardware.faults import fault
from sandbox.shell import wait_for

QUICK = {
    "nvml": {"interval": 0.1, "detailInterval": 0.1, "retry": 0.2},
    "device": {"debounce": 0},
    "thermal": {"debounce": 0.3, "recovery": 0.3},
    "rdma": {"interval": 0.2},
}


class Node:
    """A node with its machine and its GpuNode. The tests play the controller."""

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        self.machine = cluster.add_machine(name)
        cluster.add_node(name, machine=self.machine)
        self.create_gpunode()

    def create_gpunode(self):
        body = {"apiVersion": "gpugate.io/v1alpha1", "kind": "GpuNode", "metadata": {"name": self.name}}
        self.cluster.api.create(GPUNODES, body)

    def start(self, **settings):
        values = {"agent": merged(QUICK, settings)}
        self.agent = self.cluster.start_service("agent", values, node=self.name)
        wait_for("every condition", lambda: len(self.conditions()) == 8)
        return self

    def conditions(self):
        found = self.cluster.node(self.name)["status"]["conditions"]
        return {condition["type"]: condition for condition in found if condition["type"].endswith("Fault")}

    def expect(self, condition, status, reason=None):
        def reached():
            found = self.conditions().get(condition, {})
            return found.get("status") == status and reason in (None, found["reason"]) and found

        return wait_for(f"{condition}={status} {reason or ''}", reached, 30, every=0.05)

    def report(self):
        return Report.model_validate(self.cluster.api.get(f"{GPUNODES}/{self.name}").get("status", {}))

    def instruct(self, **spec):
        self.cluster.api.patch(f"{GPUNODES}/{self.name}", {"spec": spec})

    def label(self, labels):
        self.cluster.api.patch(f"{NODES}/{self.name}", {"metadata": {"labels": labels}})

    def inject(self, name, index=0):
        fault(name).inject(self.machine, index)

    def clear(self, name, index=0):
        fault(name).clear(self.machine, index)

    def events(self):
        query = {"fieldSelector": f"involvedObject.name={self.name}"}
        events = self.cluster.api.items(namespaced("default", "events"), query)
        return [event for event in events if event["source"].get("component") == "gpugate-agent"]

    def metric(self, series):
        lines = self.agent.fetch("/metrics").splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(series))


@pytest.fixture
def node(cluster, request):
    # The name shows in the logs and Events which test a node belongs to.
    return Node(cluster, request.node.originalname.replace("_", "-")[5:45].strip("-"))
