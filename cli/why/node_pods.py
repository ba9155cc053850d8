"""Describes a node's pods, for the section "Pods" of `gpugate why NODE`.

It says which pods a fault affects, and which pods a drain still waits for.
"""

from typing import assert_never

from cli.views.terminal import describe_future_time
from cli.why.disruption_budgets import describe_due_eviction
from cli.why.explanation import NodePod
from cli.why.node_facts import NodeFacts
from gpugate.api import names
from gpugate.hardware.codes import DRIVER_STACK
from gpugate.kube.drain_policy import DrainPolicy
from gpugate.kube.events import timestamp
from gpugate.kube.slinky import Slurmd, SlurmState
from monitor.controller.cache.snapshot import Pod
from monitor.controller.node import drain, repairs
from monitor.controller.node.causes import kind_of
from monitor.controller.node.context import Context
from monitor.controller.node.drain import Blocker, Delay
from monitor.controller.node.gpus import devices_of


def drain_blockers(ctx: Context) -> list[Blocker]:
    """Returns the pods that the node's drain waits for, each with its reason, by the controller's rule."""
    return drain.blockers(ctx, repairs.startable(ctx)) if ctx.spec.incident else []


def node_pods(facts: NodeFacts, ctx: Context) -> list[NodePod]:
    """Lists the running GPU pods, the pods that block a drain, and the ended pods that a fault affected."""
    # Without the settings, the time of an eviction would be a guess.
    blockers = {blocker.pod.uid: blocker for blocker in drain_blockers(ctx)} if facts.settings else {}
    listed = []
    for pod in facts.pods:
        has_fault, blocker = _has_fault(ctx, pod), blockers.get(pod.uid)
        if blocker or has_fault or (pod.uses_gpus and not pod.finished):
            listed.append(_describe(facts, ctx, pod, has_fault, blocker))
    return sorted(listed, key=lambda pod: (not pod.has_fault, not pod.blocks_drain, pod.namespace, pod.name))


def _has_fault(ctx: Context, pod: Pod) -> bool | None:
    """Says whether a present fault affects the pod's devices. Returns None if that is not known."""
    if not pod.uses_gpus:
        return False
    # A broken driver stack harms only the jobs that start after it.
    causes = [
        policy.cause for policy in ctx.problems if pod.finished or policy.cause.code not in DRIVER_STACK
    ]
    answers = [kind_of(cause).touches(cause, pod, ctx) for cause in causes]
    if any(answers):
        return True
    return None if None in answers else False


def _describe(
    facts: NodeFacts, ctx: Context, pod: Pod, has_fault: bool | None, blocker: Blocker | None
) -> NodePod:
    """Returns the pod's row, with a sentence about its GPUs and one about its eviction."""
    devices = devices_of(ctx.view, pod)
    gpus = tuple(index for index, gpu in enumerate(ctx.inventory) if gpu in devices.gpus) if devices else None
    sentences = [_about_devices(pod, gpus, has_fault)]
    if blocker:
        sentences.append(_about_delay(facts, blocker, ctx.now))
    refused = blocker is not None and blocker.delay is Delay.EVICTION_DUE
    return NodePod(
        namespace=pod.namespace,
        name=pod.name,
        workload=facts.workloads.get(pod.uid, ""),
        gpus=gpus,
        has_fault=has_fault,
        blocks_drain=blocker.delay if blocker else None,
        until=blocker.until if blocker else None,
        disruption_budgets=tuple((facts.budgets or {}).get(pod.uid, ())) if refused else (),
        text=" ".join(sentences),
    )


def _about_devices(pod: Pod, gpus: tuple[int, ...] | None, has_fault: bool | None) -> str:
    """Says which GPUs the pod has, and whether the fault affects it."""
    if not pod.uses_gpus:
        return "It has no GPU."
    verb = "It has ended, and had" if pod.finished else "It has"
    which = f"GPU {','.join(map(str, gpus))}" if gpus else "GPUs"
    if has_fault is None:
        return f"{verb} {which}, and the agent has not said whether the faulty part is among them."
    return f"{verb} {which}" + (", and the fault affects it." if has_fault else ".")


def _about_delay(facts: NodeFacts, blocker: Blocker, now: float) -> str:
    """Says why the drain has not removed the pod, and when it will."""
    then = describe_future_time(blocker.until, now) if blocker.until else ""
    match blocker.delay:
        case Delay.EVICTION_DUE:
            return _about_refusal(facts, blocker.pod)
        case Delay.NO_OWNER:
            return f"It has no owner that would create it again, so it is evicted only {then}."
        case Delay.SLURM_JOBS:
            return f"{_about_slurm(blocker.pod.slurmd)}. It is evicted after them, or else {then}."
        case Delay.POD_ANNOTATION:
            return f"{_about_annotation(blocker.pod.drain_policy, 'Its')}, so it is evicted only {then}."
        case Delay.NAMESPACE_ANNOTATION:
            policy = facts.namespace_policies.get(blocker.pod.namespace)
            annotation = _about_annotation(policy, "Its namespace's")
            return f"{annotation}, so it is evicted only {then}."
        case Delay.SETTING:
            return f"The setting drain.policy is wait, so it is evicted only {then}."
        case Delay.GPUS_UNKNOWN:
            return f"It is evicted {then}, unless the agent reports that it has other GPUs."
        case Delay.CAME_LATER:
            return "It came after the drain had become overdue, so that drain does not evict it."
        case Delay.TERMINATING:
            return f"It is terminating, and counts as hung {then}."
        case Delay.HUNG:
            return "It was deleted but does not end, so it may still be running."
        case _:
            assert_never(blocker.delay)


def _about_slurm(slurmd: Slurmd | None) -> str:
    """Says what is known about the Slurm jobs in a slurmd pod."""
    if slurmd is None or slurmd.state is not SlurmState.BUSY:
        return "Slinky has not reported it as drained, so it may run Slurm jobs"
    if slurmd.jobs_end is None:
        return "It runs Slurm jobs whose end is not known"
    return f"It runs Slurm jobs until {timestamp(slurmd.jobs_end)} at the latest"


def _about_annotation(policy: DrainPolicy | None, whose: str) -> str:
    """Names the annotation that asks the drain to wait, which may be another tool's."""
    key = (policy and policy.foreign_key) or names.DRAIN_ANNOTATION
    return f"{whose} annotation {key} asks a drain to wait"


def _about_refusal(facts: NodeFacts, pod: Pod) -> str:
    """Says why a pod whose eviction is due is still there."""
    if facts.pause:
        return "Its eviction is due, but gpugate is paused."
    return describe_due_eviction(None if facts.budgets is None else facts.budgets.get(pod.uid, ()))
