"""The values under `agent`: where the agent runs, and when each of its watches reports a fault."""

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator

from gpugate.api.findings import Remedy
from gpugate.api.names import Condition
from gpugate.api.record import Json
from gpugate.config.base import Duration, Section, Workload, setting


class NvmlSettings(Section):
    """The values under `agent.nvml`."""

    driver_roots: list[str] = setting(
        ["/run/nvidia/driver", "/home/kubernetes/bin/nvidia", "/"],
        "The folders of the node in which the driver may be installed. They are tried in order.",
    )
    interval: Duration = setting(
        1.0, "How often the agent reads each GPU's presence, temperature and clocks.", gt=0
    )
    detail_interval: Duration = setting(
        10.0, "How often the agent reads the state of each GPU's memory, links and fabric.", gt=0
    )
    deadline: Duration = setting(60.0, "NVML counts as hung if one reading takes longer than this.", gt=0)
    retry: Duration = setting(
        5.0, "The time between two attempts to load a driver that does not work yet.", gt=0
    )


class DeviceSettings(Section):
    """The values under `agent.device`."""

    debounce: Duration = setting(
        2.0,
        "How long a GPU must be lost, or the driver must ask for a recovery, before this counts as a fault.",
    )
    missing_debounce: Duration = setting(
        20.0, "How long NVML must show fewer GPUs than expected before this counts as a fault."
    )
    expected_gpus: int = setting(
        0,
        "The number of GPUs that every node must have at least. Even with 0, the agent expects the GPUs "
        "that are on the PCI bus and those that it has seen before.",
        ge=0,
    )


class MemorySettings(Section):
    """The values under `agent.memory`."""

    debounce: Duration = setting(
        0.0, "How long the driver must report a memory problem before it counts as a fault."
    )
    retired_page_limit: int = setting(
        63, "A GPU counts as worn out once it has retired this many memory pages.", gt=0
    )


class ThermalSettings(Section):
    """The values under `agent.thermal`."""

    debounce: Duration = setting(3.0, "How long a GPU must be too hot before this counts as a fault.")
    recovery: Duration = setting(10.0, "How long the GPU must be cool again before the fault clears.")
    fault_margin: int = setting(
        0,
        "A GPU is too hot once it is within this many degrees of the temperature at which it slows down.",
        ge=0,
    )
    warning_margin: int = setting(
        5,
        "The agent writes a warning Event once a GPU is within this many degrees of the temperature at "
        "which it slows down.",
        ge=0,
    )


class PowerSettings(Section):
    """The values under `agent.power`."""

    debounce: Duration = setting(
        10.0, "How long a power brake or a hardware slowdown must last before it counts as a fault."
    )
    recovery: Duration = setting(
        30.0, "How long the GPU must run without a slowdown before the fault clears."
    )


class LinkSettings(Section):
    """The values under `agent.link`."""

    debounce: Duration = setting(
        30.0,
        "How long a link must be down or narrow, or the fabric must have failed, before this counts as a "
        "fault.",
    )
    recovery: Duration = setting(
        30.0, "How long the links and the fabric must be healthy before the fault clears."
    )
    fabric_timeout: Duration = setting(
        600.0, "How long a GPU with active links may take to join the NVLink fabric."
    )
    min_pcie_width: int = setting(
        0,
        "The number of PCIe lanes that every GPU must have at least. Even with 0, a GPU must keep the width "
        "that it had before.",
        ge=0,
    )
    error_window: Duration = setting(60.0, "The time over which a link's errors are counted.", gt=0)
    error_debounce: Duration = setting(
        90.0,
        "How long an error count must stay above its limit before this counts as a fault. If this is longer "
        "than `errorWindow`, a single burst of errors is not a fault.",
    )
    max_crc_errors: int = setting(
        6000, "How many CRC or receive errors one NVLink may have within `errorWindow`.", ge=0
    )
    max_replays: int = setting(6000, "How many replays one NVLink may have within `errorWindow`.", ge=0)
    max_recoveries: int = setting(0, "How many recoveries one NVLink may have within `errorWindow`.", ge=0)
    pcie_replay_factor: float = setting(
        1.0,
        "The agent multiplies DCGM's limit on PCIe replays by this factor. That limit is 31 replays a "
        "minute for 16 lanes of Gen5.",
        gt=0,
    )


class DriverStackSettings(Section):
    """The values under `agent.driverStack`."""

    fabric_manager_debounce: Duration = setting(
        45.0, "How long the Fabric Manager must be down before this counts as a fault."
    )
    mismatch_debounce: Duration = setting(
        1800.0,
        "How long the versions of the kernel module and the driver's library must differ before this counts "
        "as a fault. Keep it longer than a driver upgrade takes.",
    )
    remedy: Literal["none", "reboot"] = setting(
        "none",
        "The remedy for both faults: `none` or `reboot`. With `reboot`, the mode `repair` reboots the node "
        "once its jobs have ended.",
    )


