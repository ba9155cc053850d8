"""What an operator can do about a node."""

from collections.abc import Iterator, Sequence
from shlex import quote

from cli.views.causes import ShownCause, open_windows
from cli.why.account import Advice
from cli.why.outlook import NodeFacts
from gpugate.api import names
from gpugate.api.baselines import never_passed
from gpugate.api.findings import Remedy
from gpugate.api.incident import Obstacle
from gpugate.api.names import Mode, State
from gpugate.hardware.codes import is_hold_only
from gpugate.kube.events import timestamp

_REPAIR_BY_HAND = {
    Remedy.RESET: "Move its work away, then reboot the node, or reset the GPU and run `gpugate verify`.",
    Remedy.REBOOT: "Move its work away, then reboot the node.",
    Remedy.REPLACE: "Have the part replaced; the findings above identify it.",
}


def advice(facts: NodeFacts, causes: Sequence[ShownCause], now: float, *, blind: bool) -> Iterator[Advice]:
    """Yields the steps in the sequence in which to take them."""
    name, spec = facts.node.name, facts.spec
    worst = next((cause for cause in causes if cause.present), None)
    if facts.pause:
        yield Advice(
            text="Let gpugate go on:", command=f"gpugate resume {name if facts.record.pause else ''}".strip()
        )
    if spec.rma or (spec.state is State.NEEDS_HUMAN and worst and worst.remedy in _REPAIR_BY_HAND):
        yield Advice(
            text="Before a reboot wipes it, collect the evidence for the vendor:",
            command=f"gpugate report {name}",
        )
    yield from _about_obstacle(facts)
    yield from _about_fault(facts, worst)
    if never_passed(spec.pending_tests):
        yield Advice(
            text="If jobs fail there too, the node is broken. Take it out:",
            command=f"gpugate hold {name} --reason '...'",
        )
    if spec.offender:
        yield Advice(text="See what it has had:", command=f"gpugate history {name}")
    if spec.state is State.DEFERRED and spec.incident and spec.incident.faults:
        yield Advice(text="Keep new pods off it yourself:", command=f"kubectl cordon {name}")
    yield from _about_release(facts, worst, now)
    for window in open_windows(spec):
        if window.by_operator and window.at and window.at > now:
            yield Advice(
                text=f"To call off the window at {timestamp(window.at)}, for all of its nodes:",
                command=f"gpugate hold --cancel {quote(window.source)}",
            )
    if facts.node.supply.withdrawn:
        yield _restart_device_plugin(facts)
    # A GPU that is lost or is being serviced cannot be seen, and nothing is wrong with gpugate then.
    if blind and not facts.record.findings and spec.state is not State.MAINTENANCE:
        yield Advice(text="Find out why gpugate cannot see, and how to fix it:", command="gpugate doctor")


def _restart_device_plugin(facts: NodeFacts) -> Advice:
    text = "Restart the device plugin while no GPU pod is starting there. Running pods keep their GPUs"
    if facts.device_plugin is None:
        return Advice(text=f"{text}. To find its pod:", command=_list_pods(facts.node.name))
    namespace, pod = map(quote, facts.device_plugin)
    return Advice(text=f"{text}:", command=f"kubectl delete pod --namespace {namespace} {pod}")


def _about_obstacle(facts: NodeFacts) -> Iterator[Advice]:
    name, incident = facts.node.name, facts.spec.incident
    match incident.obstacle if incident else None:
        case Obstacle.DRAIN:
            yield Advice(
                text="A pod does not leave. Look for a PodDisruptionBudget that allows no disruption:",
                command="kubectl get poddisruptionbudgets --all-namespaces",
            )
        case Obstacle.REPAIR:
            yield Advice(
                text="The repair cannot start. Look at its Job's pod, and for pods that ignore the taint:",
                command=_list_pods(name),
            )
        case Obstacle.TEST | Obstacle.REPORTS:
            yield Advice(
                text="gpugate's checks gave no answer. Once the node's GPUs are free, test it again:",
                command=f"gpugate verify {name} --wait",
            )
        case Obstacle.UPGRADE:
            yield Advice(
                text="The driver upgrade does not end. See how far it has come:",
                command=f"kubectl get node {name} -L {names.DRIVER_UPGRADE_LABEL}",
            )
        case Obstacle.RELAPSES | Obstacle.RECORD:
            yield Advice(text="See its earlier faults and repairs:", command=f"gpugate history {name}")


def _about_fault(facts: NodeFacts, worst: ShownCause | None) -> Iterator[Advice]:
    spec = facts.spec
    if spec.incident and spec.incident.shared:
        yield Advice(
            text="Look for a common cause, such as a driver, a switch or cooling:", command="gpugate status"
        )
        code = max(spec.incident.shared, key=lambda shared: shared.signature).code
        yield Advice(
            text="If there is none, let drains and repairs go on:",
            command=f"gpugate resume --fault {quote(code)}",
        )
    elif worst is None:
        return
    elif worst.remedy is Remedy.WAIT:
        yield Advice(text="This kind of fault may clear by itself. If it lasts, have the hardware looked at.")
    elif worst.remedy in _REPAIR_BY_HAND and (
        facts.mode is not Mode.REPAIR or spec.state is State.NEEDS_HUMAN
    ):
        yield Advice(text=_REPAIR_BY_HAND[worst.remedy])
    elif is_hold_only(worst.code, worst.remedy):
        yield Advice(
            text="gpugate only holds the node for this. Move its work away, then reboot the node. "
            "`agent.kernelLog.builtin` can have gpugate do that."
        )


def _about_release(facts: NodeFacts, worst: ShownCause | None, now: float) -> Iterator[Advice]:
    name, spec = facts.node.name, facts.spec
    release = f"gpugate release {name} --reason '...'"
    only_planned = spec.state is State.MAINTENANCE or (spec.incident and spec.incident.only_planned)
    if only_planned and worst is None and spec.state is not State.NEEDS_HUMAN:
        # A release ends a cloud's window as soon as it is near, but an operator's only once it has begun.
        in_effect = [window for window in open_windows(spec) if window.near]
        if any(window.has_begun(now) or not window.by_operator for window in in_effect):
            yield Advice(text="When the work is done, have it verified and given back:", command=release)
    elif spec.incident or facts.node.held:
        yield Advice(
            text="Once it is repaired, have it verified and given back (--force skips the test):",
            command=release,
        )
    elif facts.node.has_taint(names.UNHEALTHY_TAINT):
        yield Advice(
            text="gpugate lifts only its own holds. To lift this one:",
            command=f"kubectl taint node {name} {names.UNHEALTHY_TAINT}-",
        )


def _list_pods(node: str) -> str:
    return f"kubectl get pods --all-namespaces --field-selector spec.nodeName={node}"
