"""The cause for a failed check.

A failure in a user's pod is only a *report*, and calls for nothing by itself. A failure in gpugate's test pod
or runner is *confirmed*.
"""

import math

from gpugate.api import names
from gpugate.api.causes import FailedCheck
from gpugate.api.findings import Remedy
from gpugate.api.result import same_gpu
from gpugate.hardware.nccl.judge import CUDA_FAILED, SLOW
from monitor.controller.cache.snapshot import Pod
from monitor.controller.node.causes import base, driver_stack
from monitor.controller.node.causes.base import CauseKind, Policy, Proof
from monitor.controller.node.causes.fault import active_faults
from monitor.controller.node.facts import Facts

_MAX_CLEARED = 8  # how many cleared failures an incident keeps


class FailedChecks(CauseKind[FailedCheck]):
    """Failed checks are not found by `observe`. `reports.py` and `failures.py` add them when a check ends."""

    stored = FailedCheck

    def policy(self, cause: FailedCheck, facts: Facts, *, present: bool) -> Policy:
        if cause.is_report:
            return Policy(cause=cause)
        echo = driver_stack.explains(cause, active_faults(facts.view, facts.settings, facts.now))
        # A slow or failed transfer may be due to a switch, or to a minimum bandwidth that is set too high.
        listed = base.is_listed(cause, facts.settings.quarantine.correlation.conditions)
        may_be_shared = listed or cause.rdma or cause.code in (SLOW, CUDA_FAILED)
        # The wait for other nodes counts from the confirmation, not from the report. Other nodes need just as
        # long to confirm their failures.
        drain_at = base.usual_drain_time(cause, facts, shared_since=cause.since if may_be_shared else None)
        may_drain = cause.check != names.COMPUTE or facts.settings.checks.compute.drain
        usual = Policy(
            cause=cause,
            active=cause.is_active,
            expects_restart=cause.remedy is not Remedy.WAIT,
            may_be_shared=may_be_shared,
            may_be_symptom=True,
            drain_at=drain_at if may_drain and not echo else math.inf,
            evicts_unstarted=cause.remedy is not Remedy.WAIT,
            harms_jobs=base.harms_jobs(cause) and not echo,
            repair=None if echo or _is_explained_by_a_port(cause, facts) else base.usual_repair(cause, facts),
            proof=Proof.of(cause),
            only_a_test_clears=cause.cleared is None,
            retest=cause.remedy is Remedy.WAIT or may_be_shared,
            needs_operator=cause.cleared is None and cause not in facts.incident.clearable,
        )
        return driver_stack.spare_running_jobs(usual, facts)

    def worth_keeping(self, causes: list[FailedCheck]) -> list[FailedCheck]:
        """Drops the oldest cleared failures. The code that adds open failures limits their number."""
        dropped = [check for check in causes if check.cleared is not None][:-_MAX_CLEARED]
        return [check for check in causes if check not in dropped]

    def inherit(self, cause: FailedCheck) -> FailedCheck:
        """Returns the failure as the GPU's new node takes it over.

        A failure that named no GPU may have stayed behind in the old machine. It is marked `repaired`, so
        that the new node is tested before anything else is done.
        """
        return cause.replace(repaired=not cause.gpus)

    def touches(self, cause: FailedCheck, pod: Pod, facts: Facts) -> bool | None:
        return _failed_alike(pod, cause, facts) or super().touches(cause, pod, facts)


def _is_explained_by_a_port(cause: FailedCheck, facts: Facts) -> bool:
    """Says whether a bad port explains a failure over RDMA. The port has its own remedy."""
    if not cause.rdma:
        return False
    return any(fault.concerns_adapters for fault in active_faults(facts.view, facts.settings, facts.now))


def _failed_alike(pod: Pod, cause: FailedCheck, facts: Facts) -> bool:
    """Says whether the pod's own check failed, and `cause` is gpugate's confirmation of that failure."""
    if pod.uid == cause.pod_uid:
        return True
    failure = pod.failure
    if failure is None or failure.result is None or failure.check != cause.check:
        return False
    if _is_of_earlier_incident(failure.finished, facts):
        return False
    return any(same_gpu(a, b) for a in failure.result.gpus for b in cause.gpus)


def _is_of_earlier_incident(failed_at: float, facts: Facts) -> bool:
    """Says whether a pod's check failed before the node's last incident, or before a pass that ended it."""
    last = facts.spec.last_incident
    return last is not None and failed_at <= max(
        [last.opened, *(check.cleared or 0 for check in last.checks)]
    )
