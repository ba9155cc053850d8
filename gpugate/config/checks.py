"""The values under `checks`: which built-in checks run, where they run, and how long each may take."""

from typing import Annotated, Literal

from pydantic import Field

from gpugate.api.checks import BUILT_IN, Level
from gpugate.config.base import Duration, Section, setting

Bandwidth = Annotated[float, Field(gt=0, allow_inf_nan=False)]
RunIn = Literal["auto", "node", "pod"]
Timeout = Annotated[Duration, Field(gt=0)]

# The timeout of each level. That of level 1 lets eight pods take turns.
# The others are NVIDIA's upper bounds for 8 GPUs, with a margin.
DCGM_LEVEL_SECONDS = {1: 50, 2: 15 * 60, 3: 45 * 60, 4: 180 * 60}
_DCGM_STRESS_LEVEL = 3
# The time to create a CUDA context on each of eight GPUs, and for the driver to compile the kernels.
_COMPUTE_SET_UP_SECONDS = 53.0
_ADAPTER_SURVEY_SECONDS = 180.0


class NvmlCheck(Section):
    """The values under `checks.nvml`."""

    enabled: bool = setting(
        True, "Run this check in every checked pod, unless the pod chooses its own checks."
    )
    timeout: Timeout = setting(
        15, "How long the check may take. This includes the time that it waits for a slowdown to pass."
    )


class DcgmDiagCheck(Section):
    """The values under `checks.dcgmDiag`."""

    enabled: bool = setting(
        True, "Run this check in every checked pod, unless the pod chooses its own checks."
    )
    level: int = setting(1, "The level of DCGM's diagnostic in users' pods, from 1 to 4.", ge=1, le=4)
    verify_level: int = setting(
        2, "The level of DCGM's diagnostic when gpugate verifies a node, from 1 to 4.", ge=1, le=4
    )
    timeout: Literal["auto"] | Timeout = setting(
        "auto",
        "How long the check may take, including the wait for its turn. `auto` is 50s, 15m, 45m or 3h for "
        "levels 1 to 4.",
    )

    def level_for(self, *, verifying: bool) -> int:
        return self.verify_level if verifying else self.level


class RdmaPass(Section):
    """The values under `checks.ncclLoopback.rdma`."""

    enabled: bool = setting(True, "Run the second pass if the pod has RDMA resources.")
    min_busbw: Literal["auto"] | Bandwidth = setting(
        "auto",
        "The minimum bus bandwidth of the second pass, in GB/s. `auto` derives it from the rate of the "
        "ports.",
    )


class NcclLoopbackCheck(Section):
    """The values under `checks.ncclLoopback`."""

    enabled: bool = setting(
        True, "Run this check in every checked pod, unless the pod chooses its own checks."
    )
    size_mib: int = setting(256, "The size of the all-reduce, in MiB.", ge=1, le=16384)
    min_busbw: Literal["auto"] | Bandwidth = setting(
        "auto",
        "The minimum bus bandwidth, in GB/s. `auto` derives it from the model and number of the GPUs, their "
        "links and the size of the all-reduce.",
    )
    min_busbw_by_model: dict[str, Bandwidth] = setting(
        {},
        "Minimum bus bandwidths for some GPU models, which override `minBusbw`. Each key is a glob of the "
        "GPU's name, as in `'*L40S*': 4`.",
    )
    skip_bandwidth: bool = setting(False, "Check only that the sums are right, and ignore the speed.")
    rdma: RdmaPass = setting(
        RdmaPass, "The second pass, which repeats the all-reduce through the pod's RDMA adapters."
    )
    timeout: Timeout = setting(55, "How long the check may take, including its repeats.")


class ComputeCheck(Section):
    """The values under `checks.compute`."""

    enabled: bool = setting(
        False,
        "Run this check in every checked pod, unless the pod chooses its own checks.",
    )
    level: Level = setting(
        Level.QUICK, "The level of the check in users' pods. `quick` takes about 3s, and `deep` about 1m."
    )
    burn_in: Timeout = setting(3600.0, "How long the check runs at the level `burn-in`.")
    drain: bool = setting(
        False, "Let a failure of this check start a drain. Such a failure never starts a repair."
    )

    @property
    def seconds(self) -> float:
        """How long the check computes at its level."""
        return {Level.QUICK: 2, Level.DEEP: 60, Level.BURN_IN: self.burn_in}[self.level]

    @property
    def timeout(self) -> float:
        return self.seconds + _COMPUTE_SET_UP_SECONDS


