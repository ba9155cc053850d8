"""Finds the PodDisruptionBudgets that refuse a pod's eviction, for the explanations of nodes and of pods.

The role `view` in the pod's namespace is enough to read them.
"""

from collections.abc import Sequence

from gpugate.api.record import Json
from gpugate.kube.client import Api, namespaced
from gpugate.kube.selectors import selects


def refusing_budgets(api: Api, pods: Sequence[Json]) -> dict[str, list[str]]:
    """Returns, by pod uid, the names of the PodDisruptionBudgets that refuse the pod's eviction.

    Kubernetes refuses if a pod's only budget allows no disruption, and always if several budgets select the
    pod.
    """
    by_namespace = {
        namespace: list(api.items(namespaced(namespace, "poddisruptionbudgets", group="policy/v1")))
        for namespace in {pod["metadata"]["namespace"] for pod in pods}
    }
    refusing = {}
    for pod in pods:
        metadata = pod["metadata"]
        budgets, labels = by_namespace[metadata["namespace"]], metadata.get("labels", {})
        selecting = [budget for budget in budgets if selects(budget["spec"].get("selector"), labels)]
        if len(selecting) > 1 or not all(
            budget.get("status", {}).get("disruptionsAllowed") for budget in selecting
        ):
            refusing[metadata["uid"]] = [budget["metadata"]["name"] for budget in selecting]
    return refusing


def describe_due_eviction(budgets: Sequence[str] | None) -> str:
    """Says what refuses an eviction that is due. `budgets` is None if they could not be read."""
    if budgets is None:
        return "Its eviction is due, and a PodDisruptionBudget may be refusing it."
    if not budgets:
        return "Its eviction is due, and no PodDisruptionBudget refuses it now."
    if len(budgets) == 1:
        return f"The PodDisruptionBudget {budgets[0]} allows no disruption, so its eviction is refused."
    return f"Kubernetes evicts no pod that has several PodDisruptionBudgets: {', '.join(budgets)}."
