"""The repair method that hands the node to a medik8s operator.

gpugate creates the operator's remediation resource from the step's `template`.
"""

from collections.abc import Iterable

from gpugate.api.incident import Attempt
from gpugate.api.record import Json
from gpugate.config.repair import RepairStep, Template
from gpugate.kube.access import Right
from gpugate.kube.client import namespaced
from monitor.controller import manifests
from monitor.controller.cache.snapshot import Node
from monitor.controller.node.actions import StartRepair
from monitor.controller.node.facts import Facts
from monitor.controller.node.methods.base import Method, Progress, Stage, Target, find_work


class RemediationTemplate(Method):
    name = "template"
    guards_silent_nodes = False  # medik8s is made for such nodes, and has guards of its own

    def is_set_up(self, step: RepairStep) -> bool:
        return step.template is not None

    def rights(self, step: RepairStep, namespace: str) -> Iterable[Right]:
        template = step.template
        assert template
        group = template.api_version.partition("/")[0]
        return [
            Right("get", template.resource, group, "", template.namespace, template.name),
            Right("create", template.remediation_resource, group, "", template.namespace),
        ]

    def launch(self, target: Target, start: StartRepair, step: RepairStep) -> None:
        template = step.template
        assert template
        path = namespaced(template.namespace, template.resource, template.name, group=template.api_version)
        resource = _remediation(start.step, target.view.node, template, target.api.get(path))
        target.create(manifests.remediations_path(template), resource)

    def progress(self, facts: Facts, attempt: Attempt, name: str) -> Progress:
        launched = attempt.launched or find_work(facts.view, name)
        return Progress(Stage.UNDER_WAY if launched else Stage.NOT_LAUNCHED)


def _remediation(name: str, node: Node, template: Template, found: Json) -> Json:
    """Returns the resource that medik8s expects: named after the node, with the template's own spec."""
    inner = found.get("spec", {}).get("template", {})
    marks, given = manifests.marks_of(name, node, "repair"), inner.get("metadata", {})
    metadata = {key: {**given.get(key, {}), **own} for key, own in marks.items()}
    return {
        "apiVersion": template.api_version,
        "kind": template.remediation_kind,
        "metadata": {"name": node.name, "ownerReferences": manifests.owned_by(node), **metadata},
        "spec": inner.get("spec", {}),
    }
