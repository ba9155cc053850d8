"""The repair method that runs the site's own Job on another node, to call a BMC or a cloud's API."""

from collections.abc import Iterable

from gpugate.api import names
from gpugate.api.findings import Remedy
from gpugate.api.incident import Attempt
from gpugate.api.record import Json
from gpugate.config.repair import RepairStep
from gpugate.config.repair import SiteJob as JobSettings
from gpugate.config.root import Settings
from gpugate.kube.access import Right
from gpugate.kube.client import NODES
from monitor.controller import manifests
from monitor.controller.cache.snapshot import Node
from monitor.controller.node.actions import StartRepair
from monitor.controller.node.facts import Facts
from monitor.controller.node.methods.base import Method, Progress, Stage, Target, create_job, find_work

_SECRET_DIR = "/var/run/secrets/gpugate.io/repair"
_GRACE_PERIOD = 360  # seconds; a Job that is stopped may still have to turn the machine on again


class SiteJob(Method):
    name = "job"

    def is_set_up(self, step: RepairStep) -> bool:
        return step.job is not None

    def rights(self, step: RepairStep, namespace: str) -> Iterable[Right]:
        return [Right("create", "jobs", "batch", namespace=namespace)]

    def launch(self, target: Target, start: StartRepair, step: RepairStep) -> None:
        assert step.job
        node, settings = target.view.node, target.settings
        provider_id = target.api.get(f"{NODES}/{node.name}").get("spec", {}).get("providerID", "")
        pod = _pod(step.job, _environment(start, node, provider_id), node, settings)
        deadline = int(min(step.timeout, settings.repair.take_up_timeout))
        create_job(target, manifests.job(start.step, node, pod, deadline=deadline))

    def progress(self, facts: Facts, attempt: Attempt, name: str) -> Progress:
        """Reads from the site's Job how far the repair has come.

        A Job that fails may only have a wrong password, which is no reason for a harsher repair.
        """
        work = find_work(facts.view, name)
        if not (work or attempt.launched):
            return Progress(Stage.NOT_LAUNCHED)
        if work and work.succeeded is False:
            return Progress(Stage.REFUSED, f"the Job {name} has failed; see its log")
        # A finished Job is deleted after a while. The attempt then tells how the Job went:
        # `awaiting_take_up_since` was cleared if the Job succeeded.
        if not (work.succeeded if work else attempt.awaiting_take_up_since is None):
            return Progress(Stage.REQUESTED, f"the Job {name} to succeed")
        if attempt.repair is Remedy.RESET:
            return Progress(Stage.DONE)
        return Progress(Stage.UNDER_WAY, f"the Job {name} has succeeded, and the node is to come back")


def _environment(start: StartRepair, node: Node, provider_id: str) -> dict[str, str]:
    """Returns the variables that tell the site's Job what to repair, and why."""
    worst = start.causes[0] if start.causes else None
    return {
        "GPUGATE_NODE": node.name,
        "GPUGATE_PROVIDER_ID": provider_id,
        "GPUGATE_REPAIR": start.attempt.repair,
        "GPUGATE_REQUEST_ID": start.step,
        "GPUGATE_FAULT": worst.code if worst else "",
        "GPUGATE_FAULT_CONDITION": worst.condition if worst else "",
        "GPUGATE_FAULT_MESSAGE": worst.for_tenants if worst else "",
        "GPUGATE_GPUS": ",".join(start.attempt.for_gpus),
    }


def _pod(job: JobSettings, facts: dict[str, str], node: Node, settings: Settings) -> Json:
    """Returns the Job's pod. It runs where the controller may, but not on a held node, which may go down."""
    env = job.env | facts | ({"GPUGATE_SECRET_DIR": _SECRET_DIR} if job.secret else {})
    container = {
        "name": "repair",
        "image": job.image or settings.images.services,
        "imagePullPolicy": settings.images.pull_policy,
        "command": [manifests.literal(word) for word in job.command],
        "env": [{"name": name, "value": manifests.literal(value)} for name, value in env.items()],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    elsewhere = {
        "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [node.name]}],
        "matchExpressions": [{"key": names.HELD_LABEL, "operator": "DoesNotExist"}],
    }
    spec = {
        **manifests.own_pod_spec(settings),
        "terminationGracePeriodSeconds": _GRACE_PERIOD,
        "nodeSelector": settings.controller.node_selector,
        "tolerations": settings.controller.tolerations,
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [elsewhere]}
            }
        },
        "containers": [container],
    }
    if job.service_account_name:
        spec |= {"serviceAccountName": job.service_account_name, "automountServiceAccountToken": True}
    if job.secret:
        container["volumeMounts"] = [{"name": "secret", "mountPath": _SECRET_DIR, "readOnly": True}]
        spec["volumes"] = [{"name": "secret", "secret": {"secretName": job.secret}}]
    # The pod has no step label. So a drain of the node that it runs on treats it as any other pod, and waits
    # for it to end.
    metadata = {"labels": manifests.labels_of("repair"), "annotations": {names.DRAIN_ANNOTATION: "wait"}}
    return {"metadata": metadata, "spec": spec}
