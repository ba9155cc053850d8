"""gpugate's own tests of a node, as a GpuNode's `spec` records them."""

from enum import StrEnum

from gpugate.api.checks import Level
from gpugate.api.findings import Verdict
from gpugate.api.record import Record, Time


class Purpose(StrEnum):
    """Why gpugate tests the node."""

    CONFIRM = "confirm"
    VERIFY = "verify"
    NEW_NODE = "newNode"
    INTERMITTENT = "intermittent"
    ON_DEMAND = "onDemand"
    IDLE = "idle"
    BASELINE = "baseline"
    BOOT = "boot"


class RunPlan(Record):
    """What gpugate's test pod, or the node's runner, is to do."""

    purpose: Purpose
    level: Level
    checks: tuple[str, ...]
    settings_of: str = ""  # the namespace whose own settings it uses; empty for the chart's
    rdma: bool = False  # it asks for the node's RDMA resources
    survey: bool = False  # its speeds are kept, and compared with its peers'
    gang: str | None = None  # for `nccl-peers`: the runs that test each other. Without, it is given partners
    gang_size: int | None = None
    request: str = ""  # the uid of the GpuRequest that asked for it
    by_dra: bool = False  # for a run by the runner: the node offers its GPUs through DRA

    @property
    def gives_way(self) -> bool:
        """Whether any job may preempt the test pod."""
        return self.purpose in (Purpose.IDLE, Purpose.BASELINE)


class Run(Record):
    """The latest run of gpugate's own checks. It is recorded before its pod is created."""

    plan: RunPlan
    number: int
    step: str  # the pod's name
    gpus: int  # how many it asked for
    holder: str = ""  # the uid of a pod that keeps the GPUs. The node's runner tests them, and no pod is made
    started: Time
    ended: Time | None = None
    doubt: str = ""  # why the run was inconclusive, in words
    launched: bool = False  # for a run that jobs may preempt: its pod has been seen
    noted: bool = False  # its results are in `lastTest`

    @property
    def by_runner(self) -> bool:
        """Says whether the node's runner does it, so that no pod is made."""
        return bool(self.holder) or self.plan.purpose is Purpose.BOOT


class BootTest(Record):
    """How far the quick test that follows each boot and driver change has come. It can take several runs."""

    boot_id: str
    driver: str
    node_type: str  # its id
    passed: tuple[str, ...] = ()  # the starts of the GPUs' UUIDs
    shared: tuple[str, ...] = ()  # the same for shared GPUs, which it never tests
    ended: bool = False  # only a new baseline can bring another run
    called_off: bool = False  # no further run follows, even for a new baseline
    note: str = ""  # why some GPUs have not passed, in words
    runs: int = 0
    next_run: Time = 0
    waits_for: tuple[str, ...] = ()  # the uids of pods. The untested GPUs stay taken until one of them goes
    no_baseline: str = ""  # the test that failed in the latest run, and that had no baseline
    unconfirmed: str = ""  # the code of the latest run's failure, which counts if the next run has it too
    unanswered: bool = False  # the runner has not answered the latest run
    crashes: int = 0  # how many boots in a row have ended with an unanswered run


class CheckSummary(Record):
    check: str
    verdict: Verdict | None = None  # None if it does not apply
    message: str = ""


class LastTest(Record):
    """The result of a finished test. A GpuNode keeps the latest that did more than repeat a pod's check."""

    at: Time
    level: Level
    purpose: Purpose
    verdict: Verdict  # of the GPUs that it had
    missing: str = ""  # what it lacked to meet the rule for release, in words
    checks: tuple[CheckSummary, ...] = ()
    untested: tuple[int, ...] = ()  # the indices of the GPUs that it did not have

    @property
    def node_verdict(self) -> Verdict:
        """The verdict on the whole node. A pass of only some of its GPUs is inconclusive."""
        return Verdict.INCONCLUSIVE if self.untested and self.verdict is Verdict.HEALTHY else self.verdict
