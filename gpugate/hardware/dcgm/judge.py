"""Judges a DCGM diagnostic by its error ids: `Fail` covers harmless settings, and `Pass` can hide errors."""

import re
from collections.abc import Iterator, Mapping

from gpugate.api.findings import Finding, Part, Verdict
from gpugate.api.names import Condition
from gpugate.config.agent import Action
from gpugate.config.dcgm import DcgmSettings
from gpugate.hardware.dcgm.messages import Known, meanings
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
    """`gpus` are those that were to be tested, by DCGM's id; empty if that is not known."""
    if diagnosis.embedded:
        return [_unknown("DcgmUnreachable", "dcgmi lost the hostengine and fell back to an embedded one")]
    findings = [
        finding for result in diagnosis.results for finding in _judge_result(result, settings, gpus, xids)
    ]
    if diagnosis.not_run:
        if wrapped := _wrapped_fault(diagnosis.not_run, xids):
            stopped = TestResult("whole", True, "fail", (), (Problem(diagnosis.not_run),))
            findings += _findings(stopped, stopped.problems[0], wrapped, gpus)
        findings.append(_unknown("DcgmNotRun", f"no diagnosis: {printable(diagnosis.not_run, 400)}"))
    else:
        findings.extend(_judge_coverage(diagnosis.results, gpus))
    return list(dict.fromkeys(findings))


def _unknown(code: str, message: str, part: Part | None = None) -> Finding:
    return Finding(code=code, verdict=Verdict.INCONCLUSIVE, message=message, part=part or Part())


def _judge_result(
    result: TestResult, settings: DcgmSettings, gpus: Mapping[int, Part], xids: Mapping[int, Action]
) -> Iterator[Finding]:
    failed = result.status in ("fail", "warn")
    for problem in result.problems or ((Problem(""),) if failed else ()):
        ruling = rule_on_error(
            problem.error_id,
            test=result.test,
            severity=problem.severity,
            category=problem.category,
            overrides=settings.errors,
        )
        is_generic = ruling.verdict is not Verdict.UNHEALTHY or problem.error_id in _XID_ERRORS
        if is_generic and problem.error_id not in settings.errors:
            ruling = _wrapped_fault(problem.text, xids) or _without_xid(ruling, problem.text)
        elif problem.error_id == NVLINK_ERROR_CRITICAL and problem.error_id not in settings.errors:
            ruling = _by_nvlink_counter(ruling, problem.text)
        if failed or _contradicts_status(result, problem, ruling):
            yield from _findings(result, problem, ruling, gpus)


def _contradicts_status(result: TestResult, problem: Problem, ruling: Ruling) -> bool:
    """Whether an error counts although its test says Pass or Skip."""
    if ruling.verdict is not Verdict.INCONCLUSIVE:
        return ruling.verdict is Verdict.UNHEALTHY
    # A test that does not apply here, as one that needs two GPUs, is skipped with its reason as an error.
    does_not_apply = not problem.error_id or problem.error_id in SET_UP.errors
    return not (result.status == "skip" and does_not_apply)


def _by_nvlink_counter(ruling: Ruling, text: str) -> Ruling:
    """Returns a remark if the text names only counters that run from the load of the driver."""
    found = [meaning for meaning, _ in meanings(text)]
    harmless = [known for known in found if isinstance(known, Known) and known.remedy is None]
    return Ruling(ruling.code, Verdict.HEALTHY, meaning=harmless[0].meaning) if harmless == found else ruling


def _xids(text: str) -> list[int]:
    return [meaning for meaning, _ in meanings(text) if isinstance(meaning, int)]


def _wrapped_fault(text: str, xids: Mapping[int, Action]) -> Ruling | None:
    """DCGM files an Xid, and whatever a CUDA call returns, under ids that say nothing of the cause."""
    found = [*(judge_reported_xid(xid, Part(), text, xids) for xid in _xids(text)), hardware_error(text)]
    rulings = [Ruling(each.code, each.verdict, each.remedy, each.message) for each in found if each]
    rulings += [
        rule_on_error(meaning.error, test="", severity=None, category=None, overrides={})
        for meaning, _ in meanings(text)
        if isinstance(meaning, Known) and meaning.remedy and meaning.error
    ]
    faults = (each for each in rulings if each.verdict is Verdict.UNHEALTHY)
    return max(faults, key=lambda each: each.remedy.rank, default=None)


def _without_xid(ruling: Ruling, text: str) -> Ruling:
    if ruling.verdict is Verdict.HEALTHY or not (numbers := _xids(text)):
        return ruling
    return Ruling(
        ruling.code,
        Verdict.INCONCLUSIVE,
        meaning=f"Xid {numbers[0]} disturbed it, and is not known to be a fault",
    )


def _findings(
    result: TestResult, problem: Problem, ruling: Ruling, gpus: Mapping[int, Part]
) -> Iterator[Finding]:
    error = f" with error {problem.error_id}" if problem.error_id else ""
    outcome = {"pass": "says Pass, but ended", "skip": "was skipped"}.get(result.status, "failed")
    for gpu in _concerned(result, problem):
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


def _concerned(result: TestResult, problem: Problem) -> list[int | None]:
    """Old versions list every GPU in one result, and DCGM 3 only the last error's; the text is exact."""
    named = [int(number) for number in re.findall(r"\bGPU (\d{1,3})\b", problem.text)]
    if len(set(named)) == 1 and (result.deployment or len(result.gpus) > 1):
        return [named[0]]
    return [*result.gpus[:64]] or [None]


def _has_run(result: TestResult) -> bool:
    error_ids = {problem.error_id for problem in result.problems}
    declined = bool(error_ids) and error_ids <= set(NOT_TESTED) and not result.deployment
    return result.status != "skip" and not declined


def _judge_coverage(results: tuple[TestResult, ...], gpus: Mapping[int, Part]) -> Iterator[Finding]:
    ran = [result for result in results if _has_run(result)]
    skipped = printable(", ".join(dict.fromkeys(r.test for r in results if not _has_run(r))), 300)
    if not ran:
        yield _unknown("DcgmSkipped", f"DCGM skipped every test ({skipped})")
    elif all(result.deployment for result in ran) and not all(result.deployment for result in results):
        yield _unknown("DcgmSkipped", f"DCGM skipped every test of the hardware ({skipped})")
    else:
        if all(result.gpus for result in ran):
            for gpu in sorted(gpus.keys() - {gpu for result in ran for gpu in result.gpus}):
                yield _unknown("DcgmSkipped", "DCGM ran no test on this GPU", gpus[gpu])
        names = printable(", ".join(dict.fromkeys(result.test for result in ran)), 300)
        message = f"DCGM ran {names}" + (f"; it skipped {skipped}" if skipped else "")
        yield Finding(code="DcgmRan", verdict=Verdict.HEALTHY, message=message)
