"""The object that every check's `check(run)` receives, and the errors with which a check can end early.

A baseline is a pass of the same test on this type of node. A failure that gpugate only inferred, such as a
low speed, counts against the node only with a baseline. This is called the rule for blame.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpugate.api.baselines import Test
from gpugate.api.findings import Finding, Verdict, overall
from gpugate.api.speeds import Speeds
from gpugate.checking.request import CheckRequest
from gpugate.hardware.failures import weigh
from preflight.outcome import CheckOutcome


class NotTested(Exception):
    """Ends a check as inconclusive, because it could not do its test."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class DoesNotApply(NotTested):
    """Ends a check that is not meant for this pod or node.

    The pod starts whatever `onInconclusive` says, as it does when the webhook leaves a check out.
    """


@dataclass
class CheckRun:
    """One run of a check: its request, its deadline, and what it has found so far.

    A check records findings as it goes, so that a fault still counts if time runs out afterwards.
    """

    request: CheckRequest
    deadline: float  # on the monotonic clock
    say: Callable[[str], None]  # writes a line to the pod's log
    rdma_folder: Path
    findings: list[Finding] = field(default_factory=list)  # before the rule for blame is applied
    gpus: list[str] = field(default_factory=list)  # the UUIDs of the GPUs under test
    busbw: float | None = None  # the measured bus bandwidth, in GB/s
    floor: float | None = None  # the minimum bandwidth, in GB/s
    applies: bool = True  # False if the check is not meant for this pod or node
    seed: int | None = None  # the seed of the `compute` check's inputs
    speeds: Speeds | None = None
    passed: list[str] = field(default_factory=list)  # the names of the tests that passed
    # By level, the smaller numbers of GPUs that passed too.
    also_passed: dict[str, tuple[int, ...]] = field(default_factory=dict)
    _with_baseline: set[str] = field(default_factory=set)  # the codes of the faults that have a baseline
    # The name of the failed test, by the fault's code.
    _failed_tests: dict[str, str] = field(default_factory=dict)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def test_id(self, check: str, level: str, *, rdma: bool = False) -> Test:
        """Returns the name under which a test of `self.gpus` counts as a baseline."""
        return Test(check, level, len(self.gpus), rdma, in_pod=not self.request.in_runner)

    def has_baseline(self, test: Test, code: str) -> bool:
        """Says whether this test has passed on this type of node, so that the failure `code` can count."""
        node = self.request.node
        # This run repeats a failure that already counts against the node, so any similar pass will do,
        # whether in a pod or in the runner.
        if code in node.counted_codes:
            return test.has_passed_anywhere(node.baselines)
        return str(test) in node.baselines

    def record(self, test: Test, findings: Sequence[Finding], *, has_own_baseline: bool = False) -> None:
        """Records how a test ended.

        `has_own_baseline` says that a failure needs no baseline from earlier runs, for example because
        another GPU has passed in this run.
        """
        self.findings += findings
        if overall(findings) is Verdict.HEALTHY:
            self.passed.append(str(test))
        for code in (finding.code for finding in findings if finding.verdict is Verdict.UNHEALTHY):
            self._failed_tests[code] = str(test)
            if has_own_baseline or self.has_baseline(test, code):
                self._with_baseline.add(code)

    def outcome(self) -> CheckOutcome:
        """Applies the rule for blame: a failure that gpugate only inferred needs a baseline to count."""
        judged, excused = [], []  # `excused` has the faults that do not count, and are now inconclusive
        for finding in self.findings:
            weighed = weigh(finding, has_baseline=finding.code in self._with_baseline)
            if weighed.verdict is finding.verdict:
                judged.append(weighed)
            else:
                excused.append(weighed)
        return CheckOutcome(
            findings=(*excused, *judged),  # the first inconclusive one gives the result its code
            passed=tuple(dict.fromkeys(self.passed)),
            also_passed=self.also_passed or None,
            no_baseline=self._failed_tests.get(excused[0].code) if excused else None,
            gpus=tuple(self.gpus),
            busbw=self.busbw,
            floor=self.floor,
            applies=self.applies,
            seed=self.seed,
            speeds=self.speeds,
        )

    def note(self, code: str, message: str) -> None:
        """Adds a line of information to the result. It does not affect the verdict."""
        self.findings.append(Finding(code=code, verdict=Verdict.HEALTHY, message=message))
