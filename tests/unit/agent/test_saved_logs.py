"""Saved kernel logs: faults that take several lines, their look-alikes, and logs that cannot be read."""

import bz2
import gzip
import json
import lzma
import random
import textwrap
from typing import get_args

import pytest

from gpugate.config.agent import KnownLine
from gpugate.hardware.kernel_log.policy import LINE_POLICIES
from tests.unit.agent.test_commands import XID, explain, faults

GPU, NIC, PORT = "0000:4e:00.0", "0000:5c:00.0", "pcieport 0000:40:01.1:"
HEALTHY = "[    1.000000] usb 1-1: ready\n"
NO_HANDLER = f"nvidia {GPU}: AER: can't recover (no error_detected callback)"
FAILED, RECOVERED = f"{PORT} AER: device recovery failed", f"{PORT} AER: device recovery successful"
MLX5_TOLD = f"mlx5_core {NIC}: mlx5_pci_err_detected Device state = 1 pci_status: 1. Enter"
PROBE, PROBES = f"nvidia: probe of {GPU} failed with error -1", "NVRM: The NVIDIA probe routine failed for 1"
BANNER, LEGACY = "NVRM: supported through the 470.xx Legacy drivers.", f"NVRM: ignoring the legacy GPU {GPU}"
OTHER = "pcieport 0000:10:01.1:"
EFA = f"efa {NIC} rdmap92s0:"


def aer(severity, word="Uncorrected"):
    return f"{PORT} AER: {word} ({severity}) error received: {GPU}"


def log(*lines):
    return HEALTHY + "".join(f"[  512.250000] {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([aer("Fatal"), NO_HANDLER, FAILED], "PcieFatalError"),
        ([aer("Fatal", "Multiple Uncorrectable"), NO_HANDLER], "PcieFatalError"),
        ([f"{PORT} DPC: containment event, status:0x1f01", NO_HANDLER, FAILED], "PcieFatalError"),
        ([NO_HANDLER, f"{PORT} AER: Root Port link has been reset (0)", FAILED], "PcieFatalError"),
        ([aer("Fatal"), MLX5_TOLD, FAILED], "AdapterPcieFatalError"),
        ([aer("Fatal"), NO_HANDLER.replace("nvidia", "efa"), FAILED], "AdapterPcieFatalError"),
        ([aer("Fatal"), MLX5_TOLD, RECOVERED, aer("Non-Fatal"), NO_HANDLER, FAILED], None),
        ([aer("Fatal"), NO_HANDLER.replace("nvidia", "xhci_hcd"), FAILED], None),
        ([f"nvidia {GPU}: PCIe Bus Error: severity=Corrected, type=Physical Layer"], None),
        (["NVRM: BAR1 is 0M @ 0x0 (PCI:0000:4e:00.0)", PROBE, PROBES], "GpuInitFailed"),
        ([f"nvidia {GPU}: probe with driver nvidia failed with error -1"], "GpuInitFailed"),
        ([PROBES], "GpuInitFailed"),
        ([BANNER, BANNER, LEGACY, PROBE, *(x.replace("4e", "4f") for x in (LEGACY, PROBE)), PROBES], None),
        ([BANNER, PROBE, *(x.replace("4e", "4f") for x in (LEGACY, PROBE)), PROBES], "GpuInitFailed"),
        (
            [f"{OTHER} DPC: containment event", f"nvidia {GPU}: AER: aer_status: 0x1", NO_HANDLER, FAILED],
            None,
        ),
        (
            [
                aer("Fatal"),
                MLX5_TOLD,
                *(x.replace(PORT, OTHER) for x in (aer("Non-Fatal"), RECOVERED)),
                FAILED,
            ],
            "AdapterPcieFatalError",
        ),
        (["NVRM nvAssertOkFailedNoLog: Assertion failed: Reset [NV_ERR_RESET_REQUIRED]"], "ResetRequired"),
        (["infiniband rdmap92s0: Admin queue is closed"], "AdapterQueueDead"),
        (["NVRM: installed in this system is not supported by open", PROBE, PROBES], None),
        (["NVRM: Ignoring probe for VF 0000:4e:00.4", PROBE.replace(".0", ".4"), PROBE], "GpuInitFailed"),
        (["NVRM: The NVIDIA probe routine was not called for 2 device(s)."], None),
        (["NVRM: GPU2 nvCheckOkFailedNoLog: Check failed: Reset [NV_ERR_RESET_REQUIRED]"], "ResetRequired"),
        (["NVRM: rpcRmApiAlloc_GSP: GspRmAlloc failed: hClass=0x1; status=0x00000062"], "ResetRequired"),
        (["NVRM: rpcRmApiAlloc_GSP: GspRmAlloc failed: hClass=0x62; status=0x00000051"], None),
        (["NVRM: nvAssertOkFailedNoLog: Assertion failed: Out of memory [NV_ERR_NO_MEMORY]"], None),
        ([f"{EFA} Admin queue is closed"], "AdapterQueueDead"),
        ([f"{EFA} Failed to process command REG_MR (opcode 7) err -22"], None),
        (
            [f"mlx5_core {NIC}: print_health_info: synd 0x8: unrecoverable hardware error"],
            "AdapterHardwareError",
        ),
        ([f"mlx5_core {NIC}: print_health_info: synd 0x10: High temperature"], None),
        *(([XID.replace("95", str(xid))], f"Xid{xid}") for xid in range(173, 177)),
        ([f"usb 1-1: ready [  512.250001] {XID.replace('95', '13')} [  512.250002] {XID}"], "Xid95"),
        (["r8169 0000:03:00.0 eth0: RTL8168h/8111h, 02:00:00:00:00:01, XID 100, IRQ 130"], None),
        (["RPC: 12 reserved req xid 79"], None),
    ],
)
def test_what_some_lines_mean_together(lines, expected):
    status, findings = explain(log(*lines))

    assert (status, [code for code, _ in faults(findings)]) == ((86, [expected]) if expected else (0, []))


