"""Chooses the healthy nodes with which gpugate's test pod repeats `nccl-peers`, and builds their pods.

These nodes are the "partners" of the suspect node, on which the check has failed.
"""

from collections.abc import Iterable

from gpugate.api import names
from gpugate.api.checks import Level
from gpugate.api.record import Json
from gpugate.api.runs import Purpose, RunPlan
from gpugate.config.root import Settings
from monitor.controller.cache.snapshot import NodeSnapshot, Pod
from monitor.controller.check_pod import check_pod
from monitor.controller.gangs.members import GangPod
from monitor.controller.node.actions import RunChecks
from monitor.controller.node.causes.fault import raised_conditions
from monitor.controller.node.diagnostics.plans import allows_preemptible_test
from monitor.controller.node.gpus import free_gpus, free_rdma

# One partner is not enough. If the suspect fails with it, only a pass between the two partners shows that the
# partner is healthy.
_MAX_PARTNERS = 2


def choose_partners(
    suspect: NodeSnapshot, others: Iterable[NodeSnapshot], settings: Settings
) -> list[NodeSnapshot]:
    """Returns the healthy nodes with which a suspect node repeats `nccl-peers`.

    Nodes on the suspect's own switch come first, so that the suspect is not blamed for a fault of the
    switch's uplinks.
    """
    model = suspect.record.inventory.model if suspect.record else ""
    # The test would slow a job that uses a partner's adapters. The job that reported the failure is not using
    # them, because it waits for its last member.
    incident = suspect.spec.incident
    waiting = {report.workload for report in incident.reports} if incident else set()
    fit = [
        view
        for view in others
        if view.node.name != suspect.node.name
        and view.record
        and view.record.inventory.model == model
        and allows_preemptible_test(view)
        and not raised_conditions(view, settings)
        and free_gpus(view, settings)
        and free_rdma(view, settings)
        and all(pod.finished or not pod.rdma or _is_idle(pod, waiting) for pod in view.pods)
    ]
    fit.sort(key=lambda view: (view.node.switch != suspect.node.switch, -free_gpus(view, settings)))
    return fit[:_MAX_PARTNERS]


def _is_idle(pod: Pod, waiting: set[str]) -> bool:
    return pod.workload in waiting and any(outcome.check == names.NCCL_PEERS for outcome in pod.outcomes)


def partner_pod(of: GangPod, number: int, view: NodeSnapshot, settings: Settings, runtime_class: str) -> Json:
    """Returns the manifest of the pod on a partner node.

    Like the test of an idle node, the pod gives way to any job. Its own result is not recorded anywhere.
    """
    plan = RunPlan(
        purpose=Purpose.IDLE, level=Level.QUICK, checks=(names.NCCL_PEERS,), rdma=True, gang=of.step
    )
    run = RunChecks(
        f"{of.name[-50:].lstrip('-.')}-peer-{number}",
        plan,
        free_gpus(view, settings),
        free_rdma(view, settings),
    )
    pod = check_pod(run, view.node, settings, runtime_class)
    del pod["metadata"]["labels"][names.STEP_LABEL]
    pod["metadata"]["ownerReferences"] = [{"apiVersion": "v1", "kind": "Pod", "name": of.name, "uid": of.uid}]
    pod["metadata"]["annotations"][names.DRAIN_ANNOTATION] = "evict"
    return pod
