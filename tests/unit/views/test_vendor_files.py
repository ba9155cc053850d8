"""What `gpugate report` lets out of the files on a node. Everything of a tenant's has `acme` in it."""

import gzip
import io
import tarfile

import pytest

from cli.report.fetch import unpack
from cli.report.vendor_files import for_vendor
from monitor.repair.evidence import BUG_REPORT, KERNEL_LOG, QUERY, add_file

XID = "NVRM: Xid (PCI:0000:18:00): 48, pid=4242, name=acme-llm, DBE (0, 1)"
KEPT_XID = "NVRM: Xid (PCI:0000:18:00): 48, pid=0, name=[removed], DBE (0, 1)"


def bug_report(*sections):
    return "".join(f"{'_' * 44}\n\n{section}\n\n" for section in sections)


@pytest.mark.parametrize(
    "section",
    [
        "Start of NVIDIA bug report log file.  Please include this file, along\n\nuname: Linux a 6.8.0",
        "*** /proc/driver/nvidia/version\nNVRM version: NVIDIA UNIX x86_64 Kernel Module  580.65.06",
        '*** /etc/os-release\nNAME="Ubuntu"',
        "*** /var/log/fabricmanager.log\n[ERROR] NVLink inband GPU probe request failed",
        "/usr/bin/lspci -nnDvvvxxxx\n\n0000:18:00.0 3D controller [0302]\n\tLnkSta: Speed 32GT/s, Width x8",
        "/usr/sbin/dmidecode\n\nSystem Information\n\tSerial Number: 1650000000001",
        "/sys/module/nvidia_uvm/parameters/uvm_ats_mode:1",
    ],
)
def test_a_section_about_hardware_is_kept_whole(section):
    assert section in for_vendor(BUG_REPORT, bug_report(section))


@pytest.mark.parametrize(
    "section",
    [
        "*** /proc/cmdline\nro rd.luks.key=acme",
        "*** /home/acme/.nvidia-settings-rc\n",
        "*** /proc/version/../4242/environ\nHF_TOKEN=acme",
        "journalctl -b -0 SYSLOG_IDENTIFIER=systemd-coredump -g nvidia\n\npython train.py --data s3://acme/",
        "/usr/bin/nvidia-debugdump --ioctl --nvlogonly\n\nacme",
        "a section of a later driver\n\nacme",
    ],
)
def test_any_other_section_is_left_out_with_its_title(section):
    text = for_vendor(BUG_REPORT, bug_report(section, "*** /proc/version\nLinux version 6.8.0"))

    assert ("acme" in text, "[removed]" in text, "Linux version 6.8.0" in text) == (False, True, True)


@pytest.mark.parametrize(
    "line",
    [
        "[   12.000000] CPU: 3 PID: 4242 Comm: acme-merger-llm Tainted: G OE",
        "[   12.000000] oom-kill:constraint=CONSTRAINT_MEMCG,task_memcg=/kubepods/acme,task=acme,pid=7",
        "[   12.000000] audit: type=1400 path=/data/acme/nvidia-cache token=abc123",
        "[   12.000000] nvidia-acme[77]: segfault at 0 ip 00007f",
        'Dec 31 10:00:00 a kubelet[9]: "SyncLoop ADD" pods=["team-acme/nvidia-llm-0"]',
        "Dec 31 10:00:00 a acme[9]: kernel: NVRM: relayed",
        "Dec 31 10:00:00 a acme: NVRM: not the kernel's",
        "Dec 31 10:00:00 a python[9]: a message\n      NVRM: of two lines, by acme",
        "python train.py --wandb-key 0123 --data s3://acme-private/",
    ],
)
@pytest.mark.parametrize("title", ["dmesg:", "Scanning kernel log files for NVIDIA kernel messages:", None])
def test_of_a_log_only_the_drivers_lines_are_kept(title, line):
    log = f"[    9.000000] {XID}\n{line}\nDec  1 10:00:00 a kernel: {XID}\n"

    text = for_vendor(BUG_REPORT, bug_report(f"{title}\n\n{log}")) if title else for_vendor(KERNEL_LOG, log)

    assert text.endswith(f"[    9.000000] {KEPT_XID}\nDec  1 10:00:00 a kernel: {KEPT_XID}\n")
    assert "acme" not in text


def test_a_drivers_message_of_several_lines_is_kept_whole():
    log = (
        "2026-12-31T10:00:00.1+00:00 a kernel: [    9.000000] NVRM: The NVIDIA GPU 0000:18:00.0\n"
        "               NVRM: fallen off the bus and is not responding to commands.\n"
    )
    assert for_vendor(KERNEL_LOG, log) == log


def test_the_query_loses_its_processes_and_nothing_else():
    def gpu(processes):
        return f"GPU 00000000:18:00.0\n    Remapped Rows\n        Pending    : Yes\n{processes}"

    listed = (
        "    Processes\n        Process ID    : 4242\n            Type    : C\n"
        "            Name    : python\nacme on a line of its own\n"
    )
    after = "    Capabilities\n        EGM    : disabled\n"

    text = for_vendor(QUERY, gpu(listed) + gpu(listed) + after + gpu("    Processes    : None"))

    removed = gpu("    Processes : [removed]\n")
    assert text == removed + removed + after + gpu("    Processes    : None\n")


def test_a_bug_report_that_was_cut_short_gives_what_it_has_and_no_other_file_leaves_the_archive():
    one, two = (bug_report(f"*** /proc/version\n{word}").encode() for word in ("one", "two"))
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        add_file(archive, f"a/{BUG_REPORT}.gz", gzip.compress(one) + gzip.compress(two)[:-6])
        add_file(archive, "a/notes.txt", b"acme")
        add_file(archive, f"../../{KERNEL_LOG}", XID.encode())

    files = dict(unpack(data.getvalue()))

    assert list(files) == [f"a/{BUG_REPORT}"]
    assert [word in files[f"a/{BUG_REPORT}"] for word in ("one", "two")] == [True, True]
