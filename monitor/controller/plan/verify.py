"""The state Verifying, in which a node proves itself."""

import math

from gpugate.core import names
from gpugate.core.findings import Remedy, Verdict
from gpugate.core.names import State
from gpugate.core.settings.controller_repair import LADDER
from monitor.controller.plan import claims, own_checks
from monitor.controller.plan.case import Case, within
from monitor.controller.plan.entry import quarantine
from monitor.controller.plan.view import Pod

_MAX_DOUBLINGS = 5
_SEEN_AFRESH = (Remedy.RESET, Remedy.REBOOT)  # the agent dates their first sighting after a repair


def begin_verifying(case: Case, reason: str, message: str, *, settling: bool = False) -> None:
    own_checks.forget_run(case)
    case.note(boot_id=case.boot_id, sound_since=case.now if case.sound else None, settling=settling)
    case.note(stalled=False, free_gpus=None, drain_began=None, drains=0)
    if settling and (failed := case.incident.failed_check):
        case.note(failed_check=failed.model_copy(update={"repaired": True}))
    case.move(State.VERIFYING, reason, message)


def _hold_time(case: Case) -> float:
    if case.incident.held_since is None:
        return 0
    start = case.now - case.settings.quarantine.relapse_window
    relapses = sum(at > start for at in case.spec.recoveries)
    return case.settings.verify.hold * (1 << min(relapses, _MAX_DOUBLINGS))


def _needs_checks(case: Case) -> bool:
    incident = case.incident
    failed = incident.failed_check
    # A claim that came with one of the agent's faults is explained by that fault.
    open_check = failed is not None and (failed.confirmed or not incident.faults)
    lasting = any(fault.remedy is not Remedy.WAIT for fault in incident.faults)
    return open_check or lasting or incident.new_node or bool(incident.attempts)


def verifying(case: Case) -> None:
    incident, settings = case.incident, case.settings.verify
    if case.faults:
        if incident.settling and not case.passed(case.spec.since + settings.settle):
            case.wait("the fault to clear after the repair")
        elif not _unseen_since_repair(case):
            quarantine(case, "FaultPersists" if incident.held_since else "FaultFound")
        elif case.passed(case.spec.since + settings.timeout):
            message = f"the agent could not look for the fault {within(settings.timeout)} of the repair"
            case.give_up("VerifyOverdue", message)
        else:
            case.wait("the agent to see whether the fault has cleared")
        return
    if incident.sound_since is None:
        case.wait("the agent to see whether the fault has cleared")
    elif not case.passed(incident.sound_since + _hold_time(case)):
        case.wait("the conditions to stay sound")
    elif not _needs_checks(case):
        case.close("Recovered", "the fault has cleared and stayed away")
        return
    elif pod := own_checks.run_checks(case, _checks(case), thorough=incident.held_since is not None):
        _judge(case, pod)
        return
    running = _longest_run(case) if case.wanted else 0
    if case.passed(case.spec.since + _hold_time(case) + settings.timeout + running):
        why = own_checks.no_answer(case)
        case.give_up("VerifyOverdue", f"the node could not be verified {within(settings.timeout)}: {why}")


def _unseen_since_repair(case: Case) -> bool:
    """The agent keeps a fault that it cannot look for, and a driver can take long to load after a reboot."""
    record, made = case.view.record, case.incident.made
    if not (case.incident.settling and made and record):
        return False
    last_seen = {each.key: each.last_seen for each in record.findings if each.remedy in _SEEN_AFRESH}
    lasting = [fault for fault in case.faults if fault.remedy in LADDER]
    return bool(lasting) and all(last_seen.get(fault.key, math.inf) <= made[-1].at for fault in lasting)


def _longest_run(case: Case) -> float:
    built_in = [check for check in _checks(case) if check in names.CHECKS]
    return sum(case.settings.checks.timeout(check, verifying=True) for check in built_in)


def _checks(case: Case) -> tuple[str, ...]:
    checks, failed = own_checks.enabled_checks(case.settings), case.incident.failed_check
    if failed and failed.check not in checks and own_checks.is_known(failed.check, case.settings):
        return (*checks, failed.check)
    return checks


def _judge(case: Case, pod: Pod) -> None:
    if pod.failure:
        claims.confirm(case, pod, pod.failure)
        quarantine(case, "VerifyFailed")
    elif doubt := _doubt(case, pod):
        own_checks.try_again(case, doubt)
    else:
        passed = ", ".join(each.check for each in pod.outcomes if each.verdict is Verdict.HEALTHY)
        case.close("Verified", f"gpugate's own pod passed {passed}", admit=True)


def _doubt(case: Case, pod: Pod) -> str | None:
    incident = case.incident
    nvml = next((each for each in pod.outcomes if each.check == names.NVML), None)
    if nvml is None or nvml.verdict is not Verdict.HEALTHY:
        return "nvml gave no verdict"
    if len(pod.outcomes) < len(_checks(case)) or any(each.exit_code for each in pod.outcomes):
        return "a check did not run to its end"
    faulty = tuple(fault.part.uuid for fault in incident.faults if fault.part.uuid)
    if missed := claims.untested(case, faulty, nvml):
        return f"{missed[0]} was not free to be tested"
    failed = incident.failed_check
    if failed and (failed.confirmed or not incident.faults):
        return claims.doubt_about(case, failed, pod.outcomes)
    return None
