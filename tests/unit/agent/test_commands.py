"""`explain kernel-log`, `explain rdma` and `agent --once`."""

import json

import pytest
from click.testing import CliRunner

from cli.main import main
from sandbox.hardware.faults import fault
from sandbox.hardware.sysfs import write

XID = "NVRM: Xid (PCI:0000:4e:00): 95, pid=71, name=train, Uncontained: FBHUB. RST: Yes"
LINK = "XC0 i0 Link 02 (0x00000001 0x00000002)"


def run(*arguments, stdin=None):
    result = CliRunner().invoke(
        main, [*map(str, arguments), "-o", "json"], input=stdin, catch_exceptions=False
    )
    return result.exit_code, json.loads(result.stdout)["findings"] if result.stdout else result.stderr


def explain(text, *arguments):
    return run("explain", "kernel-log", "-", *arguments, stdin=text)


def faults(findings):
    return [(finding["code"], finding["remedy"]) for finding in findings if finding["verdict"] == "unhealthy"]


@pytest.fixture
def values(tmp_path):
    def save(**agent):
        (tmp_path / "values.yaml").write_text(json.dumps({"agent": agent, "dcgm": {"addresses": []}}))
        return f"--values={tmp_path / 'values.yaml'}"

    return save


@pytest.mark.parametrize(
    "form",
    [
        "{}",
        "[  512.250000] {}",
        "[  512.250000][ T4711] {}",
        "[  512.250000 <    0.000031>] {}",
        "[  +0.000031] {}",
        "[Mar 3 09:15] {}",
        "[Tue Mar  3 09:15:00 2026] {}",
        "<4>[  512.250000] {}",
        "\x1b[32m[  512.250000] \x1b[0m{}",
        "kern  :warn  : [  512.250000] {}",
        "kern  :warn  : 2026-03-03T09:15:00,250000+01:00 {}",
        "2026-03-03T09:15:00,250000+01:00 {}",
        "Mar  3 09:15:00 gpu-7 kernel: [  512.250000] {}",
        "Mar 03 09:15:00.250000 gpu-7.example kernel: {}",
        "2026-03-03T09:15:00.250000+01:00 gpu-7 kernel: {}",
        "Tue 2026-03-03 09:15:00 UTC gpu-7 kernel: {}",
        "[  512.250000] gpu-7 kernel: {}",
        "1772529300.250000 gpu-7 kernel: {}",
        "kernel: {}",
        "4,812,512250000,-;{}",
        "MESSAGE={}",
        '{{"_TRANSPORT": "kernel", "MESSAGE": "{}"}}',
        "gpu-7: [  512.250000] {}",
        "/var/log/kern.log:Mar  3 09:15:00 gpu-7 kernel: {}",
        "> {}",
        "some other tool | said | {}",
        "<4>Mar  3 09:15:00 gpu-7 kernel: [512.250000] {}",
        "<134>Mar  3 09:15:00 gpu-7 kernel: {}",
        "<4>1 2026-03-03T09:15:00.250000+00:00 gpu-7 kernel - - - [512.250000] {}",
        "192.0.2.7: kern: warning: [2026-03-03T09:15:00.250000000Z]: {}",
        "[pod/debug/shell] 2026-03-03T09:15:00.250000000Z [  512.250000] {}",
        "2026-03-03T09:15:00.25Z stdout F [  512.250000] {}",
        "Mar  3 09:15:00 gpu-7 dmesg[12]: [  512.250000] {}",
        "Mar 03 09:15:00 gpu-7 kernel: \x1b[0;1;38:5:185m{}\x1b[0m\x1b[K",
        '{{\n\t"PRIORITY" : "4",\n\t"MESSAGE" : "{}",\n\t"_TRANSPORT" : "kernel"\n}}',
        '{{\n "dmesg": [\n  {{\n   "pri": 4,\n   "time": 512.25,\n   "msg": "{}"\n  }}\n ]\n}}',
    ],
)
def test_every_saved_form_is_read(form):
    status, (finding,) = explain(form.format(XID))

    assert (status, finding["code"], finding["part"], finding["evidence"]) == (
        86,
        "Xid95",
        {"pci": "0000:4e:00.0"},
        XID.replace("name=train", "name=[removed]"),
    )


