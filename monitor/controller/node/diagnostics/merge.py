"""Makes one outcome for each check, where a pod ran it once for each kind of device on the node."""

from collections.abc import Sequence

from gpugate.api import names
from gpugate.api.findings import Verdict
from monitor.controller.cache.snapshot import Outcome


def one_for_each_check(outcomes: Sequence[Outcome]) -> tuple[Outcome, ...]:
    by_check: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        by_check.setdefault(outcome.check, []).append(outcome)
    return tuple(map(_merged, by_check.values()))


def _merged(outcomes: list[Outcome]) -> Outcome:
    """Returns the worst outcome. Unless that is a failure, it also covers the GPUs that passed elsewhere."""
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
        return 0  # it does not apply to these devices
    return 1 if outcome.verdict is Verdict.HEALTHY else 2
