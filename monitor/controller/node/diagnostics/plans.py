"""Helpers for the modules that request test runs: a run's checks, its duration, and when it may start."""

from collections.abc import Iterable

from gpugate.api import names
from gpugate.api.checks import BUILT_IN, Level
from gpugate.api.names import State
from gpugate.api.runs import Purpose, RunPlan
from gpugate.fleet.supply import Inventory
from monitor.controller.cache.snapshot import NodeSnapshot
from monitor.controller.check_devices import most_groups
from monitor.controller.node.context import Context
from monitor.controller.node.facts import may_test
from monitor.controller.node.gpus import adapters_in_use, are_whole

NO_RUNNER = "the node's runner did not answer"
# Prefixes of the taints which show that an autoscaler is removing the node, or that Kubernetes finds it
# unfit.
_LEAVING = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupt", "node.kubernetes.io/")


def enabled_checks(ctx: Context) -> set[str]:
    """Returns the enabled single-node checks, plus the checks without which no node could be released."""
    enabled = {name for name, check in ctx.catalogue.items() if check.enabled} - {names.NCCL_PEERS}
    cuda_work = names.NCCL_LOOPBACK if names.NCCL_LOOPBACK in enabled else names.COMPUTE
    return enabled | {names.NVML, cuda_work}


def in_order(ctx: Context, checks: Iterable[str]) -> tuple[str, ...]:
    """Sorts checks into the order in which a pod runs them. An unknown name adds all enabled checks."""
    wanted = set(checks)
    if not wanted <= ctx.catalogue.keys():
        wanted |= enabled_checks(ctx)
    return tuple(name for name in ctx.catalogue if name in wanted)


def full_plan(ctx: Context, purpose: Purpose, level: Level, *, compute: bool = True) -> RunPlan:
    """Plans a run of every enabled check, and of `compute` even if users' pods do not get it.

    Only a run that is longer than a quick one gives speeds that can be compared.
    """
    checks = enabled_checks(ctx)
    if compute or level is Level.BURN_IN:
        checks.add(names.COMPUTE)
    return RunPlan(
        purpose=purpose,
        level=level,
        checks=in_order(ctx, checks),
        rdma=not adapters_in_use(ctx.view),
        survey=names.COMPUTE in checks and level is not Level.QUICK,
    )


def longest(ctx: Context, plan: RunPlan) -> float:
    """Returns how many seconds a run's checks may take at most.

    That is the sum of the built-in checks' timeouts, once for each kind of device that the node has.
    """
    settings = ctx.fleet.policies.of(plan.settings_of).checks.for_node_test(plan.level, survey=plan.survey)
    once = sum(settings.timeout(check, verifying=True) for check in plan.checks if check in BUILT_IN)
    return once * most_groups(ctx.node, ctx.settings, ctx.record.inventory if ctx.record else Inventory())


def is_under_way(ctx: Context, purpose: Purpose) -> bool:
    run = ctx.spec.run_under_way
    return run is not None and run.plan.purpose is purpose


def why_no_answer(ctx: Context) -> str:
    """Says why the node's runs have settled nothing so far."""
    run = ctx.spec.run
    if run and (run.doubt or run.holder):
        return run.doubt or NO_RUNNER
    return f"it waited for {ctx.recorded.waiting_for or 'the checks'}"


def may_run_unasked(view: NodeSnapshot) -> bool:
    """Says whether gpugate may start a test that no fault and no operator has called for."""
    node = view.node
    return (
        view.spec.state is State.HEALTHY
        and view.spec.incident is None
        and may_test(view)
        and not (view.damage or node.cordoned)
        and not any(taint["key"].startswith(_LEAVING) for taint in node.taints)
    )


def allows_preemptible_test(view: NodeSnapshot) -> bool:
    """Says whether a test that any job can preempt may use the node's free GPUs.

    The GPUs must be whole and come from a device plugin. The scheduler cannot preempt for a DRA claim, and
    load on a shared GPU would slow a neighbour.
    """
    return may_run_unasked(view) and are_whole(view)