def test_a_line_copied_from_a_web_page_reads_like_a_clean_one():
    assert explain(f"[ 1.0] {XID}".replace(" ", "\N{NO-BREAK SPACE}")) == explain(XID)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(encoding):
    assert explain(f"[1.0] {XID}\r\n\r\n".encode(encoding)) == explain(f"[1.0] {XID}")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("NVRM: Xid (0000:4e:00): 48, old driver", [("Xid48", "reset")]),
        ("NVRM: Xid (PCI:0000:4E:00 GPU-I:05 GPU-CI:00): 95, pid=3", [("Xid95", "reset")]),
        ("NVRM: Xid (PCI:0000:4e:00 GPU-I:05): 94, pid=3, Contained", []),
        ("NVRM: Xid (PCI:0008:01:00): 62, a\nNVRM: Xid (PCI:0009:01:00): 62, a", [("Xid62", "reset")] * 2),
        ("NVRM: GPU 0000:4e:00.0: GPU has fallen off the bus.", [("Xid79", "reboot")]),
        ("NVRM: GPU at 0000:4e:00.0 has fallen off the bus.", [("Xid79", "reboot")]),
        (
            "NVRM: The NVIDIA GPU 0000:4e:00.0\nNVRM: (PCI ID: 10de:1)\nNVRM: fallen off the bus",
            [("Xid79", "reboot")],
        ),
        (r"4,1,1,-;NVRM: The NVIDIA GPU 0000:4e:00.0\x0aNVRM: fallen off the bus", [("Xid79", "reboot")]),
        (
            "NVRM: Xid (PCI:0000:4e:00): 79, a\nNVRM: GPU 0000:4e:00.0: GPU has fallen off the bus.",
            [("Xid79", "reboot")],
        ),
        (f"NVRM: Xid (PCI:0000:4e:00): 146, TLW_RX  Fatal   {LINK}", [("Xid146", "reset")]),
        (f"NVRM: Xid (PCI:0000:4e:00): 146, pid=1, name=a Fatal XC0 i0, TLW_RX Nonfatal {LINK}", []),
        ("NVRM: Xid (PCI:0000:4e:00): 31, pid=1, name=fallen off the bus, MMU Fault", []),
        ("[1.0] oom-kill: task=NVRM: Xid (PCI:0000:4e:00): 79,", []),
        (f"[1.0] usb 1-1: ready\n12,1,1,-;{XID}\nMar  3 09:15:00 gpu-7 logger[12]: {XID}", []),
        ("nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 3", []),
        ("nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 24007, Fatal, Link 3", [("FatalSxid", "reboot")]),
        ("nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 23005, Non-fatal, unit", [("FatalSxid", "reboot")]),
        (
            "mlx5_core 0000:5c:00.0: poll_health:1:(pid 0): Fatal error 3 detected",
            [("AdapterFirmwareDead", "reboot")],
        ),
        ("mlx5_core 0000:5c:00.0: mlx5_cmd_out_err:1:(pid 1): ACCESS_REG(0x805) op_mod(0x1) failed", []),
        ("mlx5_core 0000:5c:00.0: Port module event[error]: module 0, Cable error, High Temperature", []),
    ],
)
def test_what_a_line_means(lines, expected):
    status, findings = explain(lines)

    assert (status, faults(findings)) == (86 if expected else 0, expected)


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        ([0, 4], ["reset"]),
        ([0, 2], ["reboot"]),
        ([0, 1, 2], ["reset", "reboot"]),
        ([0, 1, 0], []),
        ([0, 99], []),
    ],
)
def test_xid_154_follows_the_driver(actions, expected):
    change = (
        "NVRM: Xid (PCI:0000:4e:00): 154, GPU recovery action changed from {:#x} (One) to {:#x} (Other)\n"
    )

    _, findings = explain("".join(map(change.format, actions, actions[1:])))

    assert [remedy for _, remedy in faults(findings)] == expected


@pytest.mark.parametrize(
    "text",
    ["", "\n\n", "Dear diary,\n", '{"a": 1}', "2026-03-03T09:15:00Z INFO ready", b"\x1f\x8b\x08\x00\xff"],
)
def test_text_that_is_no_kernel_log_is_inconclusive(text):
    status, (finding,) = explain(text)

    assert (status, finding["code"]) == (87, "NotAKernelLog")


def test_text_from_the_log_cannot_drive_the_terminal():
    output = CliRunner().invoke(
        main, ["explain", "kernel-log", "-"], input=rf"4,1,1,-;{XID}\x1b]0;x\x07", color=True
    )

    assert "Xid 95" in output.stdout
    assert not {"\x1b", "\x07"} & set(output.stdout)


def test_the_policy_can_be_overridden(values):
    overrides = {"xids": {"95": "ignore", "63": "wait", "300": "replace"}, "sxids": {"12028": "reboot"}}
    lines = [XID, *(XID.replace("95", code) for code in ("63", "300"))]
    lines += ["nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 3"]
    lines += ["mlx5_core 0000:5c:00.0: High temperature on sensors with bit set 0 1"]

    _, findings = explain("\n".join(lines), values(kernelLog=overrides | {"builtin": {"AdapterHot": "wait"}}))

    assert faults(findings) == [
        ("Xid63", "wait"),
        ("Xid300", "replace"),
        ("FatalSxid", "reboot"),
        ("AdapterHot", "wait"),
    ]


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"pattern": "("}, "not a regular expression"),
        ({"pattern": "x|"}, "every node"),
        ({"condition": "GpuPreflightFault"}, "belongs to the controller"),
        ({"name": "two words"}, "rules.0.name"),
        ({"remedy": "pray"}, "rules.0.remedy"),
    ],
)
def test_a_wrong_rule_is_refused_with_its_cause(values, change, told):
    rule = {"name": "Mine", "pattern": "x", "condition": "GpuXidFault", "remedy": "none"} | change

    status, error = explain(XID, values(kernelLog={"rules": [rule]}))

    assert status == 2
    assert told in error


