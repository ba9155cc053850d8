"""The agent in the chart's own pod, with the host's root mounted and a token bound to the pod."""

from gpugate.api.names import Condition
from gpugate.kube.client import namespaced
from sandbox.cluster import NAMESPACE
from sandbox.hardware.faults import fault
from sandbox.shell import wait_for

NODE = "a100"


def agent_pod(cluster):
    return next((pod for pod in cluster.service_pods("agent") if pod["spec"]["nodeName"] == NODE), None)


def test_every_watch_works_and_a_latch_outlives_the_pod(cluster, stage):
    machine = cluster.machines[NODE]

    def all_working():
        pod = agent_pod(cluster)
        lines = cluster.fetch(pod).splitlines() if pod else []
        values = {line.split()[-1] for line in lines if line.startswith("gpugate_watch_armed")}
        return values == {"1.0"} and pod

    old = wait_for("every watch to work", all_working)
    fault("xid-119").inject(machine, 0)
    wait_for("the fault", lambda: cluster.condition(NODE, Condition.XID) == "True")
    state = machine.root / "var/lib/gpugate/agent.json"
    wait_for("the latch on the host's disk", lambda: "Xid119" in state.read_text())
    wait_for("the taint", lambda: cluster.taints(NODE))

    cluster.api.delete(namespaced(NAMESPACE, "pods", old["metadata"]["name"]))

    def remembers():
        pod = agent_pod(cluster)
        new = pod and pod["metadata"]["uid"] != old["metadata"]["uid"]
        return new and 'gpugate_faults{condition="GpuXidFault"} 1.0' in cluster.fetch(pod)

    wait_for("a new agent to have the fault", remembers)
    assert cluster.condition(NODE, Condition.XID) == "True"
    stage.force_release(NODE)
