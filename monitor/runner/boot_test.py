"""Runs the boot test, which checks a node's idle devices after a reboot."""

from gpugate.api.findings import Remedy
from gpugate.api.result import CheckResult
from gpugate.hardware.codes import ENDED_BY_A_PERSON
from gpugate.hardware.failures import FailureKind, kind_of
from monitor.runner.borrowed_run import BorrowedRun
from monitor.runner.pods import BoundPod


def is_confirmed(result: CheckResult, *, alone: bool, seen_before: str) -> bool:
    """Says whether a failure of the boot test counts against the node.

    `alone` says that no other process was on the GPUs. `seen_before` is the code of the previous run's
    unconfirmed failure, or empty.

    A failure that the hardware or the driver reported counts at once. A failure that gpugate only inferred
    must repeat, because just after a boot the fabric may not be ready, and other pods' jobs can slow a link
    for a moment. A miscalculation need not repeat.
    """
    if result.remedy is Remedy.WAIT:  # leave heat to the agent, which knows how long a GPU has been hot
        return False
    if kind_of(result.code) is FailureKind.REPORTED:
        return True
    return alone and (result.code in ENDED_BY_A_PERSON or result.code == seen_before)


class BootTestRun(BorrowedRun):
    """A test of the devices that no pod has. It runs only while the node has no fault."""

    def _objection(self, pods: list[BoundPod]) -> str:
        if self._node_state().is_calm:
            return ""
        return "the node has a fault, or its driver is being reset or upgraded"

    def _counts(self, result: CheckResult, *, alone: bool) -> bool:
        asked = self._node_state().spec.boot_test
        return is_confirmed(result, alone=alone, seen_before=asked.unconfirmed if asked else "")
