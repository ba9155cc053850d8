"""The node's state machine: every change of state that the controller may make, and what a node waits for.

The controller refuses any transition that is not listed here. `make generate` writes the list into the
manual.
"""

from enum import StrEnum
from typing import NamedTuple

from gpugate.api.names import State


class Reason(StrEnum):
    """Why a node changed state. It is also the reason of the Event."""

    AWAITS_RELEASE = "AwaitsRelease"
    BUDGET_SPENT = "BudgetSpent"
    CHECK_CONFIRMED = "CheckConfirmed"
    CHECK_FAILED = "CheckFailed"
    CLEARED = "Cleared"
    DRAIN_OVERDUE = "DrainOverdue"
    DRAIN_STARTED = "DrainStarted"
    DRAIN_STOPPED = "DrainStopped"
    DRAINED = "Drained"
    FAULT_CLEARED = "FaultCleared"
    FAULT_FOUND = "FaultFound"
    FAULT_PERSISTS = "FaultPersists"
    HELD_BY_HAND = "HeldByHand"
    HELD_TOO_LONG = "HeldTooLong"
    KEEPS_OVERHEATING = "KeepsOverheating"
    KEEPS_RELAPSING = "KeepsRelapsing"
    REPAIRS_EXHAUSTED = "LadderUsedUp"
    MAINTENANCE_NEAR = "MaintenanceNear"
    MAINTENANCE_OVER = "MaintenanceOver"
    NEW_NODE = "NewNode"
    NO_REPAIR = "NoRepair"
    NOT_MANAGED = "NotManaged"
    NOT_TESTABLE = "NotTestable"
    OBSERVING = "Observing"
    PODS_KEEP_RETURNING = "PodsKeepReturning"
    POWER_CYCLE_STARTED = "PowerCycleStarted"
    REBOOT_STARTED = "RebootStarted"
    REBOOTED = "Rebooted"
    RECORD_LOST = "RecordLost"
    RECOVERED = "Recovered"
    REFUTED = "Refuted"
    RELEASE_REQUESTED = "ReleaseOrdered"
    RELEASED = "Released"
    REPAIR_CALLED_OFF = "RepairCalledOff"
    REPAIR_CANNOT_START = "RepairCannotStart"
    REPAIR_FAILED = "RepairFailed"
    REPAIR_NOT_ALLOWED = "RepairNotAllowed"
    REPAIR_NOT_TAKEN_UP = "RepairNotTakenUp"
    REPLACE_STARTED = "ReplaceStarted"
    RESET_DONE = "ResetDone"
    RESET_STARTED = "ResetStarted"
    RESUMED = "Resumed"
    RETESTING = "Retesting"
    UNCONFIRMED = "Unconfirmed"
    UNCONFIRMED_AGAIN = "UnconfirmedAgain"
    UPGRADE_OVERDUE = "UpgradeOverdue"
    VERIFIED = "Verified"
    VERIFY_FAILED = "VerifyFailed"
    VERIFY_OVERDUE = "VerifyOverdue"


class NoteReason(StrEnum):
    """The reason of an Event and a history entry that come with no change of state."""

    ACKNOWLEDGED = "Acknowledged"
    ADMITTED_UNCHECKED = "AdmittedUnchecked"
    BREAKER_RESUMED = "BrakeLifted"
    CORRELATED_FAULT = "CorrelatedFault"
    DEEP_RUN_PASSED = "DeepRunPassed"
    DRAIN_WIDENED = "DrainWidened"
    EARLIER_FAULT = "EarlierFault"
    FROZEN = "Frozen"
    HOLD_ADDED = "HoldAdded"
    INTERMITTENT_GPU = "IntermittentGpu"
    LATCHES_CLEARED = "LatchesCleared"
    MAINTENANCE_DRAIN = "MaintenanceDrain"
    MAINTENANCE_ENDED = "MaintenanceEnded"
    MAINTENANCE_PLANNED = "MaintenancePlanned"
    MAINTENANCE_UNREADABLE = "MaintenanceUnreadable"
    OFFENDER_LAPSED = "OffenderLapsed"
    PLUGIN_RESTART = "PluginRestart"
    REPEAT_OFFENDER = "RepeatOffender"
    RMA_CANDIDATE = "RmaCandidate"
    RECORD_REPLACED = "RecordReplaced"
    RELEASE_REFUSED = "ReleaseRefused"
    REQUEST_DROPPED = "RequestDropped"
    SLOW_PART = "SlowPart"
    TEST_ENDED = "TestEnded"
    TEST_REQUESTED = "TestOrdered"
    UNFROZEN = "Unfrozen"
    UNSTABLE_LINK = "UnstableLink"


