"""Faults that the kernel log announces. A line cannot be taken back: the agent's latch outlasts `clear`."""

from collections.abc import Mapping
from typing import Literal

from sandbox.hardware.faults import Fault
from sandbox.hardware.machine import Machine, Value
from sandbox.hardware.sysfs import adapter_address, gpu_address

_NVLINK5 = "XC0 i0 Link 03 (0x00000002 0x00000000 0x00000000 0x00000000 0x00000000 0x00000000)"
_MODULES = "Modules linked in: nvidia_uvm(OE) nvidia(OE) mlx5_ib mlx5_core xfs"
_IN_THE_GPU_DRIVER = ("_raw_spin_lock_irqsave+0x3f/0x60", "os_acquire_spinlock+0x12/0x30 [nvidia]")
_IN_THE_ADAPTER_DRIVER = ("mlx5_eq_comp_int+0x5b/0x1c0 [mlx5_core]",)
_DIMM = "memory read error on DIMM_A1 (channel:0 slot:0 page:0x1f00a2 offset:0x40 grain:32)"
_SWITCH = "nvidia-nvswitch1: SXid (PCI:0000:06:00.0):"


def xid_line(gpu: int, xid: int, text: str) -> str:
    return f"NVRM: Xid (PCI:{gpu_address(gpu)[:-2]}): {xid}, {text}"


def _xid(
    name: str,
    summary: str,
    xid: int,
    text: str,
    state: Mapping[str, Value] = {},
    until: Literal["reset", "reboot"] | None = None,
) -> Fault:
    def inject(machine: Machine, gpu: int) -> None:
        count = int(machine.state().get(f"gpu.{gpu}.xid_count", 0))
        machine.log(xid_line(gpu, xid, text))
        machine.set({f"gpu.{gpu}.xid": xid}, until="reboot")
        machine.set({f"gpu.{gpu}.xid_count": count + 1})
        machine.set({f"gpu.{gpu}.{key}": value for key, value in state.items()}, until=until)

    return Fault(
        name, summary, inject, lambda machine, gpu: machine.set({f"gpu.{gpu}.{k}": None for k in state})
    )


def _lines(name: str, summary: str, *lines: str) -> Fault:
    def inject(machine: Machine, index: int) -> None:
        machine.log(*(line.format(gpu=gpu_address(index), adapter=adapter_address(index)) for line in lines))

    return Fault(name, summary, inject, lambda machine, index: None)


def _pcie_error(severity: str) -> list[str]:
    """Returns the log of a PCIe error. NVIDIA's driver has no handler, so every severity ends alike."""
    return [
        f"pcieport 0000:00:01.1: AER: Uncorrected ({severity}) error received: {{gpu}}",
        "nvidia {gpu}: AER: can't recover (no error_detected callback)",
        "pcieport 0000:00:01.1: AER: device recovery failed",
    ]


def _oops(*frames: str) -> list[str]:
    """Returns an oops as Linux prints it on x86, with the innermost frame first."""
    return [
        "BUG: kernel NULL pointer dereference, address: 0000000000000028",
        "Oops: Oops: 0000 [#1] PREEMPT SMP NOPTI",
        *_trace(*frames),
        _MODULES,
        "---[ end trace 0000000000000000 ]---",
    ]


def _soft_lockup(seconds: int, *frames: str) -> list[str]:
    return [
        f"watchdog: BUG: soft lockup - CPU#3 stuck for {seconds}s! [train:4242]",
        _MODULES,
        *_trace(*frames),
    ]


def _trace(innermost: str, *callers: str) -> list[str]:
    return [
        "CPU: 3 UID: 1000 PID: 4242 Comm: train Tainted: G           OE      6.12.0 #1",
        f"RIP: 0010:{innermost}",
        "Call Trace:",
        " <TASK>",
        " ? os_alloc_mem+0x21/0xd0 [nvidia]",
        *(f" {caller}" for caller in callers),
        " </TASK>",
    ]


def _recovery(machine: Machine, gpu: int, *, asking: bool) -> None:
    actions = ["0x0 (None)", "0x1 (GPU Reset Required)"]
    before, after = actions if asking else reversed(actions)
    machine.log(xid_line(gpu, 154, f"GPU recovery action changed from {before} to {after}"))
    machine.set({f"gpu.{gpu}.recovery_action": 1 if asking else None}, until="reset")


