"""Says what an operator can do about a node now, for the section "What you can do" of `gpugate why`.

A *cause* is one reason for a node to be out of service, and its *policy* is what the controller makes of the
cause now. `ctx.problems` holds the policies of what is wrong now, worst first. A cause whose remedy is
`Remedy.WAIT` is transient, so it can clear by itself.

The steps follow from those policies, and from what the controller has recorded that the node waits for. A
repair by hand is advised for each permanent fault that gpugate will not repair, even while the node is still
being drained.
"""

from collections.abc import Iterator, Sequence
from shlex import quote

from cli.views.causes import open_windows, why_unwatched
from cli.why.explanation import Advice, NodePod
from cli.why.node_facts import NodeFacts
from cli.why.release_advice import (
    about_release,
    about_unheld_incident,
    has_only_transient_faults,
    needs_operator,
    release_command,
)
from gpugate.api import names
from gpugate.api.baselines import never_passed
from gpugate.api.findings import REPAIRS, Remedy
from gpugate.api.incident import Obstacle
from gpugate.api.names import State
from gpugate.api.transitions import Wait
from gpugate.hardware.codes import DRIVER_STACK, is_hold_only
from gpugate.kube.events import timestamp
from monitor.controller.node import attempts, drain, release
from monitor.controller.node.context import Context
from monitor.controller.node.drain import Delay
from monitor.controller.node.gpus import has_any

# The operator's own steps end these waits, so the advice does not tell the operator to wait them out.
_WAITS_ENDED_BY_ADVICE = (
    None,
    Wait.HUMAN,
    Wait.RELEASE,
    Wait.RESUME,
    Wait.BREAKER,
    Wait.SHARED_FAULT,
    Wait.SETTLE,
)
_HOW_TO_REPAIR = {
    Remedy.RESET: "reset the GPU, or reboot the node",
    Remedy.REBOOT: "reboot the node",
    Remedy.POWER_CYCLE: "turn the machine off and on",
    Remedy.REPLACE: "have the part replaced; the findings above identify it",
}
# If a drain waits for a pod for one of these reasons, setting the pod's drain annotation to `evict` ends the
# wait.
_DELAYS_ENDED_BY_ANNOTATION = (
    Delay.NO_OWNER,
    Delay.POD_ANNOTATION,
    Delay.NAMESPACE_ANNOTATION,
    Delay.SETTING,
)


def advise(facts: NodeFacts, ctx: Context, pods: Sequence[NodePod]) -> Iterator[Advice]:
    """Yields the steps in the order in which to take them."""
    spec = facts.spec
    yield from _about_pauses(facts)
    if spec.rma or _needs_repair_by_hand(ctx):
        yield Advice(
            text="Collect the evidence for the vendor, before a repair wipes it:",
            command=f"gpugate report {ctx.node.name}",
        )
    yield from _about_blockers(pods)
    if attempts.has_deleted_node(ctx):
        return
    if spec.incident:
        yield from _about_incident(ctx)
    else:
        yield from _about_hold_without_incident(facts)
    yield from _about_earlier_failures(ctx)
    yield from _about_coming_maintenance(facts, ctx.now)
    if facts.node.supply.withdrawn:
        yield _restart_device_plugin(facts)
    if facts.node.platform.silent and not spec.incident:
        yield Advice(
            text="See when the node stopped answering:", command=f"kubectl describe node {ctx.node.name}"
        )
    if _can_doctor_explain(facts, ctx):
        yield Advice(
            text="Find out why gpugate cannot watch the node, and how to fix it:", command="gpugate doctor"
        )


def _about_pauses(facts: NodeFacts) -> Iterator[Advice]:
    """Yields the commands that end the fleet's pause and the node's own."""
    if facts.fleet.pause:
        yield Advice(text="End the fleet's pause:", command="gpugate resume")
    if facts.record.pause:
        yield Advice(text="End this node's pause:", command=f"gpugate resume {facts.node.name}")


def _needs_repair_by_hand(ctx: Context) -> bool:
    """Says whether the node has a permanent fault that an operator must repair."""
    return needs_operator(ctx) and ctx.has_permanent_problem


def _about_blockers(pods: Sequence[NodePod]) -> Iterator[Advice]:
    """Yields the steps that let a drain get past the pods that block it."""
    budgets = {(pod.namespace, name) for pod in pods for name in pod.disruption_budgets}
    for namespace, budget in sorted(budgets):
        yield Advice(
            text=f"Ask the owners of the PodDisruptionBudget {budget} to allow a disruption. To see it:",
            command=f"kubectl describe poddisruptionbudget --namespace {namespace} {quote(budget)}",
        )
    for pod in pods:
        target = f"pod --namespace {pod.namespace} {pod.name}"
        if pod.blocks_drain in _DELAYS_ENDED_BY_ANNOTATION:
            yield Advice(
                text=f"Once the work of {pod.name} is saved, let gpugate evict it:",
                command=f"kubectl annotate {target} {names.DRAIN_ANNOTATION}=evict --overwrite",
            )
        elif pod.blocks_drain == Delay.CAME_LATER:
            yield Advice(text=f"Once the work of {pod.name} is saved:", command=f"kubectl delete {target}")
        elif pod.blocks_drain == Delay.HUNG:
            yield Advice(
                text=f"If you are sure that {pod.name} no longer runs:",
                command=f"kubectl delete {target} --force",
            )


