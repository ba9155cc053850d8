"""Turns what a check found into its result and its container's exit status."""

from gpugate.api import names
from gpugate.api.findings import Finding, Remedy, Verdict, overall
from gpugate.api.record import Record
from gpugate.api.result import CheckResult
from gpugate.api.speeds import Speeds
from gpugate.checking.request import CheckRequest
from gpugate.util.text import printable
from preflight.output import ContainerExit
from preflight.summary import summary_lines

_MAX_GPUS = 72


class CheckOutcome(Record):
    """All that a finished check has found.

    The rule for blame has been applied, so a failure that does not count against the node is inconclusive
    here. The runner's child sends the outcome to the runner, which may keep it for reuse.
    """

    findings: tuple[Finding, ...] = ()
    gpus: tuple[str, ...] = ()  # the UUIDs of the GPUs under test
    busbw: float | None = None  # the measured bus bandwidth, in GB/s
    floor: float | None = None  # the minimum bandwidth, in GB/s
    applies: bool = True  # False if the check is not meant for this pod or node
    reused: float | None = None  # the age in seconds of the pass that was reused; None if the check ran
    passed: tuple[str, ...] = ()  # the names of the tests that passed
    also_passed: dict[str, tuple[int, ...]] | None = None  # by level, smaller GPU counts that passed too
    # The failed test that does not count, as it has never passed on this node type.
    no_baseline: str | None = None
    known: bool | None = None  # nothing was tested, because the fault was already on record
    seed: int | None = None  # the seed of the `compute` check's inputs
    speeds: Speeds | None = None

    @classmethod
    def untested(cls, code: str, message: str) -> "CheckOutcome":
        """Returns the inconclusive outcome of a check that could not run."""
        return cls(findings=(Finding(code=code, verdict=Verdict.INCONCLUSIVE, message=message),))

    @property
    def verdict(self) -> Verdict:
        return overall(self.findings)

    def result(self, check: str, seconds: float) -> CheckResult:
        """Returns the short form that fits into a termination message. The worst finding gives the code."""
        verdict = self.verdict
        deciding = [finding for finding in self.findings if finding.verdict is verdict]
        worst = max(deciding, key=lambda finding: finding.remedy.rank, default=None)
        messages = dict.fromkeys(finding.message for finding in (worst, *deciding) if finding)
        return CheckResult(
            check=check,
            verdict=verdict,
            code=worst.code if worst and verdict is not Verdict.HEALTHY else "",
            message=printable("; ".join(messages), 600),
            remedy=worst.remedy if worst and verdict is Verdict.UNHEALTHY else Remedy.NONE,
            gpus=self.gpus[:_MAX_GPUS],
            failed=self._failed_gpus()[:_MAX_GPUS],
            seconds=round(seconds, 2),
            busbw=None if self.busbw is None else round(self.busbw, 1),
            floor=self.floor,
            reused=self.reused,
            known=self.known,
            seed=self.seed,
            speeds=self.speeds,
            not_run=True if verdict is Verdict.INCONCLUSIVE and not self.applies else None,
            passed=self.passed or None,
            also_passed=self.also_passed,
            no_baseline=self.no_baseline if verdict is Verdict.INCONCLUSIVE else None,
        )

    def _failed_gpus(self) -> tuple[str, ...]:
        faults = (finding for finding in self.findings if finding.verdict is Verdict.UNHEALTHY)
        return tuple(dict.fromkeys(fault.part.uuid for fault in faults if fault.part.uuid))

    def container_exit(self, check: str, request: CheckRequest, seconds: float) -> ContainerExit:
        result = self.result(check, seconds)
        # `nccl-peers` depends on other pods, so it never stops a pod by being inconclusive.
        status = exit_status(result.verdict, request, applies=self.applies and check != names.NCCL_PEERS)
        return ContainerExit(status, result.encode(), summary_lines(self.findings, result, request, status))


def exit_status(verdict: Verdict, request: CheckRequest, *, applies: bool) -> int:
    """Returns the container's exit status, which decides whether the pod starts."""
    if request.observe:
        return names.EXIT_GO_AHEAD
    if verdict is Verdict.UNHEALTHY:
        return names.EXIT_UNHEALTHY
    blocks = verdict is Verdict.INCONCLUSIVE and applies and request.checks.on_inconclusive == "block"
    return names.EXIT_INCONCLUSIVE if blocks else names.EXIT_GO_AHEAD
