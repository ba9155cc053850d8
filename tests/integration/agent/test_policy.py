"""The chart's admission policy, tried with the credentials that an agent has."""

import pytest

from gpugate.api.names import AGENT_CONDITIONS
from gpugate.kube.client import GPUNODES, NODES, STRATEGIC_PATCH, Api, ApiError, namespaced
from gpugate.kube.events import node_reference
from sandbox.shell import wait_for
from tests.integration.agent.conftest import Node


def conditions(*types, **fields):
    return {"status": {"conditions": [{"type": kind, "status": "False", **fields} for kind in types]}}


def refusal(call, *arguments):
    try:
        call(*arguments)
    except ApiError as error:
        return str(error) if error.status == 403 else pytest.fail(str(error))
    return ""


def test_an_agent_is_confined_to_its_own_conditions_report_and_events(cluster):
    Node(cluster, "mine")
    Node(cluster, "other")
    api = Api.connect(cluster.account_kubeconfig("agent", node="mine"))

    def status(name, body, client=api):
        return refusal(client.patch, f"{NODES}/{name}/status", body, STRATEGIC_PATCH)

    def event(name):
        body = {"metadata": {"generateName": "e-"}, "involvedObject": node_reference(name), "reason": "Test"}
        return refusal(api.create, namespaced("default", "events"), body)

    wait_for("the policy to be in force", lambda: "own node" in status("other", conditions("GpuXidFault")))
    assert status("mine", conditions(*AGENT_CONDITIONS)) == ""
    assert refusal(api.patch, f"{GPUNODES}/mine/status", {"status": {"heartbeat": 1}}) == ""
    assert event("mine") == ""

    assert "own node" in refusal(api.patch, f"{GPUNODES}/other/status", {"status": {"heartbeat": 1}})
    assert "own node" in event("other")
    unbound = Api.connect(cluster.account_kubeconfig("agent"))
    assert "own node" in status("mine", conditions("GpuXidFault"), unbound)
    for body in (
        conditions("Ready"),
        conditions("GpuPreflightFault"),
        conditions("Ready", **{"$patch": "delete"}),
        {"status": {"allocatable": {"nvidia.com/gpu": "64"}}},
        {"status": {"addresses": None}},
    ):
        assert "its own conditions" in status("mine", body), body
    for kind in ("labels", "annotations"):
        assert "metadata" in status("mine", {"metadata": {kind: {"gpugate.io/managed": "false"}}})
    assert "forbidden" in refusal(api.patch, f"{NODES}/mine", {"spec": {"unschedulable": True}})
    assert "forbidden" in refusal(api.patch, f"{GPUNODES}/mine", {"spec": {"releaseDriver": True}})
