"""Tests a held Slurm node on its free GPUs, and on the GPUs that a drained `slurmd` pod lends.

A held node is one that gpugate keeps out of service. A `slurmd` pod lends its GPUs while Slurm runs no job in
it and can start none. The runner ends the test as soon as its own watch shows that Slurm could start a job in
that pod.
"""

from gpugate.api.checks import WITHIN_A_NODE
from gpugate.api.result import CheckResult
from gpugate.api.runner_report import Retest
from gpugate.hardware.failures import FailureKind, kind_of
from monitor.runner.borrowed_run import BorrowedRun
from monitor.runner.pods import BoundPod


class LentTestRun(BorrowedRun):
    """A test of a held Slurm node. It takes the place of gpugate's test pod, which could get no GPU."""

    at_planned_level = True

    def perform(self) -> Retest:
        if others := [check for check in self._run.plan.checks if check not in WITHIN_A_NODE]:
            reason = f"only a pod can run {others[0]}; delete the node's slurmd pod to free its GPUs"
            return Retest(step=self._run.step, doubt=reason)
        return super().perform()

    def _lender(self, pods: list[BoundPod]) -> BoundPod | None:
        # `holder` is the uid of the pod whose GPUs the controller wants tested.
        return next((pod for pod in pods if pod.uid == self._run.holder and pod.lends_gpus), None)

    def _objection(self, pods: list[BoundPod]) -> str:
        incident = self._node_state().spec.incident
        if incident is None or incident.held_since is None:
            return "the node is no longer held"
        return "" if self._lender(pods) else "Slurm could start a job on the GPUs"

    def _counts(self, result: CheckResult, *, alone: bool) -> bool:
        return alone or kind_of(result.code) is FailureKind.REPORTED
