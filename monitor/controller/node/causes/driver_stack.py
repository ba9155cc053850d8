"""The policy for a broken driver stack. No new job can start, but a job that is still running is unharmed."""

import math
from collections.abc import Iterable
from dataclasses import replace

from gpugate.api.causes import FailedCheck, Fault
from gpugate.api.findings import REPAIRS
from gpugate.api.names import Mode
from gpugate.api.transitions import Wait
from gpugate.hardware.codes import DRIVER_STACK
from gpugate.hardware.nccl.judge import CUDA_FAILED
from monitor.controller.node.causes.base import Policy, waiting_since
from monitor.controller.node.facts import Facts

_NO_REPAIR = "running jobs can finish, and gpugate repairs this only with `agent.driverStack.remedy: reboot`"


def spare_running_jobs(policy: Policy, facts: Facts) -> Policy:
    """Returns the policy of a driver stack's failure in place of the usual one. Any other is unchanged.

    Only a repair needs a drain, and that waits for the jobs to end.
    """
    if policy.cause.code not in DRIVER_STACK:
        return policy
    if policy.cause.remedy not in REPAIRS:
        policy = replace(policy, why_no_repair=_NO_REPAIR)
    if policy.drain_at == math.inf or policy.repair is None or facts.mode is not Mode.REPAIR:
        return replace(policy, harms_jobs=False, drain_at=math.inf)
    start, settings = waiting_since(policy.cause, facts), facts.settings
    gpu_pods = (pod for pod in facts.view.pods if pod.uses_gpus and not pod.daemon_or_mirror)
    has_jobs = any(pod.has_running_work for pod in gpu_pods)
    for_jobs = settings.drain.wait_timeout if has_jobs else 0
    return replace(
        policy,
        harms_jobs=False,
        # A bad package reaches many nodes, so the circuit breaker gets its time too.
        drain_at=start + max(for_jobs, settings.quarantine.correlation.delay),
        drain_waits_for=Wait.PODS if has_jobs else Wait.OTHER_NODES,
        jobs_awaited_since=start,
    )


def explains(check: FailedCheck, faults: Iterable[Fault]) -> bool:
    """Says whether CUDA only failed as every new job does on a broken driver stack. That fault decides."""
    return check.code in (CUDA_FAILED, *DRIVER_STACK) and any(fault.code in DRIVER_STACK for fault in faults)