# `ignore` only produces an Event. Any other choice makes the line a fault with that remedy.
Action = Literal["ignore", "none", "wait", "reset", "reboot", "replace"]
KnownLine = Literal[
    "GpuInitFailed",
    "ResetRequired",
    "PcieFatalError",
    "PcieError",
    "NvLinkDiscoveryFailed",
    "AdapterFirmwareDead",
    "AdapterHardwareError",
    "AdapterQueueDead",
    "AdapterPcieFatalError",
    "CableError",
    "AdapterHot",
    "GpuDriverCrash",
    "GpuDriverLockup",
    "AdapterDriverCrash",
    "AdapterDriverLockup",
    "DriverStall",
    "OtherKernelError",
    "AdapterFirmwareFailed",
    "HostMemoryError",
    "HostMemoryCorrected",
    "HostHardwareError",
    "EarlierFatalXid",
    "EarlierNvLinkXid",
    "OtherVendorGpuError",
]
_NUMERIC_KEYS = {"propertyNames": {"pattern": "^[0-9]+$"}}


class LogRule(Section):
    """One entry of `agent.kernelLog.rules`."""

    name: str = setting(
        ...,
        "The name of the fault. It becomes the reason of the condition.",
        pattern=r"^[A-Z][A-Za-z0-9]{0,62}$",
    )
    pattern: str = setting(
        ...,
        "A Python regular expression that matches the log line. A group named `pci` gives the faulty part's "
        "PCI address.",
        min_length=1,
    )
    condition: Condition = setting(..., "The NodeCondition that the fault sets.")
    remedy: Remedy = setting(..., "The remedy that fixes the fault.")
    message: str = setting("", "A description of the fault for people.")

    @field_validator("pattern")
    @classmethod
    def _is_selective(cls, pattern: str) -> str:
        try:
            matches_anything = re.search(pattern, "")
        except (re.error, OverflowError) as error:
            raise ValueError(f"not a regular expression: {error}") from error
        if matches_anything:
            raise ValueError("it matches an empty line, and so could quarantine every node")
        return pattern

    @field_validator("condition")
    @classmethod
    def _belongs_to_the_agent(cls, condition: Condition) -> Condition:
        if condition is Condition.PREFLIGHT:
            raise ValueError(f"{condition} belongs to the controller")
        return condition


class KernelLogSettings(Section):
    """The values under `agent.kernelLog`."""

    xids: dict[int, Action] = setting(
        {},
        "Overrides what an Xid means, by its number. `ignore` produces only an Event. `none`, `wait`, "
        "`reset`, `reboot` or `replace` makes the Xid a fault with that remedy.",
        json_schema_extra=_NUMERIC_KEYS,
    )
    sxids: dict[int, Action] = setting(
        {},
        "Overrides what an NVSwitch's SXid means, by its number. The choices are those of `xids`.",
        json_schema_extra=_NUMERIC_KEYS,
    )
    builtin: dict[KnownLine, Action] = setting(
        {},
        "Overrides what the other built-in log lines mean, by their reason. The choices are those of "
        "`xids`. Some of these faults only hold the node by default. Give one a remedy, such as "
        "`GpuDriverCrash: reboot`, to have the node drained and repaired as well.",
    )
    rules: list[LogRule] = setting(
        [],
        "Your own rules for log lines. Each has a `name`, a `pattern`, a `condition` and a `remedy`, and "
        "may have a `message`.",
    )
    quiet_period: Duration = setting(
        600.0, "A fault with the remedy `wait` clears this long after its log line."
    )
    lookback: Duration = setting(
        900.0,
        "When the agent starts on a node for the very first time, a fault that was logged longer ago than "
        "this only leads to a test. A reset may have fixed the fault since.",
    )
    accept_user_lines: bool = setting(
        False,
        "Also judge the lines that programs have written to the kernel log, and not only the kernel's own. "
        "This lets you rehearse a fault.",
    )


CounterName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")]


