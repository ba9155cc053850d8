"""The repair method that deletes the Node.

A platform that has a finalizer on the Node, such as Karpenter, then terminates the machine.
"""

from collections.abc import Iterable

from gpugate.api import names
from gpugate.api.history import open_history
from gpugate.api.incident import Attempt
from gpugate.config.repair import RepairStep
from gpugate.kube.access import Right
from gpugate.kube.client import CONFLICT, HISTORIES, ApiError
from monitor.controller.cache.snapshot import Node
from monitor.controller.node.actions import StartRepair
from monitor.controller.node.facts import Facts
from monitor.controller.node.methods.base import Method, Progress, Stage, Target


class NodeDeletion(Method):
    name = "deleteNode"
    replaces_machine = True

    def is_set_up(self, step: RepairStep) -> bool:
        return step.delete_node is not None

    def why_unfit(self, node: Node, step: RepairStep) -> str:
        """Refuses a Node that lacks the platform's finalizer.

        Without the finalizer nothing would end the machine, and its kubelet would only register again.
        """
        assert step.delete_node
        finalizer = step.delete_node.finalizer
        return "" if finalizer in node.platform.finalizers else f"the Node lacks the finalizer {finalizer}"

    def rights(self, step: RepairStep, namespace: str) -> Iterable[Right]:
        return [Right("delete", "nodes"), Right("get", "gpuhistories", names.GROUP)]

    def launch(self, target: Target, start: StartRepair, step: RepairStep) -> None:
        """Deletes the Node, once its GpuHistory has this repair. The GpuNode goes with the Node."""
        found = target.api.find(f"{HISTORIES}/{target.view.node.name}")
        episodes = open_history(found)[0].episodes if found else ()
        if not any(repair.at == start.attempt.at for episode in episodes for repair in episode.repairs):
            raise ApiError(CONFLICT, f"the {start.attempt.repair.noun} is not yet in the node's GpuHistory")
        target.delete_node()

    def progress(self, facts: Facts, attempt: Attempt, name: str) -> Progress:
        if not (facts.node.platform.deleting or attempt.launched):
            return Progress(Stage.NOT_LAUNCHED)
        return Progress(Stage.UNDER_WAY, "the Node is deleted, and the platform is to end its machine")
