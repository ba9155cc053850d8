"""What is kept of a log that leaves the site."""

import pytest

from gpugate.config.root import Settings
from gpugate.hardware.kernel_log.judge import LogJudge
from gpugate.hardware.kernel_log.saved import judge_saved_log
from gpugate.hardware.privacy import driver_records, is_driver_message, without_processes
from sandbox.hardware.faults import fault
from sandbox.hardware.machine import Machine


@pytest.mark.parametrize(
    "message",
    [
        "NVRM: GPU at PCI:0000:18:00: GPU-00000001-0000-4000-8000-000000000001",
        "nvidia-nvswitch3: SXid (PCI:0000:c5:00.0): 12028, Non-fatal, Link 61 egress non-posted PRIV error",
        "nvidia: probe of 0000:18:00.0 failed with error -1",
        "nvidia-peermem nv_get_p2p_free_callback:127 ERROR detected invalid context",
        "mlx5_core 0000:0c:00.0: poll_health:800:(pid 0): Fatal error 1 detected",
        "bnxt_en 0000:86:00.0 bnxt_re5: Failed to modify HW QP",
        "pcieport 0000:17:01.0: AER: device recovery failed",
        "mce: [Hardware Error]: Machine check events logged",
        "EDAC MC5: 1 UE memory read error on CPU_SrcID#0_MC#2_Chan#1_DIMM#0",
    ],
)
def test_a_drivers_message_is_kept_whole(message):
    assert (is_driver_message(message), without_processes(message)) == (True, message)


@pytest.mark.parametrize(
    "message",
    [
        "aerospike-acme[77]: segfault at 0",
        "nvidia-acme[77]: segfault at 0",
        "NVRM: acme[77]: segfault at 0",
        "nvidia invoked oom-killer: gfp_mask=0xcc0",
        "audit: type=1400 path=/data/acme/nvidia-cache token=abc123",
        "oom-kill:constraint=CONSTRAINT_MEMCG,task=mcedit,pid=7",
        "MCE: Killing acme:77 due to hardware memory corruption fault at 7f00",
        "Memory failure: 0x3a41c77: Sending SIGBUS to acme:77 due to hardware memory corruption",
    ],
)
def test_any_other_message_is_left_out(message):
    assert not is_driver_message(message)


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("NVRM: Xid (PCI:0000:18:00): 31, pid=4242, name=a,acme, Ch 00000008", "Ch 00000008"),
        ("NVRM: Xid (PCI:0000:18:00): 31, pid=4242, name=llm, acme, Ch 00000008", "Ch 00000008"),
        ("NVRM: Xid (PCI:0000:18:00): 31, pid=4242, name=llm\nacme, Ch 00000008", "Ch 00000008"),
        ("NVRM: Xid (PCI:0000:18:00): 31, pid=4242, name=a-long-name-of-acme, Ch 00000008", "Ch 00000008"),
        ("NVRM: API mismatch: the client 'acme\n' (pid 4242)\nNVRM: has the version 570.1", "570.1"),
        ("watchdog: BUG: soft lockup - CPU#3 stuck for 134s! [llm\nacme:4242]", "134s"),
        ("NVRM: Xid (PCI:0000:18:00): 94, pid='4242', name=acme", "): 94"),
        ("NVRM: API mismatch: the client 'acme' (pid 4242)\nNVRM: has the version 570.1", "570.1"),
        ("mlx5_core 0000:0c:00.0: wait_func:1155:(pid 4242): CREATE_QP(0x500) timeout.", "CREATE_QP"),
        ("amdgpu 0000:2c:00.0: amdgpu:  in process acme pid 4242 thread acme:cs0 pid 4242", "amdgpu"),
        ("CPU: 3 PID: 4242 Comm: acme llm Tainted: G OE 5.15.0", "Tainted: G OE"),
        ("watchdog: BUG: soft lockup - CPU#3 stuck for 134s! [a]:1] acme:4242]", "134s"),
        ("INFO: task acme:4242 blocked for more than 122 seconds.", "122 seconds"),
        ("Memory failure: 0x12: Sending SIGBUS to acme:4242 due to hardware memory corruption", "SIGBUS"),
        ("MCE: Killing acme:4242 due to hardware memory corruption fault at 7f", "at 7f"),
        ("i915 0000:00:02.0: [drm] GPU HANG: ecode 12:1:85dffffb, in acme app [4242]", "85dffffb"),
        ("node:4242:4242 [0] NCCL INFO Using network IB", "Using network IB"),
        ("    Process ID      : 4242\n        Type   : C\n        Name   : /acme/python", "Type   : C"),
        ("|    0   N/A  N/A      4242      C   /acme/python       100MiB |", "N/A"),
    ],
)
def test_a_process_loses_its_name_and_pid(line, kept):
    text = without_processes(line)

    assert ("acme" in text, "4242" in text, kept in text) == (False, False, True)


def test_what_is_kept_of_the_drivers_faults_is_judged_as_the_whole_log_is(tmp_path):
    machine = Machine.create(tmp_path / "node", gpus=2, ports=2)

    def codes(text):
        return {finding.code for finding in judge_saved_log(text, Settings().agent.kernel_log)}

    for name in (
        *("xid-79", "xid-149", "xid-154", "xid-31", "fallen-off-bus", "sxid-fatal", "refuses-work"),
        *("pcie-fatal", "pcie-nonfatal", "efa-dead", "mlx5-broken", "mlx5-dead"),
    ):
        fault(name).inject(machine, 1)
    kept = "".join(f"{record}\n" for record in driver_records(machine.kernel_log))

    assert len(codes(kept)) >= 10
    assert codes(kept) == codes(machine.kernel_log.read_text())


def test_a_very_long_line_is_scrubbed():
    text = "Process ID :" * 100_000 + "\n" + "Type :" * 100_000

    assert without_processes(f"{text}\nname=acme").endswith("\nname=[removed]")


@pytest.mark.parametrize(
    ("line", "evidence"),
    [
        ("oom-kill:task_memcg=/kubepods/acme,task=acme,pid=7", ""),
        ("acme[4242]: segfault at 0 ip 00007f", ""),
        ("NVRM: oom in name=acme", "NVRM: oom in name=[removed]"),
    ],
)
def test_a_sites_rule_quotes_only_a_drivers_line(line, evidence):
    rule = {"name": "Mine", "pattern": "oom|segfault", "condition": "GpuDeviceFault", "remedy": "wait"}
    settings = Settings.model_validate({"agent": {"kernelLog": {"rules": [rule]}}}).agent.kernel_log

    assert [(found.code, found.evidence) for found in LogJudge(settings).judge(line)] == [("Mine", evidence)]


@pytest.mark.parametrize(
    "line", ["[drm:amdgpu_" + "a" * 500_000, "EDAC MC0: 1 UE " + "on (" * 100_000], ids=["amdgpu", "EDAC"]
)
def test_a_very_long_line_does_not_hide_a_later_fault(line):
    log = f"{line}\nNVRM: Xid (PCI:0000:18:00): 79, GPU has fallen off the bus.\n"

    assert [finding.code for finding in judge_saved_log(log, Settings().agent.kernel_log)] == ["Xid79"]
