"""`status.runner` of a GpuNode. Only the node's runner writes it, so no tenant can forge its results."""

from enum import StrEnum

from gpugate.api.record import Record
from gpugate.api.result import CheckResult


class ProvenFailure(Record):
    """A check that failed for a user's pod, and that used none of the pod's variables or network.

    The runner withdraws it once the controller has put its id into `spec.seenFailures`.
    """

    id: str
    boot_id: str
    namespace: str
    pod: str
    pod_uid: str
    result: CheckResult


class Skip(StrEnum):
    """Why the boot test left a GPU alone."""

    ALLOCATED = "allocated"
    BUSY = "busy"  # no pod has the GPU, but a process is using it
    SHARED = "shared"  # by MIG, MPS or time-slicing
    NOT_OFFERED = "notOffered"  # the device plugin has withdrawn the GPU, or has never offered it


class SkippedGpu(Record):
    uuid: str
    why: Skip


class Retest(Record):
    """The answer to a run that the controller asked for: on GPUs that a pod still has, or the boot test."""

    step: str  # the `Run.step` of the run that this answers
    results: tuple[CheckResult, ...] = ()
    doubt: str = ""  # why the run was inconclusive; empty if it was not
    # The rest is only for the boot test.
    skipped: tuple[SkippedGpu, ...] = ()
    had_adapters: bool = False  # the run had RDMA adapters to test
    unconfirmed: str = ""  # the code of a failure that counts only if the next run has it too


class RunnerReport(Record):
    """The runner's report: the failures that it has seen, and its answer to the controller's last request."""

    release: str = ""  # the runner's version of gpugate
    kubelet_root: str = ""
    failures: tuple[ProvenFailure, ...] = ()
    node_type: str = ""  # the id of the node's type when the tests in `passed` ran
    passed: tuple[str, ...] = ()  # tests that have passed here, and that are not yet among the baselines
    # The codes of inferred failures, such as a low speed, that the runner has lately counted against the
    # node. gpugate's test pod is to confirm them.
    counted_codes: tuple[str, ...] = ()
    retest: Retest | None = None
