"""The request for a diagnostic run, and the run's result.

A *run* is one execution of gpugate's own checks, in a test pod or in the node's runner.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpugate.api import names
from gpugate.api.checks import BUILT_IN
from gpugate.api.findings import Verdict
from gpugate.api.runner_report import Retest
from gpugate.api.runs import Run, RunPlan
from monitor.controller.cache.snapshot import Outcome, Pod
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effect


@dataclass(frozen=True)
class Diagnostic:
    """A request for a run. A run that is already under way keeps the plan that it began with."""

    plan: RunPlan
    grace: float  # seconds that the run may take beyond its checks' own timeouts
    holder: Pod | None = None  # a pod that keeps the GPUs to be tested, so the node's runner tests them
    on_start: tuple[Effect, ...] = ()  # the effects to apply when the run is recorded


class Origin(NamedTuple):
    """The pod on whose GPUs a check ran. The pod's fields are empty for the boot test, which has no pod."""

    namespace: str = ""
    pod: str = ""
    pod_uid: str = ""
    workload: str = ""
    by_runner: bool = False

    @classmethod
    def of(cls, pod: Pod, *, by_runner: bool = False) -> "Origin":
        return cls(pod.namespace, pod.name, pod.uid, pod.workload, by_runner)

    @property
    def tester(self) -> str:
        """Names what ran the test, for a message."""
        return "gpugate's runner" if self.by_runner else "gpugate's test pod"


@dataclass(frozen=True)
class RunResult:
    """A run that has ended, whether gpugate's test pod or the node's runner did it."""

    plan: RunPlan
    started: float
    outcomes: tuple[Outcome, ...]
    origin: Origin
    had_adapters: bool

    @property
    def failure(self) -> Outcome | None:
        return next((outcome for outcome in self.outcomes if outcome.verdict is Verdict.UNHEALTHY), None)

    @property
    def gpus(self) -> set[str]:
        """The UUIDs of the GPUs that the run's built-in checks tested."""
        results = (outcome.result for outcome in self.outcomes if outcome.check in BUILT_IN)
        return {gpu for result in results if result for gpu in result.gpus}

    def outcome_of(self, check: str) -> Outcome | None:
        return next((outcome for outcome in self.outcomes if outcome.check == check), None)


def pod_of(ctx: Context, run: Run) -> Pod | None:
    return next((pod for pod in ctx.view.check_pods if pod.step == run.step), None)


def retest_of(ctx: Context, run: Run) -> Retest | None:
    """Returns the runner's answer to a run, once it has given one."""
    report = ctx.record.runner if ctx.record else None
    return report.retest if report and report.retest and report.retest.step == run.step else None


def result_of(ctx: Context) -> RunResult | None:
    """Returns the result of the current run once its checks have finished, and otherwise None.

    It also returns None during a driver upgrade, and for a test pod that a job has preempted.
    """
    if (run := ctx.spec.run_under_way) is None or ctx.node.upgrading:
        return None
    if run.by_runner:
        return _runners_result(ctx, run)
    pod = pod_of(ctx, run)
    if pod is None or not pod.finished or (run.plan.gives_way and pod.deletion_deadline is not None):
        return None
    return RunResult(run.plan, run.started, _one_for_each_check(pod.outcomes), Origin.of(pod), bool(pod.rdma))


def _runners_result(ctx: Context, run: Run) -> RunResult | None:
    """Returns the runner's answer to a run, in the same form as a test pod's."""
    if (retest := retest_of(ctx, run)) is None or retest.doubt:
        return None
    outcomes = tuple(
        Outcome(
            result.check,
            finished=int(ctx.record.heartbeat) if ctx.record else 0,
            exit_code=0,
            verdict=result.verdict,
            result=result,
            not_run=bool(result.not_run),
            tests_passed=tuple(result.tests_passed()),
        )
        for result in retest.results
    )
    holder = next((pod for pod in ctx.view.pods if pod.uid == run.holder), None)
    origin = Origin.of(holder, by_runner=True) if holder else Origin(pod_uid=run.holder, by_runner=True)
    had_adapters = bool(holder.rdma) if holder and not holder.slurmd else retest.had_adapters
    return RunResult(run.plan, run.started, outcomes, origin, had_adapters)


def _one_for_each_check(outcomes: Sequence[Outcome]) -> tuple[Outcome, ...]:
    """Merges the outcomes of a check that a pod ran once for each kind of device on the node."""
    by_check: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        by_check.setdefault(outcome.check, []).append(outcome)
    return tuple(map(_merged, by_check.values()))


def _merged(outcomes: list[Outcome]) -> Outcome:
    """Returns the worst outcome. Unless that is a failure, the passed outcomes' GPUs and tests are added."""
    worst = max(outcomes, key=_severity)
    if len(outcomes) == 1 or worst.verdict is Verdict.UNHEALTHY or worst.result is None:
        return worst
    counted = [outcome for outcome in outcomes if outcome is worst or outcome.verdict is Verdict.HEALTHY]
    gpus = dict.fromkeys(gpu for outcome in counted if outcome.result for gpu in outcome.result.gpus)
    tests = dict.fromkeys(test for outcome in counted for test in outcome.tests_passed)
    return worst._replace(result=worst.result.replace(gpus=tuple(gpus)), tests_passed=tuple(tests))


def _severity(outcome: Outcome) -> int:
    """Ranks an outcome. A higher number is worse."""
    if outcome.verdict is Verdict.UNHEALTHY:
        return 4
    if outcome.exit_code or outcome.verdict is None:
        return 3
    if outcome.not_run and not (outcome.result and outcome.result.code == names.SHARED_GPU):
        return 0  # the check does not apply to these devices
    return 1 if outcome.verdict is Verdict.HEALTHY else 2