def _about_incident(ctx: Context) -> Iterator[Advice]:
    """Yields the steps for an open incident: protect jobs, repair the node, and return it to service."""
    name, incident = ctx.node.name, ctx.incident
    if ctx.spec.state is State.DEFERRED and ctx.problems and not ctx.node.cordoned:
        yield Advice(text="Keep new pods off it yourself:", command=f"kubectl cordon {name}")
    yield from _about_obstacle(ctx)
    yield from _about_gpus_to_test(ctx)
    if incident.shared:
        yield from _about_shared_fault(ctx)
    if _needs_repair_by_hand(ctx):
        yield from _about_draining(ctx)
        if not ctx.node.platform.silent:
            yield Advice(text="Before any reboot, run nvidia-bug-report.sh on the node, for the vendor.")
        yield Advice(text=f"Repair it by hand: {_how_to_repair(ctx)}.")
    elif has_only_transient_faults(ctx):
        yield _about_transient_fault(ctx)
    if ctx.spec.state is State.DEFERRED:
        yield from about_unheld_incident(ctx)
    else:
        yield from about_release(ctx)


def _about_transient_fault(ctx: Context) -> Advice:
    """Returns the step for a node that has only faults which can clear by themselves."""
    if ctx.spec.state is State.NEEDS_HUMAN:
        return Advice(text="This fault has not cleared by itself. Have the hardware looked at.")
    return Advice(text="This kind of fault may clear by itself. If it lasts, have the hardware looked at.")


def _about_shared_fault(ctx: Context) -> Iterator[Advice]:
    """Yields the steps for a fault that has tripped the circuit breaker."""
    yield Advice(
        text="Look for a common cause, such as a driver, a switch or cooling:", command="gpugate status"
    )
    if ctx.incident.opted_out:
        return
    # One failure of a GPU often has several codes, and the command resumes them together.
    code = max(shared.code for shared in ctx.incident.shared)
    yield Advice(
        text="If there is no common cause, have gpugate treat it as each node's own fault:",
        command=f"gpugate resume --fault {quote(code)}",
    )


def _about_obstacle(ctx: Context) -> Iterator[Advice]:
    """Yields the step that shows why gpugate has given up on the node, if there is such a step."""
    name = ctx.node.name
    match ctx.incident.obstacle:
        case Obstacle.REPAIR:
            yield Advice(
                text="The repair cannot start. Look at its Job's pod, and for pods that ignore the taint:",
                command=_list_pods_command(name),
            )
        case Obstacle.UPGRADE:
            yield Advice(
                text="The driver upgrade has not finished. See its progress:",
                command=f"kubectl get node {name} -L {names.DRIVER_UPGRADE_LABEL}",
            )
        case Obstacle.RELAPSES:
            yield Advice(
                text="Have the hardware looked at. To see how often the fault has come back:",
                command=f"gpugate history {name}",
            )
        case Obstacle.RECORD:
            yield Advice(text="See its earlier faults and repairs:", command=f"gpugate history {name}")


def _about_gpus_to_test(ctx: Context) -> Iterator[Advice]:
    """Yields the steps that free the GPUs which must pass a test before the node returns to service."""
    awaits_test = ctx.spec.state is State.VERIFYING or ctx.incident.obstacle is Obstacle.TEST
    proof = release.required_proof(ctx) if awaits_test and not ctx.observed_problems else None
    if proof is None:
        return
    gpus = ctx.inventory if proof.whole_node else proof.gpus
    for pod in ctx.view.pods:
        keeps_its_gpus = not (pod.finished or pod.failure or pod.lends_gpus or pod.deletion_deadline)
        if keeps_its_gpus and has_any(ctx.view, pod, gpus):
            yield Advice(
                text=f"{pod.name} has a GPU that must be tested. Once the work of that pod is saved:",
                command=f"kubectl delete pod --namespace {pod.namespace} {pod.name}",
            )


def _about_draining(ctx: Context) -> Iterator[Advice]:
    """Yields the step that moves the node's work away before a repair by hand.

    If gpugate waits for something that the operator's steps do not end, such as its own drain, the advice is
    to wait. Otherwise there is no step if the node has no work, or does not answer.
    """
    name, spec = ctx.node.name, ctx.spec
    if spec.wait not in _WAITS_ENDED_BY_ADVICE and not ctx.incident.opted_out:
        yield Advice(text=f"Wait for {spec.waiting_for}. Then run `gpugate why {name}` again.")
    elif ctx.node.platform.silent or not drain.in_the_way(ctx.view.pods, None, ctx.now):
        return
    elif ctx.incident.opted_out or ctx.incident.drains >= drain.MAX_DRAINS:
        yield Advice(
            text="Move its work away:",
            command=f"kubectl drain {name} --ignore-daemonsets --delete-emptydir-data",
        )
    elif any(window.drain and window.near for window in open_windows(spec)):
        yield Advice(text=f"Wait for the drain that was requested. Then run `gpugate why {name}` again.")
    else:
        spares_running_jobs = all(policy.cause.code in DRIVER_STACK for policy in ctx.problems)
        text = (
            "Let its running jobs finish, or move them away:"
            if spares_running_jobs
            else "Move its GPU pods away:"
        )
        yield Advice(text=text, command=f"gpugate hold {name} --drain --reason '...'")


