"""Finds the PodDisruptionBudgets that refuse a pod's eviction, for the explanations of nodes and of pods.

The role `view` in the pod's namespace is enough to read them.
"""

from collections.abc import Sequence

from gpugate.api.record import Json
from gpugate.kube.client import Api, namespaced
from gpugate.kube.pods import has_finished, is_ready
from gpugate.kube.selectors import selects


def refusing_budgets(api: Api, pods: Sequence[Json]) -> dict[str, list[str]]:
    """Returns, by pod uid, the names of the PodDisruptionBudgets that refuse the pod's eviction.

    Kubernetes refuses if a pod's only budget protects it, and always if several budgets select the pod. It
    asks no budget about a pod that is Pending or has ended.
    """
    by_namespace = {
        namespace: list(api.items(namespaced(namespace, "poddisruptionbudgets", group="policy/v1")))
        for namespace in {pod["metadata"]["namespace"] for pod in pods}
    }
    refusing = {}
    for pod in pods:
        if pod["status"].get("phase") == "Pending" or has_finished(pod):
            continue
        metadata = pod["metadata"]
        budgets, labels = by_namespace[metadata["namespace"]], metadata.get("labels", {})
        selecting = [budget for budget in budgets if selects(budget["spec"].get("selector"), labels)]
        if len(selecting) > 1 or any(_protects(budget, pod) for budget in selecting):
            refusing[metadata["uid"]] = [budget["metadata"]["name"] for budget in selecting]
    return refusing


def _protects(budget: Json, pod: Json) -> bool:
    """Says whether the budget refuses the pod's eviction now.

    Kubernetes evicts an unready pod if the budget's policy always allows that, or if enough pods are healthy.
    """
    status = budget.get("status", {})
    has_enough_healthy = 0 < status.get("desiredHealthy", 0) <= status.get("currentHealthy", 0)
    may_evict_unready = (
        has_enough_healthy or budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
    )
    return not status.get("disruptionsAllowed") and (is_ready(pod) or not may_evict_unready)


def describe_due_eviction(budgets: Sequence[str] | None) -> str:
    """Says what refuses an eviction that is due. `budgets` is None if they could not be read."""
    if budgets is None:
        return "Its eviction is due, and a PodDisruptionBudget may be refusing it."
    if not budgets:
        return "Its eviction is due, and no PodDisruptionBudget refuses it now."
    if len(budgets) == 1:
        return f"The PodDisruptionBudget {budgets[0]} allows no disruption now, so the pod cannot be evicted."
    return f"Kubernetes evicts no pod that has several PodDisruptionBudgets: {', '.join(budgets)}."
