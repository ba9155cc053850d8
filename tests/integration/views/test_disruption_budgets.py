"""`gpugate why` names a PodDisruptionBudget only if the API server does refuse the pod's eviction."""

import pytest

from cli.why.disruption_budgets import refusing_budgets
from gpugate.kube.client import ApiError, namespaced
from sandbox.shell import wait_for
from tests.integration.controller.rig import gpu_pod

READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
UNREADY = {"phase": "Running"}


def server_refuses(api, path):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "asked"}}
    try:
        api.create(f"{path}/eviction", eviction, {"dryRun": "All"})
    except ApiError as error:
        assert error.throttled
        return True
    return False


@pytest.mark.parametrize(
    ("status", "budget", "refused"),
    [
        (READY, {"minAvailable": 1}, False),
        (READY, {"minAvailable": 2}, True),
        (UNREADY, {"minAvailable": 1}, False),
        (UNREADY, {"minAvailable": 2}, True),
        (UNREADY, {"minAvailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"}, False),
        ({"phase": "Pending"}, {"minAvailable": 2}, False),
    ],
)
def test_a_budget_is_named_exactly_when_it_refuses(cluster, namespace, status, budget, refused):
    api, pods = cluster.api, namespaced(namespace, "pods")
    for name, its_status in (("asked", status), ("other", READY)):
        api.create(pods, {"metadata": {"name": name}, "spec": gpu_pod() | {"schedulerName": "test"}})
        api.patch(f"{pods}/{name}/status", {"status": its_status})
    budgets = namespaced(namespace, "poddisruptionbudgets", group="policy/v1")
    api.create(budgets, {"metadata": {"name": "web"}, "spec": budget | {"selector": {}}})
    healthy = 1 + (status is READY)
    wait_for("the count", lambda: api.get(f"{budgets}/web")["status"]["currentHealthy"] == healthy)

    named = refusing_budgets(api, [api.get(f"{pods}/asked")])

    assert list(named.values()) == ([["web"]] if refused else [])
    assert server_refuses(api, f"{pods}/asked") == refused