class Rule(NamedTuple):
    """One allowed transition. `when` explains it in the manual."""

    sources: tuple[State, ...]
    target: State
    reason: Reason
    when: str


_HEALTHY, _SUSPECT, _DEFERRED, _QUARANTINED, _DRAINING, _REPAIRING, _VERIFYING, _NEEDS_HUMAN, _MAINTENANCE = (
    State
)
_UNHELD = (_HEALTHY, _DEFERRED)
_WAITING = (_QUARANTINED, _DRAINING, _NEEDS_HUMAN)
_OPEN = tuple(state for state in State if state is not _HEALTHY)
_HELD = tuple(state for state in State if state not in _UNHELD)
_NO_FAULT = (*_UNHELD, _SUSPECT, _VERIFYING)
_ANY = tuple(State)

TRANSITIONS = (
    Rule((*_UNHELD, _VERIFYING), _SUSPECT, Reason.CHECK_FAILED, "a check failed in a user's pod"),
    Rule((_SUSPECT,), _HEALTHY, Reason.REFUTED, "gpugate's retest passed the check on the same GPUs"),
    Rule((_SUSPECT,), _HEALTHY, Reason.UNCONFIRMED, "the retest gave no verdict within `confirm.timeout`"),
    Rule(
        (_SUSPECT,),
        _NEEDS_HUMAN,
        Reason.UNCONFIRMED_AGAIN,
        "the retest gave no verdict, and the node had an earlier unconfirmed failure or a known fault",
    ),
    Rule(
        (_HEALTHY, _SUSPECT, _MAINTENANCE),
        _QUARANTINED,
        Reason.CHECK_CONFIRMED,
        "the check failed in a test that gpugate ran itself",
    ),
    Rule(
        (*_UNHELD, _SUSPECT, _VERIFYING, _NEEDS_HUMAN, _MAINTENANCE),
        _QUARANTINED,
        Reason.FAULT_FOUND,
        "one of the node's conditions reports a fault",
    ),
    Rule(
        _NO_FAULT, _MAINTENANCE, Reason.HELD_BY_HAND, "a manual hold is in effect, and the node has no fault"
    ),
    Rule(
        _NO_FAULT,
        _MAINTENANCE,
        Reason.MAINTENANCE_NEAR,
        "a maintenance window is near, and the node has no fault",
    ),
    Rule(
        (_MAINTENANCE,),
        _VERIFYING,
        Reason.MAINTENANCE_OVER,
        "the last manual hold or maintenance window has ended",
    ),
    Rule(
        (*_UNHELD, _SUSPECT, _VERIFYING, _NEEDS_HUMAN),
        _DEFERRED,
        Reason.BUDGET_SPENT,
        "a budget for held nodes is full",
    ),
    Rule(
        (*_UNHELD, _VERIFYING),
        _DEFERRED,
        Reason.NOT_TESTABLE,
        "a check failed in a user's pod, but gpugate could not confirm that namespace's earlier failures",
    ),
    Rule(_ANY, _DEFERRED, Reason.OBSERVING, "the mode is `observe`"),
    Rule(_ANY, _DEFERRED, Reason.NOT_MANAGED, "the node is opted out"),
    Rule((_DEFERRED,), _HEALTHY, Reason.NOT_MANAGED, "the node is opted out, and has no active fault"),
    Rule((_DEFERRED,), _HEALTHY, Reason.CLEARED, "the fault cleared before the node was held"),
    Rule((_QUARANTINED,), _DRAINING, Reason.DRAIN_STARTED, "a drain is due, and the budgets have room"),
    Rule(
        (_QUARANTINED,),
        _NEEDS_HUMAN,
        Reason.REPAIR_NOT_ALLOWED,
        "the mode or the node's role allows no repair, or the node does not answer",
    ),
    Rule((_QUARANTINED,), _NEEDS_HUMAN, Reason.NO_REPAIR, "no kind of repair fixes the fault"),
    Rule(
        (_QUARANTINED,),
        _NEEDS_HUMAN,
        Reason.REPAIRS_EXHAUSTED,
        "every further repair step is turned off or has reached its cap",
    ),
    Rule((_QUARANTINED,), _NEEDS_HUMAN, Reason.HELD_TOO_LONG, "the node has waited for `quarantine.timeout`"),
    Rule((_DRAINING,), _QUARANTINED, Reason.DRAINED, "no GPU pod is left, and no repair follows"),
    Rule(
        (_DRAINING,),
        _QUARANTINED,
        Reason.DRAIN_STOPPED,
        "the circuit breaker has tripped, the mode was lowered, or someone else works on the node",
    ),
    Rule(
        (_DRAINING,),
        _NEEDS_HUMAN,
        Reason.DRAIN_OVERDUE,
        "a pod's eviction has been refused for `drain.timeout`",
    ),
    Rule(
        (_DRAINING,),
        _NEEDS_HUMAN,
        Reason.PODS_KEEP_RETURNING,
        "GPU pods keep returning to the node despite the taint",
    ),
    Rule((_DRAINING,), _REPAIRING, Reason.RESET_STARTED, "no GPU pod is left, and a GPU reset begins"),
    Rule((_DRAINING,), _REPAIRING, Reason.REBOOT_STARTED, "the node is drained, and a reboot begins"),
    Rule(
        (_DRAINING,), _REPAIRING, Reason.POWER_CYCLE_STARTED, "the node is drained, and a power cycle begins"
    ),
    Rule((_DRAINING,), _REPAIRING, Reason.REPLACE_STARTED, "the node is drained, and its replacement begins"),
    Rule((_REPAIRING,), _QUARANTINED, Reason.REPAIR_FAILED, "the repair failed or timed out"),
    Rule(
        (_REPAIRING,),
        _QUARANTINED,
        Reason.REPAIR_CALLED_OFF,
        "the repair is no longer needed or was not launched in time, or someone else works on the node",
    ),
    Rule(
        (_REPAIRING,),
        _NEEDS_HUMAN,
        Reason.REPAIR_CANNOT_START,
        "three tries to launch the repair have failed",
    ),
    Rule(
        (_REPAIRING, _VERIFYING),
        _NEEDS_HUMAN,
        Reason.REPAIR_NOT_TAKEN_UP,
        "the repair request was ignored, was refused or cannot be withdrawn, or the site's Job failed",
    ),
    Rule((_REPAIRING,), _VERIFYING, Reason.RESET_DONE, "the GPU reset has finished"),
    Rule(
        (_REPAIRING, *_WAITING),
        _VERIFYING,
        Reason.REBOOTED,
        "the node has rebooted, as its new boot id shows",
    ),
    Rule(_WAITING, _VERIFYING, Reason.FAULT_CLEARED, "the conditions are healthy again"),
    Rule(
        (*_UNHELD, _SUSPECT, _QUARANTINED, _NEEDS_HUMAN),
        _VERIFYING,
        Reason.RETESTING,
        "a new test can now give a verdict",
    ),
    Rule(
        (_HEALTHY,), _VERIFYING, Reason.NEW_NODE, "the node registered with the taint `gpugate.io/unverified`"
    ),
    Rule(
        (_HEALTHY,),
        _VERIFYING,
        Reason.RECORD_LOST,
        "the node is held, but its GpuNode was deleted or damaged",
    ),
    Rule(
        (_HEALTHY,),
        _NEEDS_HUMAN,
        Reason.RECORD_LOST,
        "the GpuNode was lost during a repair, or while the node needed a human",
    ),
    Rule((_VERIFYING,), _HEALTHY, Reason.RECOVERED, "a transient fault has stayed away for `verify.hold`"),
    Rule((_VERIFYING,), _HEALTHY, Reason.VERIFIED, "the node passed gpugate's test"),
    Rule((_VERIFYING,), _QUARANTINED, Reason.VERIFY_FAILED, "a check failed in gpugate's test pod"),
    Rule((_VERIFYING,), _QUARANTINED, Reason.FAULT_PERSISTS, "a fault is still active, or has returned"),
    Rule(
        (_VERIFYING,), _NEEDS_HUMAN, Reason.VERIFY_OVERDUE, "the test gave no verdict within `verify.timeout`"
    ),
    Rule(
        (_SUSPECT, _REPAIRING, _VERIFYING),
        _NEEDS_HUMAN,
        Reason.UPGRADE_OVERDUE,
        "a driver upgrade has not ended within `quarantine.timeout`",
    ),
    Rule((_NEEDS_HUMAN,), _VERIFYING, Reason.RESUMED, "the driver upgrade has ended"),
    Rule((_NEEDS_HUMAN,), _QUARANTINED, Reason.RESUMED, "a drain or a repair has become possible"),
    Rule(_WAITING, _NEEDS_HUMAN, Reason.KEEPS_OVERHEATING, "the node has overheated three times"),
    Rule(
        _WAITING,
        _NEEDS_HUMAN,
        Reason.KEEPS_RELAPSING,
        "a transient fault other than heat has come and gone three times",
    ),
    Rule(
        (_QUARANTINED, _VERIFYING),
        _NEEDS_HUMAN,
        Reason.AWAITS_RELEASE,
        "the `compute` check found a miscalculation, or a manual hold keeps a fault from being repaired",
    ),
    Rule(
        _HELD,
        _VERIFYING,
        Reason.RELEASE_REQUESTED,
        "an operator ran `gpugate release`, or ran `gpugate verify` after a repair by hand",
    ),
    Rule(_OPEN, _HEALTHY, Reason.RELEASED, "an operator ran `gpugate release --force`"),
)
ALLOWED = frozenset((source, rule.target, rule.reason) for rule in TRANSITIONS for source in rule.sources)