FAULTS = [
    _xid(
        "xid-79",
        "a GPU falls off the bus, until a reboot",
        79,
        "GPU has fallen off the bus.",
        {"error": 15},
        "reboot",
    ),
    _xid("xid-48", "a double-bit error, until a reset", 48, "DBE (0, 1)", {"ecc_uncorrected": 1}, "reset"),
    _xid(
        "xid-119", "the GPU's firmware times out; a reset cures it", 119, "Timeout waiting for RPC from GSP!"
    ),
    _xid("xid-149", "a fatal NVLink 5 error; a reset cures it", 149, f"NETIR_INT  Fatal   {_NVLINK5}"),
    Fault(
        "xid-154",
        "the driver announces that a GPU needs a reset",
        lambda machine, gpu: _recovery(machine, gpu, asking=True),
        lambda machine, gpu: _recovery(machine, gpu, asking=False),
    ),
    _xid("xid-13", "harmless: an application's exception", 13, "pid=4242, name=train, Graphics Exception"),
    _xid("xid-31", "harmless: an application's bad address, which DCGM lists for good", 31, "MMU Fault"),
    _xid(
        "xid-94",
        "harmless, but the device plugin withdraws the GPU until it restarts: a contained memory error",
        94,
        "pid=4242, name=train, Contained: SM (0x1). RST: No, D-RST: No",
        {"withdrawn": 1},
        "reset",
    ),
    _xid("xid-nonfatal", "harmless: a non-fatal NVLink 5 error", 145, f"RLW_RXPIPE Nonfatal {_NVLINK5}"),
    _xid("xid-unknown", "harmless: an Xid that is in no catalog", 250, "something new"),
    _lines(
        "fallen-off-bus",
        "a GPU falls off the bus with no Xid; a reboot cures it",
        "NVRM: The NVIDIA GPU {gpu}\nNVRM: (PCI ID: 10de:2330) installed in this system has\n"
        "NVRM: fallen off the bus and is not responding to commands.",
    ),
    _lines(
        "sxid-fatal", "an NVSwitch fails; a reboot cures it", f"{_SWITCH} 20034, Fatal, Link 7 LTSSM Fault Up"
    ),
    _lines(
        "sxid-nonfatal",
        "harmless: an NVSwitch logs a non-fatal error",
        f"{_SWITCH} 12028, Non-fatal, Link 7 PRIV error",
    ),
    _xid("xid-173", "the link between a GPU and its CPU fails; a reboot cures it", 173, "C2C link failure"),
    _xid("xid-175", "a GPU's memory system is stuck; a reset cures it", 175, "Timeout after 45s of waiting"),
    _lines(
        "refuses-work",
        "the driver refuses work until a reset, with no Xid and without naming the GPU",
        "NVRM: nvAssertOkFailedNoLog: Assertion failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)",
    ),
    _lines("pcie-fatal", "a GPU does not recover from a fatal PCIe error", *_pcie_error("Fatal")),
    _lines("pcie-nonfatal", "harmless: a PCIe error that is not fatal", *_pcie_error("Non-Fatal")),
    _lines(
        "efa-dead",
        "an EFA adapter's admin queue dies while its port stays active; a reboot cures it",
        "efa {adapter} rdmap16s0: The device didn't send any completion for admin cmd REG_MR(7) status 1",
        "efa {adapter} rdmap16s0: Admin queue is closed",
    ),
    _lines(
        "mlx5-broken",
        "an adapter has an unrecoverable hardware error; a reboot cures it",
        "mlx5_core {adapter}: print_health_info:447:(pid 0): synd 0x8: unrecoverable hardware error",
    ),
    _lines(
        "mlx5-dead",
        "an adapter's firmware dies; a reboot cures it",
        "mlx5_core {adapter}: poll_health:971:(pid 0): device's health compromised - reached miss count",
    ),
    _lines(
        "driver-crash", "the kernel crashes in the GPU's driver, with no Xid", *_oops(*_IN_THE_GPU_DRIVER)
    ),
    _lines("driver-lockup", "a CPU stays stuck in the GPU's driver", *_soft_lockup(235, *_IN_THE_GPU_DRIVER)),
    _lines(
        "driver-stall",
        "harmless: a CPU is briefly stuck in the GPU's driver",
        *_soft_lockup(22, *_IN_THE_GPU_DRIVER),
    ),
    _lines("mlx5-crash", "the kernel crashes in an adapter's driver", *_oops(*_IN_THE_ADAPTER_DRIVER)),
    _lines(
        "mlx5-lockup", "a CPU stays stuck in an adapter's driver", *_soft_lockup(235, *_IN_THE_ADAPTER_DRIVER)
    ),
    _lines(
        "unrelated-crash",
        "harmless: the kernel crashes in a file system, and lists NVIDIA's modules as loaded",
        *_oops("xfs_trans_cancel+0x1b/0x140 [xfs]"),
    ),
    _lines(
        "bnxt-dead",
        "a Broadcom adapter's firmware stops answering",
        "bnxt_en {adapter}: QPLIB: bnxt_re_is_fw_stalled: FW STALL Detected. cmdq[0xe]=0x3 waited "
        "(40960 > 40000) msec active 1",
    ),
    _lines("host-memory-error", "the host's memory has an uncorrected error", f"EDAC MC0: 1 UE {_DIMM}"),
    _lines(
        "host-memory-corrected", "harmless: a corrected error of the host's memory", f"EDAC MC0: 1 CE {_DIMM}"
    ),
    _xid(
        "xid-45-after-fatal",
        "an Xid names a fatal one as its cause, whose own line is lost",
        45,
        "pid=4242, name=train, Ch 00000008 caused by previous Xid 95",
    ),
    _lines(
        "amd-gpu-error",
        "another vendor's GPU fails (inconclusive)",
        "amdgpu 0000:c1:00.0: amdgpu: GPU reset begin!",
    ),
]