class NcclPeersCheck(Section):
    """The values under `checks.ncclPeers`."""

    enabled: bool = setting(
        False,
        "Run this check in every checked pod that has RDMA adapters, unless the pod chooses its own checks.",
    )
    wait: Timeout = setting(
        20,
        "How long a pod waits for the other pods of its gang that are still starting. If a pod would "
        "otherwise have no partner, the wait is up to four times as long, but at most half of `timeout`.",
    )
    timeout: Timeout = setting(180, "How long the check may take, including its wait and its repeats.")
    switch_labels: tuple[str, ...] = setting(
        (
            "fabric.topograph.run/tier-0",
            "network.topology.nvidia.com/leaf",
            "topology.k8s.aws/network-node-layer-3",
            "cloud.google.com/gce-topology-subblock",
            "oci.oraclecloud.com/rdma.local_block_id",
        ),
        "The node labels that name a node's nearest switch. gpugate uses the first one that the node has.",
    )

    @property
    def longest_wait(self) -> float:
        """How long a pod waits if it, or a late member of its gang, would otherwise have no partner."""
        return max(self.wait, min(4 * self.wait, self.timeout / 2))


class CheckSettings(Section):
    """The values under `checks`."""

    run_in: RunIn = setting(
        "auto",
        "Where the built-in checks run. With `node`, the node's runner runs them for the pod. With `pod`, "
        "they run in the pod's own init containers. `auto` means `node`, unless the pod is just as safe a "
        "place, or the runner cannot reach the pod's GPUs, as under Kata, gVisor and HAMi. With `pod`, a "
        "kubelet restart can kill a pod whose checks had devices from a device plugin.",
    )
    reuse_pass_for: Duration = setting(
        600.0,
        "After a check that loads the GPUs has passed on the node, later pods reuse the result for this "
        "long. 0 turns reuse off.",
    )
    on_inconclusive: Literal["allow", "block"] = setting(
        "allow",
        "Whether a pod starts (`allow`) or not (`block`) when a check cannot tell if its GPUs are healthy.",
    )
    nvml: NvmlCheck = setting(
        NvmlCheck, "The `nvml` check reads the health of the pod's GPUs from the driver."
    )
    dcgm_diag: DcgmDiagCheck = setting(
        DcgmDiagCheck, "The `dcgm-diag` check runs NVIDIA's DCGM diagnostic on the pod's GPUs."
    )
    nccl_loopback: NcclLoopbackCheck = setting(
        NcclLoopbackCheck,
        "The `nccl-loopback` check runs an all-reduce among the pod's GPUs, and checks its sums and its "
        "speed.",
    )
    compute: ComputeCheck = setting(
        ComputeCheck, "The `compute` check looks for GPUs that calculate wrong answers."
    )
    nccl_peers: NcclPeersCheck = setting(
        NcclPeersCheck,
        "The `nccl-peers` check runs an all-reduce between the pods of a gang, which is a job that spans "
        "several nodes.",
    )

    def for_node_test(self, level: Level, *, survey: bool = False) -> "CheckSettings":
        """Returns the settings for gpugate's own test of a node at this level.

        In such a test, one inconclusive check must not keep the others from running.
        `survey` adds the time that `nccl-loopback` needs to measure each adapter.
        """
        diag, loopback = self.dcgm_diag, self.nccl_loopback
        # These are for quick, deep and burn-in. A deeper test never gets a lower DCGM level.
        dcgm_levels = (diag.level, diag.verify_level, _DCGM_STRESS_LEVEL)[: level.rank + 1]
        loopback_timeout = loopback.timeout + (_ADAPTER_SURVEY_SECONDS if survey else 0.0)
        compute_level = level if level.rank > self.compute.level.rank else self.compute.level
        changes = {
            "on_inconclusive": "allow",
            "dcgm_diag": diag.model_copy(update={"verify_level": max(dcgm_levels)}),
            "nccl_loopback": loopback.model_copy(update={"timeout": loopback_timeout}),
            "compute": self.compute.model_copy(update={"level": compute_level}),
        }
        return self.model_copy(update=changes)

    def without_scheduling(self) -> "CheckSettings":
        """Returns the settings with defaults for where and when a check runs, as neither changes the test."""
        return self.model_copy(update={"run_in": "auto", "reuse_pass_for": CheckSettings().reuse_pass_for})

    def is_enabled(self, check: str) -> bool:
        """Says whether a built-in check is on. One that has no settings here uses its own default."""
        built_in = BUILT_IN[check]
        return bool(getattr(self, built_in.key, built_in).enabled)

    def timeout(self, check: str, *, verifying: bool = False) -> float:
        """Returns the seconds within which a built-in check must give its result."""
        built_in = BUILT_IN[check]
        configured = getattr(self, built_in.key, built_in).timeout
        if configured == "auto":
            return DCGM_LEVEL_SECONDS[self.dcgm_diag.level_for(verifying=verifying)]
        return float(configured)