class Wait(StrEnum):
    """What a node is waiting for. A budget that is full has its own member."""

    AGENT = "Agent"
    ANSWER = "Answer"
    BOOT_TEST = "BootTest"
    BREAKER = "Brake"
    CHECK_POD = "CheckPod"
    DISRUPTED_BUDGET = "DisruptedBudget"
    DOMAIN_BUDGET = "DomainBudget"
    DRIVER_UPGRADE = "DriverUpgrade"
    FAILED_POD = "FailedPod"
    FAULT = "Fault"
    FREE_GPU = "FreeGpu"
    HELD_BUDGET = "HeldBudget"
    HOLD_TIME = "HoldTime"
    HOURLY_BUDGET = "HourlyBudget"
    HUMAN = "Human"
    MAINTENANCE = "Maintenance"
    OTHERS_WORK = "OthersWork"
    NEXT_RUN = "NextRun"
    OTHER_NODES = "OtherNodes"
    PLATFORM = "Platform"
    PODS = "Pods"
    POOL_HELD_BUDGET = "PoolHeldBudget"
    RELEASE = "Release"
    REPAIR = "Repair"
    REPLACE_BUDGET = "ReplaceBudget"
    RESUME = "Resume"
    RUNNER = "Runner"
    SETTLE = "Settle"
    SHARED_FAULT = "SharedFault"
    SUSPECT_BUDGET = "SuspectBudget"

    def words(self, detail: str) -> str:
        """Returns the words that complete "The node is waiting for ...".

        `detail` fills the `{}` in `_WORDS`. A member that is not listed there stands for a full budget.
        """
        return _WORDS.get(self, "room in {}").format(detail)