def test_every_known_line_can_be_overridden():
    assert set(get_args(KnownLine)) == {line.code for line in LINE_POLICIES}


@pytest.mark.parametrize(
    "fault",
    [
        XID,
        "NVRM: Xid (PCI:0000:4e:00): 119, Timeout",
        "NVRM: Xid (PCI:0000:4e:00): 149, NETIR_INT  Fatal   XC0 i0 Link 02 (0x1)",
        "NVRM: Xid (PCI:0000:4e:00): 154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset)",
        "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 24007, Fatal, Link 3",
    ],
)
@pytest.mark.parametrize("at_spaces", [False, True])
def test_a_fault_is_never_healthy_wherever_its_line_is_wrapped(fault, at_spaces):
    line = f"[  512.250000] {fault}"
    for width in range(16, len(line)):
        pieces = textwrap.wrap(line, width) if at_spaces else [line[:width], line[width:]]
        assert explain(HEALTHY + "\n".join(pieces))[0] in (86, 87), pieces


@pytest.mark.parametrize(
    "line",
    [
        "Xid (PCI:0000:4e:00): 79, GPU has gone",
        "GPU 3 had Xid 79 at noon",
        f"Mar  3 09:15:00 gpu-7 relay[12]: {XID}",
        f"Mar  3 09:15:00 gpu-7 monitor[12]: saw {XID}",
    ],
)
def test_an_xid_at_second_hand_is_inconclusive(line):
    status, (finding,) = explain(HEALTHY + line)

    assert (status, finding["code"]) == (87, "UnreadLine")


def test_a_pasted_command_is_no_error():
    assert explain(f"$ dmesg | grep -e 'NVRM: Xid' -e 'fallen off the bus'\n{HEALTHY}")[0] == 0


def test_the_journals_json_tells_who_wrote_a_line_and_may_give_it_as_bytes():
    entry = {"MESSAGE": list(f"\x1b[1m{XID}".encode()), "_TRANSPORT": "kernel"}

    assert explain(json.dumps([entry], indent=1))[0] == 86
    status, (finding,) = explain(HEALTHY + json.dumps(entry | {"_TRANSPORT": "syslog"}, indent=1))
    assert (status, finding["code"]) == (0, "UserLine")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_is_read_alone_and_behind_utf_8(encoding):
    assert explain(log(XID).encode(encoding)) == explain(log(XID))
    assert explain(HEALTHY.encode() + log(XID).encode(encoding)) == explain(log(XID))


@pytest.mark.parametrize("before", [b"", HEALTHY.encode()])
@pytest.mark.parametrize("module", [gzip, lzma, bz2])
def test_a_compressed_log_is_named_as_such(module, before):
    status, (finding,) = explain(before + module.compress(log(XID).encode() * 9))

    assert status == 87
    assert "compressed" in finding["message"]
    assert "unpack" in finding["message"].lower()


def test_a_binary_file_is_named_as_such():
    status, (finding,) = explain(random.Random(1).randbytes(9000))

    assert (status, "binary" in finding["message"]) == (87, True)


@pytest.mark.parametrize("escape", ["\\u001b", "#033"])
def test_colours_that_json_or_rsyslog_spelt_out_are_dropped(escape):
    assert explain(log(XID.replace("Xid", f"{escape}[01;31m{escape}[KXid{escape}[m")))[0] == 86


def test_a_mention_of_an_xid_that_is_never_a_fault_is_no_alarm():
    assert explain(f"{HEALTHY}Mar  3 09:15:00 gpu-7 monitor[12]: skipping Xid 13")[0] == 0
