"""Reads the outcome of each of a pod's checks from the statuses of its init containers. `pod.py` uses it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from cli.views.terminal import counted
from cli.why.explanation import ShownFinding, TimelineEntry
from gpugate.api.findings import Verdict
from gpugate.api.record import Json
from gpugate.api.result import CheckResult
from gpugate.checking.termination import last_termination, read_termination
from gpugate.kube.events import epoch
from gpugate.kube.pods import SKIPPED_ANNOTATION, annotations_of, check_containers

# A container that waits for any other reason, such as an image that cannot be pulled, cannot start.
_ORDINARY_WAITS = ("", "PodInitializing", "ContainerCreating", "CrashLoopBackOff")


class CheckStatus(StrEnum):
    """How far a check has come. Each value completes a sentence that begins with the check's name."""

    PASSED = "passed"
    FAILED = "failed"
    UNANSWERED = "could not tell"
    NOT_RUN = "was not run"
    LEFT_OUT = "was left out"
    REUSED = "was not repeated"
    PENDING = "has not run"


_STATUS_BY_VERDICT = {Verdict.HEALTHY: CheckStatus.PASSED, Verdict.UNHEALTHY: CheckStatus.FAILED}
_TIMELINE_REASONS = {
    CheckStatus.PASSED: "CheckPassed",
    CheckStatus.FAILED: "CheckFailed",
    CheckStatus.UNANSWERED: "CheckUnanswered",
}


@dataclass(frozen=True)
class CheckRun:
    """One check of one pod, with the finding that describes it."""

    check: str
    status: CheckStatus
    finding: ShownFinding
    container: str = ""
    ended: float = 0  # when the check ended, in epoch seconds; 0 if it has not
    blocks: bool = False  # the check keeps the pod from starting

    @property
    def timeline_entry(self) -> TimelineEntry | None:
        """The check's end as an entry of the timeline, or None if it has not run to an end."""
        reason = _TIMELINE_REASONS.get(self.status)
        if not (reason and self.ended):
            return None
        return TimelineEntry(at=self.ended, reason=reason, message=self.check)


def check_runs(pod: Json) -> list[CheckRun]:
    """Returns a run for each check that the webhook added to the pod."""
    statuses = {status["name"]: status for status in pod["status"].get("initContainerStatuses", ())}
    return [_read_run(name, check, statuses.get(name, {})) for name, check in check_containers(pod).items()]


def skipped_checks(pod: Json) -> list[CheckRun]:
    """Returns a run for each check that the webhook left out, with the reason from the pod's annotation."""
    try:
        skipped = dict(json.loads(annotations_of(pod).get(SKIPPED_ANNOTATION, "{}")))
    except (ValueError, TypeError, RecursionError):  # anyone can write an annotation
        return []
    return [
        CheckRun(str(check), CheckStatus.LEFT_OUT, _inconclusive(f"{check} {CheckStatus.LEFT_OUT}: {why}"))
        for check, why in skipped.items()
    ]


def _inconclusive(text: str, *evidence: str) -> ShownFinding:
    """Returns an inconclusive finding. Empty lines of evidence are dropped."""
    return ShownFinding(verdict=Verdict.INCONCLUSIVE, text=text, evidence=tuple(filter(None, evidence)))


def _read_run(container: str, check: str, container_status: Json) -> CheckRun:
    """Reads one check from the status of its container, which is empty until the kubelet reports it."""
    if ended := last_termination(container_status):
        status, finding = _outcome(check, ended)
        finished = epoch(ended.get("finishedAt"))
        return CheckRun(check, status, finding, container, finished, blocks=ended["exitCode"] != 0)
    state = container_status.get("state", {})
    waiting = state.get("waiting", {})
    reason = waiting.get("reason", "")
    if reason not in _ORDINARY_WAITS:
        finding = _inconclusive(f"{check} cannot start: {reason}", waiting.get("message", ""))
        return CheckRun(check, CheckStatus.UNANSWERED, finding, container, blocks=True)
    text = f"{check} {'is running' if 'running' in state else CheckStatus.PENDING}"
    return CheckRun(check, CheckStatus.PENDING, _inconclusive(text), container)


def _outcome(check: str, ended: Json) -> tuple[CheckStatus, ShownFinding]:
    """Reads the status and the finding of a check whose container has ended."""
    verdict, result = read_termination(check, ended)
    status = _STATUS_BY_VERDICT.get(verdict or Verdict.INCONCLUSIVE, CheckStatus.UNANSWERED)
    if result is None and verdict and status is not CheckStatus.UNANSWERED:
        return status, ShownFinding(verdict=verdict, text=f"{check} {status}")
    if result is None:
        how = f"{ended.get('reason', 'Error')}, exit status {ended['exitCode']}"
        return status, _inconclusive(f"{check} ended with no result: {how}")
    if result.not_run:
        return CheckStatus.NOT_RUN, _inconclusive(f"{check} {CheckStatus.NOT_RUN}: {result.message}")
    if status is CheckStatus.PASSED and result.reused is not None:
        text = f"{check} {CheckStatus.REUSED}: {result.message.removeprefix('not repeated: ')}"
        return CheckStatus.REUSED, ShownFinding(verdict=Verdict.HEALTHY, text=text, note=True)
    text = f"{check} {status}" + (f": {result.message}" if result.message else "")
    evidence = () if status is CheckStatus.PASSED else tuple(filter(None, _evidence(result)))
    return status, ShownFinding(verdict=result.verdict, text=text, evidence=evidence)


def _evidence(result: CheckResult) -> Iterator[str]:
    """Yields the details of a check that did not pass: the parts at fault, its code and its figures."""
    if result.failed:
        yield f"at fault: {', '.join(result.failed)}"
    minimum = f", minimum {result.floor:g}" if result.floor else ""
    bandwidth = "" if result.busbw is None else f"bus bandwidth {result.busbw:g} GB/s{minimum}"
    tested = f"{counted(len(result.gpus), 'GPU')} tested in {result.seconds:.1f} s"
    yield "; ".join(filter(None, (result.code, tested if result.gpus else "", bandwidth)))


def describe_statuses(runs: list[CheckRun]) -> str:
    """Names the checks with their statuses, as in "dcgm-diag and nccl-loopback were not repeated"."""
    clauses = []
    for status in dict.fromkeys(run.status for run in runs):
        checks = [run.check for run in runs if run.status is status]
        verb = status if len(checks) == 1 else status.replace("was ", "were ").replace("has ", "have ")
        clauses.append(f"{' and '.join(checks)} {verb}")
    return ", and ".join(clauses)
