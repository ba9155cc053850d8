"""Deep tests of GPUs that no pod is using. The scheduler preempts their pod for any job."""

import math

from gpugate.api.checks import Level
from gpugate.api.result import abbreviated
from gpugate.api.runs import Purpose
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics import plans
from monitor.controller.node.diagnostics.result import Diagnostic
from monitor.controller.node.effects import WakeAt
from monitor.controller.node.gpus import free_gpus

# In multiples of `verify.retryAfter`, how long a node is left alone after a test that told nothing.
_BACKOFF_FACTOR = 10
_TRIES_PER_MAX_AGE = 4
_OFFENDER_TEST_FACTOR = 7  # a repeat offender is tested this many times as often


def is_under_way(ctx: Context) -> bool:
    return plans.is_under_way(ctx, Purpose.IDLE)


def _may_test(ctx: Context) -> bool:
    return ctx.settings.tests.idle.enabled and plans.may_lend_gpus(ctx.view)


def _backoff(ctx: Context) -> float:
    return _BACKOFF_FACTOR * ctx.settings.verify.retry_after


def due_at(ctx: Context) -> float:
    """Returns when the node is due for a test.

    It is not known which GPUs are free. Unless one that is due must be among them, tries are spaced out.
    """
    if not (ctx.inventory and _may_test(ctx) and (free := free_gpus(ctx.view, ctx.settings))):
        return math.inf
    spec, run = ctx.spec, ctx.spec.run
    age = ctx.settings.tests.idle.max_age / (_OFFENDER_TEST_FACTOR if spec.offender else 1)
    times = sorted(spec.deep_tests.get(abbreviated(gpu), 0) for gpu in ctx.inventory)
    surely = times[max(0, len(times) - free)] + age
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