_WORDS = {
    Wait.AGENT: "the agent to see whether the fault has cleared",
    Wait.ANSWER: "the node to answer again",
    Wait.BOOT_TEST: "the node's runner to test the free GPUs",
    Wait.BREAKER: "`gpugate resume --fault {}`: other nodes have had the same fault",
    Wait.CHECK_POD: "gpugate's test pod {}",
    Wait.DRIVER_UPGRADE: "the driver upgrade to end",
    Wait.FAILED_POD: "the failed pod to give up its GPUs",
    Wait.FAULT: "the fault to clear",
    Wait.FREE_GPU: "a free GPU to test",
    Wait.HOLD_TIME: "the conditions to stay healthy",
    Wait.HUMAN: "a repair by hand, and then a reboot or `gpugate release {}`",
    Wait.MAINTENANCE: "its maintenance to end",
    Wait.OTHERS_WORK: "someone else's work on it to end ({})",
    Wait.NEXT_RUN: "the next run of the checks, because {}",
    Wait.OTHER_NODES: "other nodes to show the same fault, before a drain",
    Wait.PLATFORM: "{}",
    Wait.PODS: "pods to leave",
    Wait.RELEASE: "{}",
    Wait.REPAIR: "the {}",
    Wait.RESUME: "`{}`",
    Wait.RUNNER: "the node's runner to test the GPUs that the pod {} still has",
    Wait.SETTLE: "the fault to clear after the {}",
    Wait.SHARED_FAULT: "{} to clear: other nodes have had it too",
}
