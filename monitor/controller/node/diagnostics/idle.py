"""Deep tests of GPUs that no pod is using. The scheduler preempts the test pod for any job."""

import math

from gpugate.api.checks import Level
from gpugate.api.result import abbreviated
from gpugate.api.runs import Purpose
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics import plans
from monitor.controller.node.diagnostics.result import Diagnostic
from monitor.controller.node.effects import WakeAt
from monitor.controller.node.gpus import free_gpus

# The least time between two idle tests of a node, in multiples of `verify.retryAfter`.
_BACKOFF_FACTOR = 10
_TRIES_PER_MAX_AGE = 4  # how often a node is tested within `maxAge` while its overdue GPUs may be busy
_OFFENDER_TEST_FACTOR = 7  # a repeat offender is tested this many times as often


def is_under_way(ctx: Context) -> bool:
    return plans.is_under_way(ctx, Purpose.IDLE)


def _may_test(ctx: Context) -> bool:
    return ctx.settings.tests.idle.enabled and plans.allows_preemptible_test(ctx.view)


def _backoff(ctx: Context) -> float:
    return _BACKOFF_FACTOR * ctx.settings.verify.retry_after


def due_at(ctx: Context) -> float:
    """Returns when the node is due for a test, or infinity if it cannot have one.

    The controller knows how many GPUs are free, but not which. So tests are spaced out, unless the free GPUs
    must include a GPU that is due.
    """
    if not (ctx.inventory and _may_test(ctx) and (free := free_gpus(ctx.view, ctx.settings))):
        return math.inf
    spec, run = ctx.spec, ctx.spec.run
    age = ctx.settings.tests.idle.max_age / (_OFFENDER_TEST_FACTOR if spec.offender else 1)
    # When each GPU last had a deep test, oldest first; 0 for never.
    times = sorted(spec.deep_tests.get(abbreviated(gpu), 0) for gpu in ctx.inventory)
    # From this time on, more GPUs are due than are busy, so at least one free GPU is due.
    surely = times[max(0, len(times) - free)] + age
    # From this time on, some GPU is due, and the latest test is long enough ago for another try.
    perhaps = max(times[0] + age, times[-1] + age / _TRIES_PER_MAX_AGE)
    not_before = 0.0
    if run and run.plan.purpose is Purpose.IDLE:
        not_before = (run.started if run.noted else run.ended or run.started) + _backoff(ctx)
    return max(min(surely, perhaps), not_before)


def request(ctx: Context) -> Diagnostic | WakeAt | None:
    """Returns an idle test if it is this node's turn, or else when the node is due for one."""
    if not _may_test(ctx):
        return None
    due = due_at(ctx)
    goes_on = is_under_way(ctx) and not ctx.fleet.has_demand
    if not (goes_on or (ctx.now >= due and ctx.node.name in ctx.fleet.next_for_idle_test())):
        return WakeAt(due)
    plan = plans.full_plan(ctx, Purpose.IDLE, Level.DEEP, compute=ctx.settings.tests.compute)
    return Diagnostic(plan, _backoff(ctx))
