"""Judges for `gpugate doctor` whether the agents and runners work, and can read every GPU."""

from collections.abc import Collection, Sequence

from cli.doctor.result import Result, failed, grouped, names_by, ok, skipped, warning
from cli.views.causes import why_unwatched
from cli.views.fleet import FleetNode
from cli.views.never_passed import find_never_passed
from cli.views.terminal import counted, some
from gpugate.api.names import State
from gpugate.config.root import Settings
from gpugate.fleet.supply import REPLICAS_LABEL
from gpugate.util.text import age

_DCGM = "dcgm"
_NO_REPORTS = "no agent has reported"
_ALL_LEFT_OUT = "every node has a fault, is in maintenance, or is having its driver changed"


def judge_agents(
    fleet: Sequence[FleetNode],
    running: Collection[str] | None,
    settings: Settings,
    namespace: str,
    now: float,
) -> Result:
    """Judges whether every GPU node has an agent that reports.

    `running` names the nodes that have a ready agent pod. It is None if the agents are not pods.
    """
    if not fleet:
        return failed(
            "no node advertises a GPU or has the label nvidia.com/gpu.present=true",
            fix="install NVIDIA's device plugin or DRA driver; for other resource names, "
            "set resourceNames.gpu",
        )

    def trouble(member: FleetNode) -> str:
        if not member.record.heartbeat:
            return "no agent has ever reported"
        if running is not None and member.node.name not in running:
            return "no agent pod is ready"
        silent = member.record.is_silent(settings.controller.agent_timeout, now)
        return f"silent for over {age(settings.controller.agent_timeout)}" if silent else ""

    troubled = [(member, why) for member in fleet if (why := trouble(member))]
    if not troubled:
        return ok(f"an agent reports from {_all_nodes_in_words(fleet)}")
    troubles = [(member.node.name, why) for member, why in troubled]
    if all(_is_in_maintenance(member) for member, _ in troubled):
        return warning(
            f"no working agent on {counted(len(troubles), 'node')} in maintenance, which may be switched off",
            grouped(troubles),
            fix="run `gpugate doctor` again when the work is done",
        )
    selector = ",".join(f"{key}={value}" for key, value in settings.agent.node_selector.items())
    return failed(
        f"no working agent on {len(troubles):,} of {counted(len(fleet), 'GPU node')}",
        grouped(troubles),
        fix=f"make sure that the nodes match agent.nodeSelector ({selector or 'empty'}) and "
        "agent.tolerations, and that Pod Security allows privileged pods: "
        f"`kubectl -n {namespace} describe daemonset gpugate-agent`",
    )


def judge_runners(fleet: Sequence[FleetNode], ready: Collection[str], namespace: str) -> Result:
    """Judges whether every GPU node has a ready runner. A node in maintenance may be switched off."""
    if not fleet:
        return skipped("there is no GPU node")
    fleet = [member for member in fleet if member.node.name in ready or not _is_in_maintenance(member)]
    if not fleet:
        return skipped("every node is in maintenance")
    if missing := [member.node.name for member in fleet if member.node.name not in ready]:
        return failed(
            f"no runner is ready on {some(missing)}, where pods start unchecked",
            fix=f"see `kubectl -n {namespace} describe pods -l app.kubernetes.io/component=runner`; "
            "if the kubelet's root folder is unusual, set runner.kubeletRoot",
        )
    roots = sorted({member.record.runner.kubelet_root for member in fleet if member.record.runner} - {""})
    message = f"a runner is ready on {_all_nodes_in_words(fleet)}"
    if roots:
        message += f"; the kubelet's root is {some(roots)}"
    return ok(message)


def judge_baselines(fleet: Sequence[FleetNode]) -> Result:
    """Warns of a check that fails on a type of node and has no baseline: it has never passed on that type."""
    if not (found := find_never_passed(fleet)):
        return ok("no check is failing on a type of node on which it has never passed")
    return warning(
        "a check has never passed on a type of node, so its failures there stop no pod",
        [str(entry) for entry in found],
        fix="build gpugate-selftest with `make bundle`, and run it on such a node. "
        "That tells a broken node from a mistake of gpugate's",
    )


def judge_watches(fleet: Sequence[FleetNode]) -> Result:
    """Judges whether the agents' watches work. DCGM's watch is left to `judge_dcgm`."""
    if not (reporting := _with_agent_report(fleet)):
        return skipped(_NO_REPORTS)
    if not (healthy := _in_normal_service(reporting)):
        return skipped(_ALL_LEFT_OUT)
    unavailable: list[tuple[str, str]] = []
    unjudged_lines: list[tuple[str, str]] = []
    for member in healthy:
        watches = [
            watch for watch in member.watches_not_working if watch.needs_attention and watch.name != _DCGM
        ]
        unjudged_lines += [(member.node.name, watch.reason) for watch in watches if watch.in_doubt]
        by_reason = names_by((watch.name, watch.reason) for watch in watches if not watch.in_doubt)
        for reason, names in by_reason.items():
            unavailable.append((member.node.name, f"{', '.join(names)}: {reason}"))
    if unavailable:
        return failed(
            f"some watches are unavailable on {counted(len(dict(unavailable)), 'node')}",
            grouped(unavailable),
            fix="remove the cause named above. The agent needs the driver loaded, "
            "its libraries under one of agent.nvml.driverRoots, and the node's root at hostRoot",
        )
    if unjudged_lines:
        nodes = counted(len(dict(unjudged_lines)), "node")
        return warning(
            f"the kernel log has a line that gpugate cannot judge on {nodes}",
            grouped(unjudged_lines),
            fix="read the line. It is forgotten after agent.kernelLog.quietPeriod, "
            "and agent.kernelLog.builtin can say what it means",
        )
    return ok(f"all watches that apply work on {_all_nodes_in_words(healthy)}{_note_on_left_out(reporting)}")


