"""The policy for a broken driver stack: the fabric manager is down, or the driver's versions do not match.

No new job can start, but a job that is already running is unharmed.
"""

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
    """Adjusts the policy of a driver stack failure, and returns any other policy unchanged.

    The node is drained only for a repair, and that drain waits for the jobs to end.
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
        # A bad package reaches many nodes, so the drain also waits for the circuit breaker.
        drain_at=start + max(for_jobs, settings.quarantine.correlation.delay),
        drain_waits_for=Wait.PODS if has_jobs else Wait.OTHER_NODES,
        jobs_awaited_since=start,
    )


def explains(check: FailedCheck, faults: Iterable[Fault]) -> bool:
    """Says whether a broken driver stack explains a failed check. The stack's fault then sets the policy."""
    return check.code in (CUDA_FAILED, *DRIVER_STACK) and any(fault.code in DRIVER_STACK for fault in faults)
