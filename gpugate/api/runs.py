"""gpugate's own tests of a node, as a GpuNode's `spec` records them."""

from collections.abc import Iterable
from enum import StrEnum

from gpugate.api.checks import Level
from gpugate.api.findings import Verdict
from gpugate.api.record import Record, Time


class Purpose(StrEnum):
    """Why gpugate tests the node."""

    CONFIRM = "confirm"  # to confirm a failure that a user's pod reported
    VERIFY = "verify"  # before the node returns to service
    NEW_NODE = "newNode"
    INTERMITTENT = "intermittent"  # to test a GPU that is under suspicion
    ON_DEMAND = "onDemand"  # an operator asked for the test
    IDLE = "idle"  # a routine test of idle hardware
    BASELINE = "baseline"  # to give a test a baseline, or to judge a result that lacked one
    BOOT = "boot"  # the boot test


class RunPlan(Record):
    """What gpugate's test pod, or the node's runner, is to do."""

    purpose: Purpose
    level: Level
    checks: tuple[str, ...]
    settings_of: str = ""  # the namespace whose overrides the run uses; empty for the chart's settings
    rdma: bool = False  # the test pod asks for the node's RDMA resources
    survey: bool = False  # the measured speeds are kept, and compared with those of other parts
    # For `nccl-peers`: the name that the runs which test each other share. If it is None, the controller
    # chooses partners.
    gang: str | None = None
    gang_size: int | None = None
    request: str = ""  # the uid of the GpuRequest that asked for the run; empty if none did
    by_dra: bool = False  # for a run by the runner: the node offers its GPUs through DRA

    @property
    def gives_way(self) -> bool:
        """Whether any job may preempt the test pod."""
        return self.purpose in (Purpose.IDLE, Purpose.BASELINE)


class Run(Record):
    """The latest run of gpugate's own checks. It is recorded before its pod is created."""

    plan: RunPlan
    number: int  # counts the node's runs, from 1
    step: str  # the run's name, which is also that of its pod
    gpus: int  # how many GPUs the run asked for
    # The uid of a pod that still has the GPUs. If it is set, the node's runner tests those GPUs, and no test
    # pod is created.
    holder: str = ""
    started: Time
    ended: Time | None = None  # None while the run is under way
    doubt: str = ""  # why the run was inconclusive, in words
    launched: bool = False  # for a run that jobs may preempt: its pod has been seen
    noted: bool = False  # the run's results have been copied to `lastTest`

    @property
    def by_runner(self) -> bool:
        """Says whether the node's runner does the run, so that no test pod is created."""
        return bool(self.holder) or self.plan.purpose is Purpose.BOOT


class BootTest(Record):
    """How far the quick test that follows each boot and driver change has come. It can take several runs."""

    boot_id: str
    driver: str
    node_type: str  # the `NodeType.id` of the node's type
    passed: tuple[str, ...] = ()  # the abbreviated UUIDs of the GPUs that have passed
    shared: tuple[str, ...] = ()  # the abbreviated UUIDs of shared GPUs, which the boot test never tests
    ended: bool = False  # the boot test is over, and only a new baseline can bring another run
    called_off: bool = False  # no further run follows, even for a new baseline
    note: str = ""  # why some GPUs have not passed, in words
    runs: int = 0
    next_run: Time = 0
    # The uids of the pods that have the untested GPUs; the boot test waits for one to end.
    waits_for: tuple[str, ...] = ()
    no_baseline: str = ""  # the test that failed in the latest run, and that had no baseline
    unconfirmed: str = ""  # the code of the latest run's failure, which counts if the next run has it too
    unanswered: bool = False  # the runner has not answered the latest run
    crashes: int = 0  # how many boots in a row have ended with an unanswered run


class CheckSummary(Record):
    check: str
    verdict: Verdict | None = None  # None if the check does not apply
    message: str = ""


def left_out(indices: Iterable[int]) -> str:
    """Says which of a node's GPUs a test did not have."""
    return f"it left out GPU {', '.join(map(str, indices))}"


class LastTest(Record):
    """The result of a finished test. A GpuNode keeps the latest that did more than repeat a pod's check."""

    at: Time
    level: Level
    purpose: Purpose
    verdict: Verdict  # covers only the GPUs that were tested
    missing: str = ""  # in words, what else the rule for release asks for (see docs/reference/lifecycle.md)
    checks: tuple[CheckSummary, ...] = ()
    untested: tuple[int, ...] = ()  # the indices of the GPUs that the test did not have

    @property
    def node_verdict(self) -> Verdict:
        """The verdict on the whole node. A pass of only some of its GPUs is inconclusive."""
        return Verdict.INCONCLUSIVE if self.untested and self.verdict is Verdict.HEALTHY else self.verdict
