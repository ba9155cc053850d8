"""Faults that only a test under load or DCGM shows, and their harmless look-alikes."""

from collections.abc import Mapping

from sandbox.hardware.faults import Fault
from sandbox.hardware.machine import Machine, Value


def _settings(name: str, summary: str, values: Mapping[str, Value]) -> Fault:
    """Returns a fault that sets keys. In a key, `{gpu}` is the chosen GPU and `{far}` the next but one."""

    def spelled(machine: Machine, gpu: int) -> dict[str, Value]:
        far = (gpu + 2) % len(machine.uuids())
        return {key.format(gpu=gpu, far=far): value for key, value in values.items()}

    return Fault(
        name,
        summary,
        inject=lambda machine, gpu: machine.set(spelled(machine, gpu)),
        clear=lambda machine, gpu: machine.set(dict.fromkeys(spelled(machine, gpu))),
    )


def _setting(name: str, summary: str, key: str, value: Value) -> Fault:
    return _settings(name, summary, {key: value})


_STUCK = {"gpu.{gpu}.bad_sm": 4, "gpu.{gpu}.bad_bit": 9, "gpu.{gpu}.stuck_at": 0}
_CACHE = {"gpu.{gpu}.numa_node": 1, "gpu.{gpu}.memory_used_mib": 30000}
_HEALTH = "gpu.{gpu}.dcgm_health"
FAULTS = [
    _setting("nvlink-slow", "NVLink bandwidth collapses between all GPUs", "nccl.nvlink_share", 0.05),
    _setting("gpu-slow", "one GPU's NVLinks are slow to every partner", "gpu.{gpu}.nccl_share", 0.1),
    _setting(
        "link-slow", "the path from one GPU to the next but one is slow", "nccl.link.{gpu}.{far}.share", 0.1
    ),
    _setting("wrong-sums", "one GPU silently flips a bit of each result", "gpu.{gpu}.cuda_corrupts", 1),
    _setting("nccl-hang", "an all-reduce never finishes", "nccl.hang", "kernel"),
    _setting("cuda-dead", "CUDA cannot start, while NVML sees nothing wrong", "cuda.init_error", 802),
    _setting("cuda-unknown-error", "CUDA fails with an error that names no cause", "cuda.init_error", 999),
    _setting("nccl-slow-start", "NCCL takes 30 s to start (not a fault)", "nccl.seconds", 30),
    _settings(
        "page-cache",
        "the kernel's page cache fills a GPU's memory, as on GH200 (not a fault)",
        _CACHE,
    ),
    _setting("leaked-process", "the last job has left a process on a GPU", "gpu.{gpu}.processes", 1),
    _settings(
        "stuck-bit",
        "one adder of a GPU's SM 4 has a stuck bit, which only `compute` sees",
        _STUCK,
    ),
    _setting("bad-word", "a bit of a GPU's memory is stuck, unseen by ECC", "gpu.{gpu}.bad_word", 4242),
    _setting("slow-gpu", "one GPU multiplies 15% slower", "gpu.{gpu}.speed", 0.85),
    _setting("slightly-slow-gpu", "one GPU multiplies 3% slower (not a fault)", "gpu.{gpu}.speed", 0.97),
    _setting("pcie-slow", "one GPU's PCIe link carries half of its rate", "gpu.{gpu}.pcie_share", 0.5),
    _setting("adapter-slow", "one adapter carries 60% of its rate", "nccl.adapter.mlx5_{gpu}.share", 0.6),
    _setting(
        "rail-dead", "one adapter reaches no other node, yet is ACTIVE", "nccl.adapter.mlx5_{gpu}.dead", 1
    ),
    _setting("rail-corrupts", "one adapter flips a bit between nodes", "nccl.adapter.mlx5_{gpu}.corrupts", 1),
    _setting("rdma-slow", "bandwidth through the RDMA adapters collapses", "nccl.rdma_share", 0.05),
    _setting("rdma-no-memlock", "containers cannot lock memory (not a fault)", "nccl.rdma", "no-memlock"),
    _setting("rdma-no-plugin", "NCCL falls back to sockets (not a fault)", "nccl.rdma", "no-plugin"),
    _setting("rdma-isolated-rails", "adapters are out of reach (not a fault)", "nccl.rdma", "isolated-rails"),
    _setting("dcgm-remap-failed", "DCGM's diagnostic fails one GPU at any level", "gpu.{gpu}.dcgm_error", 80),
    _setting("dcgm-bad-memory", "DCGM's memory test fails one GPU, from level 2", "gpu.{gpu}.dcgm_error", 58),
    _setting("persistence-off", "DCGM says Fail for a setting (not a fault)", "gpu.{gpu}.dcgm_error", 29),
    _setting("dcgm-busy", "another diagnostic never ends (inconclusive)", "dcgm.busy", 1),
    _setting("dcgm-down", "the hostengine does not answer (inconclusive)", "dcgm.down", "all"),
    _setting(
        "dcgm-health-failure",
        "DCGM's memory watch fails one GPU",
        _HEALTH,
        "Failure|Memory system|Detected 1 volatile double-bit ECC error(s) in this GPU. Drain it now.",
    ),
    _setting(
        "dcgm-health-warning",
        "DCGM warns of power capping (not a fault)",
        _HEALTH,
        "Warning|Power system|Detected clocks event due to power violation in this GPU.",
    ),
    _setting(
        "imex-off",
        "DCGM fails the node because IMEX is not running (not a fault)",
        "dcgm.health",
        "Failure|NVLINK system|IMEX daemon status is -3 (not READY) Check IMEX installation.",
    ),
    _setting(
        "nvlink-error-once",
        "DCGM fails a GPU for one corrected NVLink error, long ago (not a fault)",
        f"{_HEALTH}.1",
        "Failure|NVLINK system|Detected 1 datalink layer CRC error counter NvLink errors on GPU {}'s NVLink "
        "(should be 0) Run a field diagnostic on the GPU.",
    ),
    _setting(
        "fabric-starting",
        "DCGM fails a GPU whose fabric has not started yet (not a fault)",
        f"{_HEALTH}.2",
        "Failure|NVLINK system|GPU {}: Fabric State is Not Started (1). Ensure that FabricManager runs.",
    ),
    _setting(
        "dcgm-fabric-failed",
        "DCGM's NVLink watch says that a GPU could not join the fabric",
        f"{_HEALTH}.3",
        "Failure|NVLINK system|GPU {}: Fabric State is Failed (4). Ensure that FabricManager runs.",
    ),
    _setting(
        "dcgm-unknown-failure",
        "a newer DCGM fails a GPU for something that gpugate does not know (a warning with an alert)",
        f"{_HEALTH}.4",
        "Failure|Driver|GPU {} has done something new.",
    ),
    _setting("dcgm-xid", "DCGM's diagnostic sees Xid 119", "gpu.{gpu}.dcgm_error", 101),
]