class RdmaSettings(Section):
    """The values under `agent.rdma`."""

    interval: Duration = setting(5.0, "How often the agent reads the ports.", gt=0)
    debounce: Duration = setting(
        30.0, "How long a port must be down, stuck, slow or missing before this counts as a fault."
    )
    recovery: Duration = setting(30.0, "How long the port must be healthy before the fault clears.")
    devices: list[str] = setting(
        [],
        "The adapters that carry the jobs' data, as patterns of names or PCI addresses, such as "
        "`mlx5_[0-7]`. If this is empty, the agent finds them by itself.",
    )
    ignore_devices: list[str] = setting(
        [], "The adapters that the agent ignores, as patterns like those of `devices`."
    )
    min_active_ports: int = setting(
        0, "The number of active data ports that every node must have at least.", ge=0
    )
    min_rate_gbps: float = setting(0, "The rate that every data port must have at least, in Gb/s.", ge=0)
    flaps: int = setting(3, "A port is flapping if it goes down this many times within `flapWindow`.", ge=1)
    flap_window: Duration = setting(
        1800.0,
        "The time over which a port's flaps are counted. The fault clears after this long without a flap.",
        gt=0,
    )
    max_errors: dict[CounterName, Annotated[int, Field(ge=0)]] = setting(
        {
            "symbol_error": 120,
            "port_rcv_errors": 120,
            "link_error_recovery": 10,
            "local_link_integrity_errors": 1,
            "excessive_buffer_overrun_errors": 1,
            "no_completion_cmds": 0,
        },
        "How much each of a port's error counters may rise within `errorWindow`. The agent reads only the "
        "counters that are listed here.",
        json_schema_extra={"additionalProperties": False},
    )
    error_window: Duration = setting(
        3600.0,
        "The time over which a port's errors are counted. The fault clears once the port has been quiet for "
        "this long.",
        gt=0,
    )


class DcgmWatchSettings(Section):
    """The values under `agent.dcgm`."""

    interval: Duration = setting(30.0, "The time between two of DCGM's health checks.", gt=0)
    debounce: Duration = setting(30.0, "How long DCGM must report a failure before it counts as a fault.")
    recovery: Duration = setting(30.0, "How long DCGM must report no failure before the fault clears.")


class AgentSettings(Workload):
    """The values under `agent`."""

    priority_class_name: str = setting("system-node-critical", "The PriorityClass of the pods.")
    node_selector: dict[str, str] = setting(
        {"nvidia.com/gpu.present": "true"},
        "The labels of your GPU nodes. The agent and the runner run on these nodes. Helm merges maps, so "
        "set the default key to null if you want to drop it.",
    )
    tolerations: list[Json] = setting(
        [{"operator": "Exists"}], "The tolerations of the pods. The agent must keep running on a held node."
    )
    resources: Json = setting(
        {"requests": {"cpu": "20m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}},
        "The resource requests and limits of the container.",
    )
    admission_policy: bool = setting(
        True,
        "Create admission policies that limit gpugate's own rights. Each agent may then write only its own "
        "node's conditions and report. The policies also limit what the controller may do to pods and "
        "Nodes.",
    )
    heartbeat: Duration = setting(
        180.0,
        "How often the agent writes its conditions when nothing has changed. Keep this well below "
        "`controller.agentTimeout`.",
        gt=0,
    )
    event_interval: Duration = setting(
        3600.0, "A warning that repeats for the same part produces only one Event within this time."
    )
    boot_grace: Duration = setting(
        300.0, "How long GPUs, links and ports get to come up after a boot or after the driver is loaded."
    )
    read_deadline: Duration = setting(
        90.0,
        "A watch is reported as unavailable if reading sysfs, the kernel log or DCGM takes longer than this.",
        gt=0,
    )
    nvml: NvmlSettings = setting(
        NvmlSettings, "How the agent reads the GPUs through NVML, NVIDIA's management library."
    )
    device: DeviceSettings = setting(
        DeviceSettings, "The watch for lost and missing GPUs. It sets the condition `GpuDeviceFault`."
    )
    memory: MemorySettings = setting(
        MemorySettings, "The watch for errors in GPU memory. It sets the condition `GpuMemoryFault`."
    )
    thermal: ThermalSettings = setting(
        ThermalSettings, "The watch for overheating. It sets the condition `GpuThermalFault`."
    )
    power: PowerSettings = setting(
        PowerSettings,
        "The watch for power problems that slow a GPU down. It sets the condition `GpuPowerFault`.",
    )
    link: LinkSettings = setting(
        LinkSettings, "The watch for NVLink and PCIe problems. It sets the condition `GpuLinkFault`."
    )
    driver_stack: DriverStackSettings = setting(
        DriverStackSettings,
        "The watch on the driver's own software. It reports the faults `FabricManagerDown` and "
        "`DriverMismatch`.",
    )
    kernel_log: KernelLogSettings = setting(
        KernelLogSettings,
        "The watch on the kernel log. It sets the condition `GpuXidFault`, and reports the other faults "
        "that appear in the log.",
    )
    dcgm: DcgmWatchSettings = setting(
        DcgmWatchSettings,
        "The watch on DCGM's health checks. It sets the condition `GpuDcgmFault`. The top-level `dcgm` "
        "settings say which failures are faults.",
    )
    rdma: RdmaSettings = setting(
        RdmaSettings, "The watch on RDMA ports. It sets the condition `RdmaPortFault`."
    )
