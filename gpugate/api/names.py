"""The public names of labels, annotations, taints, conditions, states and files.

Users' programs depend on each of these names, so none may change.
"""

from enum import StrEnum

GROUP = "gpugate.io"
API_VERSION = f"{GROUP}/v1alpha1"

# While this file exists on a node, the agent closes NVML, so that an operator can reset a GPU.
RELEASE_DRIVER_FILE = "/run/gpugate/release-driver"

PREFLIGHT_LABEL = f"{GROUP}/preflight"
PREFLIGHT_ENABLED = "enabled"
CHECKS_ANNOTATION = f"{GROUP}/checks"
RUN_IN_ANNOTATION = f"{GROUP}/run-in"
# On every pod that was given checks.
INJECTED_LABEL = f"{GROUP}/injected"
# These declare a gang (the pods of one multi-node job) that gpugate cannot recognise by itself.
GANG_ANNOTATION = f"{GROUP}/gang"
GANG_SIZE_ANNOTATION = f"{GROUP}/gang-size"
# The label is on each pod that has the check `nccl-peers`. The controller writes the group of pods that the
# pod is to test with into the annotation of the same name.
PEERS_LABEL = PEERS_ANNOTATION = f"{GROUP}/peers"

# What the controller tells a pod. A program can watch the annotation through a downward-API file.
HARDWARE_FAULT = f"{GROUP}/HardwareFault"
PEER_DISRUPTION = f"{GROUP}/PeerDisruption"
NOTICE_ANNOTATION = f"{GROUP}/notice"
# A replica's owner sets the label to "true". gpugate sets it to "false", and says why in the annotation.
SERVING_LABEL = f"{GROUP}/serving"
SERVING_ANNOTATION = f"{GROUP}/serving-status"
REPLICA_LEFT_ANNOTATION = f"{GROUP}/replica-left"

NVML = "nvml"
DCGM_DIAG = "dcgm-diag"
NCCL_LOOPBACK = "nccl-loopback"
COMPUTE = "compute"
NCCL_PEERS = "nccl-peers"
CONTAINER_PREFIX = "gpugate-"

# A second try may well miss these failures. So a check's container saves such a failure, and reports it again
# at every restart.
REPLAYED_CODES = ("WrongSums", "UncorrectedEcc", "WrongAnswer", "WrongMemory", "PeerDead")

NOT_IDLE = "GpuNotIdle"  # a process was left behind on a GPU
SHARED_GPU = "SharedGpu"  # a check put no load on a GPU, because another pod may be using it
# The reason of a condition that is `Unknown` only because the node has no such hardware.
NOTHING_TO_WATCH = "NothingToWatch"
DCGM_WARMING_UP = "DcgmWarmingUp"

EXIT_GO_AHEAD = 0
EXIT_USAGE = 2
EXIT_UNHEALTHY = 86
EXIT_INCONCLUSIVE = 87

UNHEALTHY_TAINT = f"{GROUP}/unhealthy"
UNVERIFIED_TAINT = f"{GROUP}/unverified"
# A managed Cluster Autoscaler takes no flags, and knows a start-up taint only by this prefix.
UNVERIFIED_TAINTS = (UNVERIFIED_TAINT, "startup-taint.cluster-autoscaler.kubernetes.io/gpugate-unverified")
PROBATION_TAINT = f"{GROUP}/probation"
PROBATION_LABEL = PROBATION_TAINT
# The values of the probation label and taint.
REPAIRED, REPEAT_OFFENDER, UNSTABLE_LINK = "repaired", "repeat-offender", "unstable-link"
HELD_LABEL = f"{GROUP}/held"
HELD_SINCE_LABEL = f"{GROUP}/held-since"
MANAGED_LABEL = f"{GROUP}/managed"
# On a held node. It lists what gpugate itself set, and so may remove: the cordon, and annotations that other
# tools read.
OWNED_ANNOTATION = f"{GROUP}/owned"
CORDON = "cordon"  # the entry in that list for the cordon

# On a node that an uninstall left cordoned. The value says why.
LEFT_CORDONED_ANNOTATION = f"{GROUP}/left-cordoned"
# On a pod or its namespace: `evict` or `wait`, and how long to wait.
DRAIN_ANNOTATION = f"{GROUP}/drain"
DRAIN_DEADLINE_ANNOTATION = f"{GROUP}/drain-deadline"

# Pauses one node, and is set on its GpuNode. A pause of the whole fleet is stored in STATE_CONFIGMAP, which
# the chart does not manage.
PAUSE_ANNOTATION = f"{GROUP}/pause"
# On a GpuMaintenance or GpuRequest that gpugate or its CLI created, rather than a person from a file. gpugate
# deletes such a GpuMaintenance once it is done.
MANAGED_BY_LABEL, MANAGED_BY = "app.kubernetes.io/managed-by", "gpugate"
LEASE = "gpugate-controller"
STATE_CONFIGMAP = "gpugate-state"
BASELINES_CONFIGMAP = "gpugate-baselines"

# On the pods, Jobs and remediation resources that the controller creates.
STEP_LABEL = f"{GROUP}/step"
NODE_ANNOTATION = f"{GROUP}/node"

DRIVER_UPGRADE_LABEL = "nvidia.com/gpu-driver-upgrade-state"
SKIP_UPGRADE_LABEL = "nvidia.com/gpu-driver-upgrade.skip"
# While a node has this annotation, the GPU Operator's next driver upgrade would leave it cordoned.
WAS_CORDONED_ANNOTATION = "nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable"
# These tell the Cluster Autoscaler and Karpenter to leave a node alone. A drained node looks idle to both.
AUTOSCALER_ANNOTATIONS = (
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
)
MPS_LABEL = "nvidia.com/mps.capable"
CORDON_TAINT = "node.kubernetes.io/unschedulable"


class Condition(StrEnum):
    """The NodeCondition types. `True` is a fault, `False` is healthy, and `Unknown` could not be read."""

    DEVICE = "GpuDeviceFault"
    MEMORY = "GpuMemoryFault"
    THERMAL = "GpuThermalFault"
    POWER = "GpuPowerFault"
    LINK = "GpuLinkFault"
    XID = "GpuXidFault"
    DCGM = "GpuDcgmFault"
    RDMA_PORT = "RdmaPortFault"
    PREFLIGHT = "GpuPreflightFault"


# The agent writes these. The controller writes `GpuPreflightFault`.
AGENT_CONDITIONS = tuple(condition for condition in Condition if condition is not Condition.PREFLIGHT)


class Mode(StrEnum):
    """How far gpugate may go. Each mode includes what the one before it does."""

    OBSERVE = "observe"
    BLOCK = "block"
    DRAIN = "drain"
    REPAIR = "repair"

    def allows(self, other: "Mode") -> bool:
        """Says whether this mode includes the other."""
        order = list(Mode)
        return order.index(self) >= order.index(other)


class State(StrEnum):
    """Where a node is in its life; see docs/reference/lifecycle.md."""

    HEALTHY = "Healthy"
    SUSPECT = "Suspect"
    DEFERRED = "Deferred"
    QUARANTINED = "Quarantined"
    DRAINING = "Draining"
    REPAIRING = "Repairing"
    VERIFYING = "Verifying"
    NEEDS_HUMAN = "NeedsHuman"
    MAINTENANCE = "Maintenance"
