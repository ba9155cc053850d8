from click.testing import CliRunner

from cli.main import main
from gpugate.api.names import AGENT_CONDITIONS, Condition
from gpugate.kube.client import GPUNODES, namespaced
from sandbox.cluster import GPU, node_models
from sandbox.incidents import lifecycle
from sandbox.shell import wait_for

AGENTS_AT_START = 2  # one of each model


def test_the_scheduler_places_a_gpu_pod_on_the_node_that_has_gpus(cluster, namespace):
    cluster.add_node("cpu", gpus=0)
    cluster.add_node("gpu")
    container = {"name": "main", "image": "unused", "resources": {"limits": {GPU: "8"}}}
    pods = namespaced(namespace, "pods")
    cluster.api.create(pods, {"metadata": {"name": "one"}, "spec": {"containers": [container]}})

    assert wait_for("a node", lambda: cluster.api.get(f"{pods}/one")["spec"].get("nodeName")) == "gpu"


def test_a_reboot_with_no_kubelet_ends_a_fault_that_it_cures(cluster, stage):
    cluster.add_node("a", machine=cluster.add_machine("a"))
    cluster.start_service("agent", node="a")
    stage.inject("xid-79", "a", 3)
    wait_for("the fault", lambda: cluster.condition("a", Condition.XID) == "True")

    typo = CliRunner().invoke(main, ["sandbox", "reboot", "b"])
    result = CliRunner().invoke(main, ["sandbox", "reboot", "a"])

    assert (typo.exit_code, "there is no node 'b'; the nodes are: a" in typo.output) == (2, True)
    assert (result.exit_code, result.output) == (0, "a: rebooted\n")
    wait_for("the fault to end", lambda: cluster.condition("a", Condition.XID) == "False")


def test_a_copied_report_is_what_a_real_agent_would_say_and_a_fault_brings_that_agent(
    cluster, stage, monkeypatch
):
    monkeypatch.setattr("sandbox.tiers.local.AGENTS_AT_START", AGENTS_AT_START)
    monkeypatch.setattr(cluster, "node_models", node_models(AGENTS_AT_START + 2))
    *_, untouched, faulty = cluster.node_models

    def report(node):
        return cluster.api.get(f"{GPUNODES}/{node}")["status"]

    def agents():
        return sum(service.process.name.startswith("agent") for service in cluster.services)

    try:
        cluster.install({"agent": {"heartbeat": "10s"}})
        copied, first_heartbeat = report(faulty), report(untouched)["heartbeat"]
        assert agents() == AGENTS_AT_START
        assert [gpu["uuid"] for gpu in copied["gpus"]] == cluster.machines[faulty].uuids()
        assert all(cluster.condition(untouched, kind) for kind in AGENT_CONDITIONS)

        stage.inject("xid-79", faulty, 3)

        wait_for("the hold", lambda: stage.is_held(faulty))
        real = report(faulty)
        assert agents() == AGENTS_AT_START + 1
        assert [real[key] for key in ("bootId", "gpus", "ports")] == [
            copied[key] for key in ("bootId", "gpus", "ports")
        ]
        assert "Xid79" in {finding["code"] for finding in real["findings"]}
        wait_for("a heartbeat of the copy", lambda: report(untouched)["heartbeat"] > first_heartbeat)
        assert report(faulty)["findings"]
        assert report(untouched)["watches"] == report("h100")["watches"]
        assert lifecycle(cluster, untouched).incident is None
    finally:
        cluster.reset()
        cluster.apply_chart()
