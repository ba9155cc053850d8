"""Whether gpugate sees every GPU."""

from collections.abc import Collection, Sequence

from cli.doctor.result import Result, failed, grouped, names_by, ok, skipped, warning
from cli.views.causes import why_unwatched
from cli.views.fleet import FleetNode
from cli.views.never_passed import find_never_passed
from cli.views.terminal import age, counted, some
from gpugate.api.names import State
from gpugate.config.root import Settings
from gpugate.fleet.supply import REPLICAS_LABEL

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
    """`running` names the nodes with a ready agent pod, and is None where the agents are not pods."""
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
        return ok(f"one reports from {_each_of(fleet)}")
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
        fix=f"see that the nodes match agent.nodeSelector ({selector or 'empty'}) and agent.tolerations, "
        "and that "
        f"Pod Security allows privileged pods: `kubectl -n {namespace} describe daemonset gpugate-agent`",
    )


def judge_runners(fleet: Sequence[FleetNode], ready: Collection[str], namespace: str) -> Result:
    if not fleet:
        return skipped("there is no GPU node")
    fleet = [member for member in fleet if member.node.name in ready or not _is_in_maintenance(member)]
    if not fleet:
        return skipped("every node is in maintenance")
    if missing := [each.node.name for each in fleet if each.node.name not in ready]:
        return failed(
            f"none is ready on {some(missing)}, where pods start unchecked",
            fix=f"see `kubectl -n {namespace} describe pods -l app.kubernetes.io/component=runner`; "
            "if the kubelet's root folder is unusual, set runner.kubeletRoot",
        )
    roots = sorted({each.record.runner.kubelet_root for each in fleet if each.record.runner} - {""})
    return ok(
        f"one is ready on {_each_of(fleet)}" + (f"; the kubelet's root is {some(roots)}" if roots else "")
    )


def judge_baselines(fleet: Sequence[FleetNode]) -> Result:
    if not (found := find_never_passed(fleet)):
        return ok("no check is failing on a type of node on which it has never passed")
    return warning(
        "a check has never passed on a type of node, so its failures there stop no pod",
        [str(entry) for entry in found],
        fix="run `make bundle`, and its file on such a node, to tell a broken node from gpugate's mistake",
    )


def judge_watches(fleet: Sequence[FleetNode]) -> Result:
    if not (reporting := _reporting(fleet)):
        return skipped(_NO_REPORTS)
    if not (healthy := _at_work(reporting)):
        return skipped(_ALL_LEFT_OUT)
    unsure = {
        member.node.name: [
            watch for watch in member.watches_not_working if watch.needs_attention and watch.name != _DCGM
        ]
        for member in healthy
    }
    blind = [
        (node, f"{', '.join(names)}: {reason}")
        for node, watches in unsure.items()
        for reason, names in names_by((w.name, w.reason) for w in watches if not w.in_doubt).items()
    ]
    doubts = [(node, watch.reason) for node, watches in unsure.items() for watch in watches if watch.in_doubt]
    if not (blind or doubts):
        return ok(f"all that apply are armed on {_each_of(healthy)}{_left_out(reporting)}")
    if not blind:
        return warning(
            f"the kernel log has a line that gpugate cannot judge on {counted(len(dict(doubts)), 'node')}",
            grouped(doubts),
            fix="read the line. It is forgotten after agent.kernelLog.quietPeriod, "
            "and agent.kernelLog.builtin can say what it means",
        )
    return failed(
        f"some are blind on {counted(len(dict(blind)), 'node')}",
        grouped(blind),
        fix="remove the cause named above. The agent needs the driver loaded, "
        "its libraries under one of agent.nvml.driverRoots, and the node's root at hostRoot",
    )