def copy(folder, *ports):
    """As `cp -rL` would leave it, without the PCI functions. A port is its state, rate, layer and model."""
    for index, (state, rate, layer, model) in enumerate(ports):
        write(folder / f"mlx5_{index}", {"hca_type": model})
        write(
            folder / f"mlx5_{index}/ports/1", {"state": state, "rate": f"{rate} Gb/sec", "link_layer": layer}
        )
    return folder


GOOD, SLOW = ("4: ACTIVE", 400, "InfiniBand", "MT4129"), ("4: ACTIVE", 200, "InfiniBand", "MT4129")


@pytest.mark.parametrize(
    ("ports", "options", "status", "codes"),
    [
        ([GOOD] * 4, [], 0, []),
        ([GOOD] * 3 + [SLOW], [], 86, ["PortSlow"]),
        ([GOOD] * 3 + [SLOW] * 5, [], 86, ["PortSlow"] * 5),
        ([GOOD] + [SLOW] * 8, [], 0, []),
        ([GOOD, ("2: INIT", 400, "InfiniBand", "MT4129")], [], 86, ["PortStuckInInit"]),
        ([GOOD, ("\ufeff4: active\r", 200, "infiniband\r", "MT4129\r")], [], 86, ["PortSlow"]),
        ([GOOD, ("1: DOWN", 10, "InfiniBand", "MT4129")], [], 0, ["PortUnused"]),
        (
            [GOOD, ("4: ACTIVE", 100, "Ethernet", "MT4129"), ("4: ACTIVE", 2.5, "InfiniBand", "MT4099")],
            [],
            0,
            [],
        ),
        ([GOOD, ("", 400, "InfiniBand", "MT4129")], [], 87, ["PortUnreadable"]),
        ([("1: DOWN", 10, "InfiniBand", "MT4129")], [], 87, ["PortUnused", "NoActivePorts"]),
        ([], [], 87, ["NoActivePorts"]),
        ([SLOW] * 2, ["--min-rate=400"], 86, ["PortSlow"] * 2),
        ([GOOD] * 2, ["--min-ports=3"], 86, ["TooFewPorts"]),
    ],
)
def test_a_copy_of_the_ports_is_judged(tmp_path, ports, options, status, codes):
    found, findings = run("explain", "rdma", copy(tmp_path, *ports), *options)

    assert (found, [finding["code"] for finding in findings]) == (status, codes)


@pytest.mark.parametrize("rate", ["nan", "inf", "-1"])
def test_a_minimum_that_is_no_rate_is_a_usage_error(tmp_path, rate):
    status, error = run("explain", "rdma", copy(tmp_path, GOOD), f"--min-rate={rate}")

    assert status == 2
    assert "--min-rate" in error


@pytest.mark.parametrize("form", ["rdma", "kernel-log"])
def test_a_path_that_does_not_exist_is_a_usage_error(tmp_path, form):
    status, error = run("explain", form, tmp_path / "nonesuch")

    assert status == 2
    assert "nonesuch" in error


def test_once_prints_the_findings_and_changes_nothing(new_machine, values):
    machine = new_machine()
    once = ("agent", "--once", f"--host-root={machine.root}", values())
    assert run(*once)[0] == 0

    fault("driver-unloaded").inject(machine, 0)
    status, findings = run(*once)
    assert (status, [finding["code"] for finding in findings if finding["verdict"] != "healthy"]) == (
        87,
        ["DriverNotLoaded"],
    )

    machine.restore()
    machine.log(*["usb 1-1: ready"] * 5000)
    for name in ("overheat", "xid-119", "remap-failed"):
        fault(name).inject(machine, 1)
    status, findings = run(*once)
    assert (status, {code for code, _ in faults(findings)}) == (
        86,
        {"ThermalSlowdown", "Xid119", "RowRemapFailed"},
    )
    assert not (machine.root / "var").exists()


def test_once_is_inconclusive_when_it_cannot_read_the_log(new_machine, values):
    machine = new_machine()
    machine.kernel_log.unlink()

    status, findings = run("agent", "--once", f"--host-root={machine.root}", values())

    assert (status, findings[0]["code"]) == (87, "KernelLogUnreadable")