def judge_gpus(fleet: Sequence[FleetNode]) -> Result:
    """Compares the GPUs that each agent sees with those that the node advertises to Kubernetes."""
    if not (reporting := _with_agent_report(fleet)):
        return skipped(_NO_REPORTS)
    if not (healthy := _in_normal_service(reporting)):
        return skipped(_ALL_LEFT_OUT)
    unequal, maybe_time_sliced = [], []
    for member in healthy:
        inventory, capacity, supply = member.record.inventory, member.capacity, member.node.supply
        units = sum(offer.capacity for offer in supply.offers if not offer.shared)
        if not inventory.gpus or inventory.gpus != capacity.advertised:
            unequal.append((member.node.name, f"{inventory.gpus} seen, {capacity.advertised:g} advertised"))
        elif units > inventory.gpus and not (inventory.mig or supply.replicas):
            maybe_time_sliced.append((member.node.name, f"{inventory.gpus} seen, {units} advertised"))
    if unequal:
        return failed(
            f"the agent and Kubernetes disagree on {counted(len(unequal), 'node')}",
            grouped(unequal),
            fix="if fewer GPUs are advertised, run `gpugate why NODE` and see the log of its device plugin "
            "or DRA driver; if fewer are seen, run `nvidia-smi` there",
        )
    if maybe_time_sliced:
        return warning(
            "more GPUs are advertised than seen, which gpugate takes to be time-slicing",
            grouped(maybe_time_sliced),
            fix=f"if it is, label the nodes {REPLICAS_LABEL}=N; if not, GPUs are missing",
        )
    seen = sum(member.record.inventory.gpus for member in healthy)
    return ok(f"{seen:,} seen, {seen:,} advertised{_note_on_left_out(reporting)}")


def judge_dcgm(fleet: Sequence[FleetNode], settings: Settings) -> Result:
    """Judges whether a DCGM hostengine answers on every node."""
    if not (reporting := _with_agent_report(fleet)):
        return skipped(_NO_REPORTS)
    # An agent lets go of the driver while the driver is being changed, and then does not ask the hostengine.
    released = [member for member in reporting if member.record.driver_released]
    if not (reporting := [member for member in reporting if not member.record.driver_released]):
        return skipped("every node is having its driver changed")
    not_working = {
        member.node.name: watch
        for member in reporting
        for watch in member.watches_not_working
        if watch.name == _DCGM and not watch.starting
    }
    if not not_working:
        return ok(f"a hostengine answers on {_all_nodes_in_words(reporting)}{_note_on_left_out(released)}")
    share = f"{len(not_working):,} of {counted(len(reporting), 'node')}"
    if not any(watch.applicable for watch in not_working.values()):
        if not settings.checks.dcgm_diag.enabled:
            return skipped(f"dcgm-diag is off, and {share} never had a hostengine")
        return warning(
            f"there is no hostengine on {share}, so dcgm-diag is not run there",
            fix="helm upgrade gpu-operator nvidia/gpu-operator -n gpu-operator --reuse-values "
            "--set dcgm.enabled=true",
        )
    return failed(
        f"DCGM is not working on {share}, where dcgm-diag can give no answer",
        grouped((name, watch.reason) for name, watch in not_working.items()),
        fix="run a hostengine on each node (the GPU Operator's dcgm.enabled=true) and list it in "
        "dcgm.addresses; or do without: checks.dcgmDiag.enabled=false and dcgm.addresses=[]",
    )


def _with_agent_report(fleet: Sequence[FleetNode]) -> list[FleetNode]:
    return [member for member in fleet if member.record.heartbeat]


def _in_normal_service(fleet: Sequence[FleetNode]) -> list[FleetNode]:
    """Returns the nodes with no fault and no maintenance under way, whose agents have the driver open."""
    return [member for member in fleet if not why_unwatched(member.view)]


def _is_in_maintenance(member: FleetNode) -> bool:
    return member.spec.state is State.MAINTENANCE


def _note_on_left_out(fleet: Sequence[FleetNode]) -> str:
    """Returns a suffix for a message. The suffix names the nodes that were not judged, and says why."""
    groups = names_by((member.node.name, why) for member in fleet if (why := why_unwatched(member.view)))
    return "".join(
        f"; {counted(len(names), 'node')} {why} left out ({some(names)})" for why, names in groups.items()
    )


def _all_nodes_in_words(fleet: Sequence[FleetNode]) -> str:
    return fleet[0].node.name if len(fleet) == 1 else f"each of {len(fleet):,} nodes"