def judge_gpus(fleet: Sequence[FleetNode]) -> Result:
    if not (reporting := _reporting(fleet)):
        return skipped(_NO_REPORTS)
    if not (healthy := _at_work(reporting)):
        return skipped(_ALL_LEFT_OUT)
    unequal, doubtful = [], []
    for member in healthy:
        inventory, capacity, supply = member.record.inventory, member.capacity, member.node.supply
        units = sum(offer.capacity for offer in supply.offers if not offer.shared)
        if not inventory.gpus or inventory.gpus != capacity.advertised:
            unequal.append((member.node.name, f"{inventory.gpus} seen, {capacity.advertised:g} advertised"))
        elif units > inventory.gpus and not (inventory.mig or supply.replicas):
            doubtful.append((member.node.name, f"{inventory.gpus} seen, {units} advertised"))
    if unequal:
        return failed(
            f"the agent and Kubernetes disagree on {counted(len(unequal), 'node')}",
            grouped(unequal),
            fix="if fewer GPUs are advertised, run `gpugate why NODE` and see the log of its device plugin "
            "or DRA driver; if fewer are seen, run `nvidia-smi` there",
        )
    if doubtful:
        return warning(
            "more are advertised than seen, which is taken to be time-slicing",
            grouped(doubtful),
            fix=f"if it is, label the nodes {REPLICAS_LABEL}=N; if not, GPUs are missing",
        )
    seen = sum(each.record.inventory.gpus for each in healthy)
    return ok(f"{seen:,} seen, {seen:,} advertised{_left_out(reporting)}")


def judge_dcgm(fleet: Sequence[FleetNode], settings: Settings) -> Result:
    if not (reporting := _reporting(fleet)):
        return skipped(_NO_REPORTS)
    # An agent that has released the driver does not ask the hostengine.
    released = [member for member in reporting if member.record.driver_released]
    if not (reporting := [member for member in reporting if not member.record.driver_released]):
        return skipped("every node is having its driver changed")
    unarmed = {
        member.node.name: watch
        for member in reporting
        for watch in member.watches_not_working
        if watch.name == _DCGM and not watch.starting
    }
    if not unarmed:
        return ok(f"a hostengine answers on {_each_of(reporting)}{_left_out(released)}")
    if not settings.checks.dcgm_diag.enabled and not any(each.applicable for each in unarmed.values()):
        return skipped(
            f"dcgm-diag is off, and {len(unarmed):,} of {counted(len(reporting), 'node')} never had a "
            "hostengine"
        )
    if not any(each.applicable for each in unarmed.values()):
        return warning(
            f"there is no hostengine on {len(unarmed):,} of {counted(len(reporting), 'node')}, "
            "so dcgm-diag is not run there",
            fix="helm upgrade gpu-operator nvidia/gpu-operator -n gpu-operator --reuse-values "
            "--set dcgm.enabled=true",
        )
    return failed(
        f"not working on {len(unarmed):,} of {counted(len(reporting), 'node')}, "
        "where dcgm-diag can give no answer",
        grouped((name, watch.reason) for name, watch in unarmed.items()),
        fix="run a hostengine on each node (the GPU Operator's dcgm.enabled=true) and list it in "
        "dcgm.addresses; "
        "or do without: checks.dcgmDiag.enabled=false and dcgm.addresses=[]",
    )


def _reporting(fleet: Sequence[FleetNode]) -> list[FleetNode]:
    return [each for each in fleet if each.record.heartbeat]


def _at_work(fleet: Sequence[FleetNode]) -> list[FleetNode]:
    """Returns the nodes with no failure and no maintenance under way, whose agents hold the driver."""
    return [member for member in fleet if not why_unwatched(member.view)]


def _is_in_maintenance(member: FleetNode) -> bool:
    return member.spec.state is State.MAINTENANCE


def _left_out(fleet: Sequence[FleetNode]) -> str:
    groups = names_by((member.node.name, why) for member in fleet if (why := why_unwatched(member.view)))
    return "".join(
        f"; {counted(len(names), 'node')} {why} left out ({some(names)})" for why, names in groups.items()
    )


def _each_of(fleet: Sequence[FleetNode]) -> str:
    return fleet[0].node.name if len(fleet) == 1 else f"each of {len(fleet):,} nodes"
