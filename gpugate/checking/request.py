"""The request that tells a check what to test and how.

A check's container gets it as JSON in one environment variable. The runner sends it directly to the child
process that runs the check.
"""

from pydantic import Field

from gpugate.api.record import Record
from gpugate.config.agent import Action
from gpugate.config.checks import CheckSettings
from gpugate.config.dcgm import DcgmSettings


class NodeFacts(Record):
    """Facts about the node, which are unknown when a pod is admitted.

    The runner or the controller adds them.
    """

    baselines: tuple[str, ...] = ()  # the tests that have passed on this type of node
    # The codes of failures that already count against this node. If one of them occurs again, a baseline of
    # the same test from a pod or from the runner, with any number of GPUs, is enough to count it.
    counted_codes: tuple[str, ...] = ()
    sidecar_pids: tuple[int, ...] = ()  # the host pids of the pod's own processes, if the pod has a sidecar
    whole: bool = False  # the pod's GPUs are known not to be shared, so any process on one was left behind
    empty: bool = False  # gpugate's test pod has every MIG slice and replica, so no other pod uses the GPUs
    adapters_shared: bool = False  # another pod uses one of this pod's RDMA adapters
    # The node has had a DCGM hostengine, so no answer means that the hostengine is down.
    has_engine: bool = False
    engine_ip: str = ""


class CheckRequest(Record):
    checks: CheckSettings = CheckSettings()
    dcgm: DcgmSettings = DcgmSettings()
    # The site's action by Xid number, for the Xids that DCGM reports.
    xids: dict[int, Action] = Field(default_factory=dict)
    gpus: int | None = None  # how many GPUs the container asked for; None with DRA, where that is unknown
    rdma: bool = False  # the container was given RDMA resources
    shared: bool = False  # the GPUs are known to be MIG slices or replicas
    observe: bool = False  # never stop the pod
    verifying: bool = False  # the check runs in gpugate's test pod
    in_runner: bool = False  # the node's runner runs the check, not a pod
    survey: bool = False  # the check also measures the speed of each RDMA adapter
    group: str | None = None  # set by the runner: the pod's assignment for `nccl-peers`, or empty
    node: NodeFacts = NodeFacts()
    unsure: bool = False  # the pod's DRA claims could not be read, so the pod may have no GPU at all
    heat_debounce: float = 3  # this and the next are seconds, from the agent's settings
    power_debounce: float = 10
    inherited: tuple[str, ...] = ()  # names of the variables that came from the user's pod

    @property
    def is_own_run(self) -> bool:
        """Says whether gpugate's runner or test pod runs the check, and not a user's pod."""
        return self.in_runner or self.verifying

    @property
    def has_whole_node(self) -> bool:
        """Says whether this is gpugate's test pod on an empty node, where load disturbs no other pod."""
        return self.verifying and self.node.empty