def _how_to_repair(ctx: Context) -> str:
    """Returns the words that complete "Repair it by hand: ...", for the node's first problem."""
    cause = ctx.problems[0].cause
    remedy = Remedy.REPLACE if ctx.spec.rma else cause.remedy
    tried = [
        attempt.repair
        for attempt in ctx.incident.attempts
        if attempt.worked is False and attempt.concerns(cause)
    ]
    if any(repair.rank >= remedy.rank for repair in tried):
        return (
            f"gpugate's {' and '.join(dict.fromkeys(tried))} did not cure it, so have the hardware examined"
        )
    if ctx.node.platform.silent and remedy is not Remedy.REPLACE:
        return "the node does not answer, so restart it from its console or its platform"
    if is_hold_only(cause.code, remedy):
        return "reboot the node; `agent.kernelLog.builtin` can have gpugate do the reboot"
    if remedy is Remedy.RESET and not ctx.spec.release_driver:
        return (
            f"{_HOW_TO_REPAIR[remedy]}. A reset fails while the agent has the driver open, so create "
            f"the file {names.RELEASE_DRIVER_FILE} on the node first, and delete it afterwards"
        )
    if remedy in REPAIRS:
        return _HOW_TO_REPAIR.get(remedy, f"the fault calls for a {remedy}")
    return "the findings above say what is wrong"


def _about_hold_without_incident(facts: NodeFacts) -> Iterator[Advice]:
    """Yields the step for a node whose record cannot be read, or whose taint gpugate did not set."""
    name = facts.node.name
    if facts.node.held and facts.damage and facts.damage.newer:
        yield Advice(
            text="Upgrade gpugate again, or return the node to service untested:",
            command=f"{release_command(name)} --force",
        )
    elif facts.node.held and facts.damage:
        yield Advice(text="Have it verified and returned to service:", command=release_command(name))
    elif not facts.node.held and facts.node.has_taint(names.UNHEALTHY_TAINT):
        yield Advice(
            text="gpugate lifts only its own holds. To lift this one:",
            command=f"kubectl taint node {name} {names.UNHEALTHY_TAINT}-",
        )


def _about_earlier_failures(ctx: Context) -> Iterator[Advice]:
    """Yields the steps for a check that has never passed on this type of node, and for a repeat offender."""
    name = ctx.node.name
    if never_passed(ctx.spec.pending_tests) and not (ctx.node.held or ctx.node.cordoned):
        yield Advice(
            text="If jobs fail there too, the node is broken. Take it out of service:",
            command=f"gpugate hold {name} --reason '...'" if ctx.may_act else f"kubectl cordon {name}",
        )
    if ctx.spec.offender:
        yield Advice(text="See the node's earlier incidents:", command=f"gpugate history {name}")


def _about_coming_maintenance(facts: NodeFacts, now: float) -> Iterator[Advice]:
    """Yields the steps for maintenance that has not begun on this node."""
    for window in open_windows(facts.spec):
        if window.by_operator and window.at and window.at > now:
            yield Advice(
                text=f"To cancel the maintenance window at {timestamp(window.at)}, for all of its nodes:",
                command=f"gpugate hold --cancel {quote(window.source)}",
            )
    if facts.turns:
        yield Advice(text="See the progress of the rolling maintenance:", command="gpugate hold --list")


def _restart_device_plugin(facts: NodeFacts) -> Advice:
    """Returns the step that makes the device plugin offer its withdrawn GPUs again."""
    text = "Restart the device plugin while no GPU pod is starting there. Running pods keep their GPUs"
    if facts.device_plugin is None:
        return Advice(text=f"{text}. To find its pod:", command=_list_pods_command(facts.node.name))
    namespace, pod = map(quote, facts.device_plugin)
    return Advice(text=f"{text}:", command=f"kubectl delete pod --namespace {namespace} {pod}")


def _can_doctor_explain(facts: NodeFacts, ctx: Context) -> bool:
    """Says whether `gpugate doctor` would report why this node's agent or a watch is not working."""
    if facts.is_agent_silent(ctx.now):
        return not (ctx.node.platform.silent or ctx.spec.state in (State.MAINTENANCE, State.REPAIRING))
    has_unavailable_watch = any(
        watch.needs_attention and not watch.in_doubt for watch in facts.report.watches
    )
    return has_unavailable_watch and not (why_unwatched(ctx.view) or facts.record.findings)


def _list_pods_command(node: str) -> str:
    return f"kubectl get pods --all-namespaces --field-selector spec.nodeName={node}"
