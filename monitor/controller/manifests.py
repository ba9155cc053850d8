"""Builds the parts that the controller's pods and Jobs have in common."""

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.config.repair import Template
from gpugate.config.root import Settings
from gpugate.kube.client import namespaced
from monitor.controller.cache.snapshot import Node

# This class never preempts. A forged check result can cause a test pod, which must not push out another pod.
PRIORITY_CLASS = "gpugate-check"
_JOB_TTL = 86400  # seconds


def jobs_path(namespace: str) -> str:
    return namespaced(namespace, "jobs", group="batch/v1")


def remediations_path(template: Template) -> str:
    return namespaced(template.namespace, template.remediation_resource, group=template.api_version)


def owned_by(node: Node) -> list[Json]:
    """Returns the owner reference with which Kubernetes deletes an object together with its Node."""
    return [{"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}]


def labels_of(component: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": "gpugate", "app.kubernetes.io/component": component}


def marks_of(step: str, node: Node, component: str) -> Json:
    """Returns the labels and annotations that tie an object to its node, and to a test or repair (`step`)."""
    labels = {**labels_of(component), names.STEP_LABEL: step}
    return {"labels": labels, "annotations": {names.NODE_ANNOTATION: node.name}}


def own_pod_spec(settings: Settings) -> Json:
    """Returns the fields that all of the controller's pods share."""
    return {
        "restartPolicy": "Never",
        "priorityClassName": PRIORITY_CLASS,
        "tolerations": [{"operator": "Exists"}],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": [{"name": name} for name in settings.images.pull_secrets],
    }


def literal(text: str) -> str:
    """Escapes a container's argument or variable, so that the kubelet expands no `$(NAME)` in it."""
    return text.replace("$", "$$")


def job(step: str, node: Node, pod: Json, *, deadline: int) -> Json:
    """Returns a repair's Job, which runs its pod once."""
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": step, "ownerReferences": owned_by(node), **marks_of(step, node, "repair")},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": deadline,
            "ttlSecondsAfterFinished": _JOB_TTL,
            "template": pod,
        },
    }
