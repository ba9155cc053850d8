"""The request that tells a check what to test and how.

A check's container gets it as JSON in one environment variable. The runner sends it to its child directly.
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
    # Failures that already count against this node. To repeat one, a baseline from any place will do.
    counted_codes: tuple[str, ...] = ()
    sidecar_pids: tuple[int, ...] = ()  # on the host, of the pod's own processes, if it has a sidecar
    whole: bool = False  # its GPUs are known not to be shared, so a process on one was left behind
    empty: bool = False  # gpugate's test pod has every slice and replica, so it has no neighbour
    adapters_shared: bool = False  # another pod uses one of this pod's RDMA adapters
    has_engine: bool = False  # the node has had a DCGM hostengine, so one that does not answer is down
    engine_ip: str = ""


class CheckRequest(Record):
    checks: CheckSettings = CheckSettings()
    dcgm: DcgmSettings = DcgmSettings()
    xids: dict[int, Action] = Field(default_factory=dict)  # the site's policy, for those that DCGM reports
    gpus: int | None = None  # how many the container asked for; unknown with DRA
    rdma: bool = False  # it was given RDMA resources
    shared: bool = False  # its GPUs are known to be MIG slices or replicas
    observe: bool = False  # never stop the pod
    verifying: bool = False  # this is gpugate's test pod
    in_runner: bool = False  # the node's runner runs the check, not a pod
    survey: bool = False  # it also times each RDMA adapter
    group: str | None = None  # from the runner: the pod's assignment for `nccl-peers`, or empty
    node: NodeFacts = NodeFacts()
    unsure: bool = False  # its claims could not be read, so it may have no GPU at all
    heat_debounce: float = 3  # this and the next are seconds, from the agent's settings
    power_debounce: float = 10
    inherited: tuple[str, ...] = ()  # names of the variables that came from the user's pod

    @property
    def is_own_run(self) -> bool:
        """Says whether gpugate's runner or test pod runs the check, and not a user's pod."""
        return self.in_runner or self.verifying

    @property
    def has_whole_node(self) -> bool:
        """Says whether this is gpugate's test pod on an empty node, where load can reach no neighbour."""
        return self.verifying and self.node.empty
