"""Turns the results of a DCGM diagnostic into findings.

It goes by the error ids and not by a test's status, because `Fail` also covers harmless settings and `Pass`
can hide errors.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from gpugate.api.findings import Finding, Part, Verdict
from gpugate.api.names import Condition
from gpugate.config.agent import Action
from gpugate.config.dcgm import DcgmSettings
from gpugate.hardware.dcgm.messages import KnownMessage, meanings
from gpugate.hardware.dcgm.output import Diagnosis, Problem, TestResult
from gpugate.hardware.dcgm.policy import NOT_TESTED, NVLINK_ERROR_CRITICAL, SET_UP, Ruling, rule_on_error
from gpugate.hardware.kernel_log.judge import judge_reported_xid
from gpugate.hardware.nccl.judge import hardware_error
from gpugate.util.text import printable

# These ids only stand for an Xid, so the policy on Xids decides.
_XID_ERRORS = (81, 101, 120)


def judge_diagnosis(
    diagnosis: Diagnosis, settings: DcgmSettings, gpus: Mapping[int, Part], xids: Mapping[int, Action] = {}
) -> list[Finding]:
    """Returns the distinct findings in a diagnosis.

    `gpus` are the GPUs that were to be tested, by DCGM's id, or empty if that is not known. `xids` has the
    site's overrides of the policy on Xids.
    """
    if diagnosis.embedded:
        return [
            _inconclusive("DcgmUnreachable", "dcgmi lost the hostengine and fell back to an embedded one")
        ]
    findings = [
        finding for result in diagnosis.results for finding in _judge_result(result, settings, gpus, xids)
    ]
    if diagnosis.not_run:
        if wrapped := _wrapped_fault(diagnosis.not_run, xids):
            stopped = TestResult("whole", True, "fail", (), (Problem(diagnosis.not_run),))
            findings += _findings(stopped, stopped.problems[0], wrapped, gpus)
        findings.append(_inconclusive("DcgmNotRun", f"no diagnosis: {printable(diagnosis.not_run, 400)}"))
    else:
        findings.extend(_judge_coverage(diagnosis.results, gpus))
    return list(dict.fromkeys(findings))


def _inconclusive(code: str, message: str, part: Part | None = None) -> Finding:
    return Finding(code=code, verdict=Verdict.INCONCLUSIVE, message=message, part=part or Part())


def _judge_result(
    result: TestResult, settings: DcgmSettings, gpus: Mapping[int, Part], xids: Mapping[int, Action]
) -> Iterator[Finding]:
    failed = result.status in ("fail", "warn")
    problems = result.problems
    if failed and not problems:
        problems = (Problem(""),)
    for problem in problems:
        ruling = _rule_on_problem(result.test, problem, settings, xids)
        if failed or _contradicts_status(result, problem, ruling):
            yield from _findings(result, problem, ruling, gpus)


def _rule_on_problem(
    test: str, problem: Problem, settings: DcgmSettings, xids: Mapping[int, Action]
) -> Ruling:
    """Rules by the error's id, and by its text where the id does not tell. A site's own rule is final."""
    ruling = rule_on_error(
        problem.error_id,
        test=test,
        severity=problem.severity,
        category=problem.category,
        overrides=settings.errors,
    )
    if problem.error_id in settings.errors:
        return ruling
    if ruling.verdict is not Verdict.UNHEALTHY or problem.error_id in _XID_ERRORS:
        return _wrapped_fault(problem.text, xids) or _inconclusive_if_xid(ruling, problem.text)
    if problem.error_id == NVLINK_ERROR_CRITICAL:
        return _by_nvlink_counter(ruling, problem.text)
    return ruling


def _contradicts_status(result: TestResult, problem: Problem, ruling: Ruling) -> bool:
    """Says whether an error counts although its test says Pass or Skip."""
    if ruling.verdict is not Verdict.INCONCLUSIVE:
        return ruling.verdict is Verdict.UNHEALTHY
    # DCGM skips a test that does not apply here, such as one that needs two GPUs, and gives the reason as an
    # error.
    does_not_apply = not problem.error_id or problem.error_id in SET_UP.errors
    return not (result.status == "skip" and does_not_apply)


def _by_nvlink_counter(ruling: Ruling, text: str) -> Ruling:
    """Turns the ruling into a warning if the text names only harmless counters.

    Those count errors that the link corrected, or totals since the driver loaded.
    """
    found = [meaning for meaning, _ in meanings(text)]
    harmless = [known for known in found if isinstance(known, KnownMessage) and known.remedy is None]
    return Ruling(ruling.code, Verdict.HEALTHY, meaning=harmless[0].meaning) if harmless == found else ruling


def _xids_in(text: str) -> list[int]:
    return [meaning for meaning, _ in meanings(text) if isinstance(meaning, int)]


def _wrapped_fault(text: str, xids: Mapping[int, Action]) -> Ruling | None:
    """Returns the worst hardware fault that an error's text names, if any.

    DCGM files an Xid, and whatever a CUDA call returns, under ids that say nothing of the cause.
    """
    found = [*(judge_reported_xid(xid, Part(), text, xids) for xid in _xids_in(text)), hardware_error(text)]
    rulings = [
        Ruling(finding.code, finding.verdict, finding.remedy, finding.message) for finding in found if finding
    ]
    rulings += [
        rule_on_error(meaning.error, test="", severity=None, category=None, overrides={})
        for meaning, _ in meanings(text)
        if isinstance(meaning, KnownMessage) and meaning.remedy and meaning.error
    ]
    faults = (ruling for ruling in rulings if ruling.verdict is Verdict.UNHEALTHY)
    return max(faults, key=lambda ruling: ruling.remedy.rank, default=None)


def _inconclusive_if_xid(ruling: Ruling, text: str) -> Ruling:
    """Makes a failure inconclusive if it names an Xid. Call it only if `_wrapped_fault` found no fault."""
    if ruling.verdict is Verdict.HEALTHY or not (numbers := _xids_in(text)):
        return ruling
    return Ruling(
        ruling.code,
        Verdict.INCONCLUSIVE,
        meaning=f"Xid {numbers[0]} disturbed the test, and is not known to be a fault",
    )


def _findings(
    result: TestResult, problem: Problem, ruling: Ruling, gpus: Mapping[int, Part]
) -> Iterator[Finding]:
    """Yields a finding for each tested GPU that a problem affects."""
    error = f" with error {problem.error_id}" if problem.error_id else ""
    outcome = {"pass": "says Pass, but ended", "skip": "was skipped"}.get(result.status, "failed")
    for gpu in _affected_gpus(result, problem):
        if gpus and gpu is not None and gpu not in gpus:
            continue  # a neighbour's fault is not this pod's
        where = "" if gpu is None or gpus else f" on GPU {gpu}"
        yield Finding(
            code=ruling.code,
            verdict=ruling.verdict,
            message=f"the {printable(result.test, 60)} test {outcome}{where}{error}: {ruling.meaning}",
            condition=Condition.DCGM,
            remedy=ruling.remedy,
            part=Part() if gpu is None else gpus.get(gpu, Part()),
            evidence=printable(problem.text, 400),
        )


def _affected_gpus(result: TestResult, problem: Problem) -> list[int | None]:
    """Returns the ids of the GPUs that a problem affects, or [None] if it names none.

    A GPU that the text names is preferred. Old versions list every GPU in one result, and DCGM 3 lists only
    the GPU of the last error.
    """
    named = [int(number) for number in re.findall(r"\bGPU (\d{1,3})\b", problem.text)]
    if len(set(named)) == 1 and (result.deployment or len(result.gpus) > 1):
        return [named[0]]
    return [*result.gpus[:64]] or [None]


def _has_run(result: TestResult) -> bool:
    error_ids = {problem.error_id for problem in result.problems}
    declined = bool(error_ids) and error_ids <= set(NOT_TESTED) and not result.deployment
    return result.status != "skip" and not declined


def _judge_coverage(results: tuple[TestResult, ...], gpus: Mapping[int, Part]) -> Iterator[Finding]:
    """Reports which tests ran. It is inconclusive if no test of the hardware ran, or none on some GPU."""
    ran = [result for result in results if _has_run(result)]
    skipped = _test_names(result for result in results if not _has_run(result))
    if not ran:
        yield _inconclusive("DcgmSkipped", f"DCGM skipped every test ({skipped})")
    elif all(result.deployment for result in ran) and not all(result.deployment for result in results):
        yield _inconclusive("DcgmSkipped", f"DCGM skipped every test of the hardware ({skipped})")
    else:
        yield from _untested_gpus(ran, gpus)
        message = f"DCGM ran {_test_names(ran)}" + (f"; it skipped {skipped}" if skipped else "")
        yield Finding(code="DcgmRan", verdict=Verdict.HEALTHY, message=message)


def _untested_gpus(ran: list[TestResult], gpus: Mapping[int, Part]) -> Iterator[Finding]:
    if all(result.gpus for result in ran):  # a result that names no GPU may be about any of them
        for gpu in sorted(gpus.keys() - {gpu for result in ran for gpu in result.gpus}):
            yield _inconclusive("DcgmSkipped", "DCGM ran no test on this GPU", gpus[gpu])


def _test_names(results: Iterable[TestResult]) -> str:
    return printable(", ".join(dict.fromkeys(result.test for result in results)), 300)
