"""Faults that write no Xid: crashes, lock-ups, dead firmware and the host's memory, and their look-alikes."""

import json

import pytest

from gpugate.api.names import Condition
from sandbox.hardware.faults.kernel_log import xid_line
from sandbox.hardware.sysfs import adapter_address
from tests.unit.agent.test_commands import explain

NIC = "0000:5c:00.0"
OOPS, GPF = "Oops: 0002 [#1] SMP NOPTI", "general protection fault, probably for non-canonical address 0xdead"
TASK = "CPU: 3 PID: 77 Comm: train Tainted: P           OE      5.15.0 #1"
MODULES = "Modules linked in: nvidia_uvm(POE) nvidia(POE) mlx5_core(OE) [last unloaded: nvidia]"
IN_GPU, IN_NIC = "_nv012345rm+0x2c/0x90 [nvidia]", "mlx5_eq_comp_int+0x5b/0x1c0 [mlx5_core]"
IN_KERNEL = [f"step_{depth}+0x10/0x80" for depth in range(4)]
DIMM = "memory read error on DIMM_A1 (channel:0 slot:0 page:0x1f00a2 offset:0x40 grain:32)"
BANK = "mce: [Hardware Error]: CPU 4: Machine Check: 0 Bank 13:"
AMD = "amdgpu 0000:c1:00.0: amdgpu:"


def soft_lockup(seconds):
    return f"watchdog: BUG: soft lockup - CPU#3 stuck for {seconds}s! [train:77]"


def x86(heading, innermost, *callers):
    frames = [f" {caller}" for caller in callers]
    return [heading, MODULES, TASK, f"RIP: 0010:{innermost}", "Call Trace:", " <TASK>", *frames, " </TASK>"]


def arm64(heading, *frames):
    registers = [f"pc : {frames[0]}", f"lr : {frames[1]}"]
    return [heading, MODULES, TASK, *registers, "Call trace:", *(f" {frame}" for frame in frames)]


def firmware_record(severity, section="memory error", number="{1}"):
    lines = [f"event severity: {severity}", f" Error 0, type: {severity}", f"  section_type: {section}"]
    return [f"{number}[Hardware Error]: {line}" for line in lines]


def aftermath(cause, gpu=1):
    return xid_line(gpu, 45, f"pid=77, name=train, Ch 00000008 caused by previous Xid {cause}")


HARD_LOCKUP = x86("NMI watchdog: Watchdog detected hard LOCKUP on cpu 3", IN_GPU)
PANIC = "Kernel panic - not syncing: Hard LOCKUP"
FAULTS = {
    "GpuDriverCrash": [
        x86(OOPS, IN_GPU),
        ["BUG: unable to handle kernel paging request at 0000000000000340", f"IP: [<ffffffffc1>] {IN_GPU}"],
        x86(f"{GPF}: 0000 [#2] PREEMPT SMP", "kfree+0x4e/0x330", "? xfs_free+0x1/0x9 [xfs]", IN_GPU),
        x86("Oops: invalid opcode: 0000 [#1] SMP", "uvm_free+0x1/0x20 [nvidia_uvm 0badc0de12]"),
        ["kernel BUG at mm/slub.c:379!", "RIP: 0010:[<ffffffffc1>]  [<ffffffffc1>] nv_free+0x4/0xa [nvidia]"],
        arm64("Internal error: Oops: 0000000096000004 [#1] SMP", *IN_KERNEL[:3], IN_GPU),
        arm64("Internal error: Oops - BUG: 00000000f2000800 [#1] SMP", f"{IN_GPU} (P)", IN_KERNEL[0]),
    ],
    "GpuDriverLockup": [
        x86(soft_lockup(130), "delay_tsc+0x3a/0x70", IN_GPU),
        [*HARD_LOCKUP, *HARD_LOCKUP],
        [*arm64("watchdog: CPU3: Watchdog detected hard LOCKUP on cpu 3", IN_KERNEL[0], IN_GPU), PANIC],
    ],
    "AdapterDriverCrash": [x86(OOPS, IN_NIC), x86(OOPS, "ib_umem_release+0x1/0x20 [ib_uverbs]", IN_GPU)],
    "AdapterDriverLockup": [arm64(soft_lockup(300), "efa_com_cmd_exec+0x1/0x20 [efa]", IN_KERNEL[0])],
    "AdapterFirmwareFailed": [
        [f"bnxt_en {NIC}: QPLIB: bnxt_re_is_fw_stalled: FW STALL Detected. cmdq[0xe]=0x3 waited"],
        [f"bnxt_en {NIC} eth2: Fatal firmware reset event, data1: 0x201, data2: 0x0"],
        [f"bnxt_en {NIC} eth2: Firmware not responding, status: 0x448100"],
        [
            f"mlx4_core {NIC}: Internal error detected:",
            f"mlx4_core {NIC}: mlx4_restart_one was ended, ret=-5",
        ],
        [f"ice {NIC} irdma0: critical PE Error, GLPE_CRITERR=0x00010007"],
        [f"ionic {NIC}: FW heartbeat stalled at 5541"],
        [f"hfi1 {NIC}: hfi1_0: Lost 8051 heartbeat"],
        [f"cxgb4 {NIC}: encountered fatal error, adapter stopped"],
    ],
    "HostMemoryError": [
        [f"EDAC MC0: 2 UE {DIMM}"],
        ["Memory failure: 0x1f00a2: recovery action for free buddy page: Recovered"],
        ["mce: Uncorrected hardware memory error in user-access at 1f00a2040"],
        ["MCE: Killing train:77 due to hardware memory corruption fault at 7f0a"],
        [f"{BANK} bc00000001010091"],
        firmware_record("recoverable"),
    ],
    "EarlierFatalXid": [[aftermath(95)], [aftermath(79)]],
}
INCONCLUSIVE = {
    "OtherVendorGpuError": [
        [f"{AMD} 3 uncorrectable hardware errors detected in umc block"],
        ["[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring sdma0 timeout, signaled seq=1"],
        ["i915 0000:29:00.0: [drm] GPU HANG: ecode 12:1:85dffffb, in train [77]"],
        ["xe 0000:29:00.0: [drm] *ERROR* CRITICAL: Xe has declared device 0000:29:00.0 as wedged."],
        ["habanalabs 0000:19:00.0: Device heartbeat failed! PCI link is healthy"],
        x86(OOPS, "amdgpu_vm_fini+0x1/0x20 [amdgpu]"),
    ],
    "EarlierNvLinkXid": [[aftermath(145)]],
}
# By the warning that each leaves.
HARMLESS = {
    "OtherKernelError": [
        x86(OOPS, "xfs_trans_cancel+0x1b/0x140 [xfs]", IN_GPU),
        x86(OOPS, IN_KERNEL[0], f"? {IN_GPU}", *IN_KERNEL[1:]),
        x86(soft_lockup(500), *IN_KERNEL, IN_NIC),
    ],
    "DriverStall": [
        x86(soft_lockup(26), IN_GPU),
        HARD_LOCKUP,
        [*HARD_LOCKUP, *x86("NMI watchdog: Watchdog detected hard LOCKUP on cpu 4", IN_GPU)],
        ["INFO: task train:77 blocked for more than 120 seconds.", "Call Trace:", f" {IN_GPU}"],
    ],
    "HostMemoryCorrected": [
        [f"EDAC MC0: 1 CE {DIMM}"],
        firmware_record("corrected"),
        ["Soft offline: 0x1f00a2: invalidated", "Memory failure: 0x1f00a2: unhandlable page."],
    ],
    "HostHardwareError": [
        ["mce: [Hardware Error]: Machine check events logged", f"{BANK} 8c00004001010091"],
        ["BERT: Error records from previous boot:", *firmware_record("fatal", number="")],
    ],
    "Xid45": [[aftermath(31)], [aftermath(94)], [xid_line(1, 45, "pid=77, name=previous Xid 95, Ch 8")]],
    None: [
        [OOPS, MODULES],
        x86("WARNING: CPU: 3 PID: 77 at nv.c:12 nv_open+0x1/0x2 [nvidia]", IN_GPU),
        [*x86(OOPS, IN_KERNEL[0])[:-1], TASK, "Call Trace:", f" {IN_GPU}"],
        x86(soft_lockup(26), *IN_KERNEL),
        firmware_record("recoverable", "PCIe error"),
        ["EDAC MC0: Giving out device to module skx_edac controller Skylake Socket#0 IMC#0"],
        [f"bnxt_en {NIC} eth2: Non-fatal firmware reset event, data1: 0x301, data2: 0x0"],
        [f"ionic {NIC}: FW heartbeat stalled at 5541", f"ionic {NIC}: FW heartbeat restored at 5542"],
        [f"mlx4_core {NIC}: Internal error detected:", f"mlx4_core {NIC}: mlx4_restart_one was ended, ret=0"],
        [f"{AMD} SMU is initialized successfully!", f"{AMD} 0 uncorrectable hardware errors detected in umc"],
        # A user chooses the name of a process, of 15 characters, and the name of its file.
        ["Oops: 0000 [#1][77]: segfault at 0 ip 1 sp 2 error 4 in a[1+2]", "Call Trace:", f" {IN_GPU}"],
        [f"EDAC MC0: 1 UE [77]: segfault at 0 ip 1 sp 2 error 4 in {DIMM}[1+2]"],
        ["NVRM nvA: [77]: segfault at 0 ip 1 sp 2 error 4 in [NV_ERR_RESET_REQUIRED][1+2]"],
        [f"traps: train[77] general protection fault ip:1 sp:2 error:0 in {xid_line(1, 79, 'gone')}[1+2]"],
    ],
}
FORMS = {
    "dmesg": "[  512.250000] {}".format,
    "bare": "{}".format,
    "kmsg": "4,1,512250000,-;{}".format,
    "syslog": "Mar  3 09:15:00 gpu-7 kernel: {}".format,
    "journal-json": lambda line: json.dumps({"MESSAGE": line, "_TRANSPORT": "kernel"}),
}


def cases(table):
    return [
        pytest.param(code, lines, id=f"{code}-{number}")
        for code, logs in table.items()
        for number, lines in enumerate(logs)
    ]


def judged(lines, *arguments, form="dmesg"):
    """Returns the exit status, and the code and the remedy of each finding by its verdict."""
    text = "\r\n".join(map(FORMS[form], ["Linux version 6.8.0", *lines]))
    status, findings = explain(text, *arguments)
    by_verdict = {}
    for finding in findings:
        by_verdict.setdefault(finding["verdict"], set()).add((finding["code"], finding["remedy"]))
    return status, by_verdict


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("code", "lines"), cases(FAULTS))
def test_a_fault_is_found_and_asks_for_no_repair(code, lines, form):
    status, found = judged(lines, form=form)

    assert (status, found["unhealthy"]) == (86, {(code, "none")})


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("code", "lines"), cases(INCONCLUSIVE))
def test_what_gpugate_cannot_judge_is_inconclusive(code, lines, form):
    status, found = judged(lines, form=form)

    assert (status, found["inconclusive"]) == (87, {(code, "none")})


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("warning", "lines"), cases(HARMLESS))
def test_a_look_alike_is_at_most_a_warning(warning, lines, form):
    assert judged(lines, form=form) == (0, {"healthy": {(warning, "none")}} if warning else {})


def test_the_agent_judges_every_log_as_explain_does(rig):
    for code, logs in (FAULTS | HARMLESS).items():
        for lines in logs:
            rig.reboot_keeping_nvml()
            rig.machine.log(*(line.replace(NIC, adapter_address(1)) for line in lines))
            assert rig.poll().codes() == ([code] if code in FAULTS else []), lines


def test_a_programs_warning_does_not_make_a_file_a_kernel_log():
    status, (finding,) = explain("WARNING: the disk is nearly full\nUncorrected memory errors: 0\n")

    assert (status, finding["code"]) == (87, "NotAKernelLog")


def test_a_crash_that_a_program_wrote_to_the_log_is_no_fault(rig):
    rig.machine.log(*x86(OOPS, IN_GPU), facility=1)

    assert rig.poll().codes() == []
    assert explain(f"[ 1.000000] ready\n12,1,2,-;{OOPS}\n12,2,3,-;RIP: 0010:{IN_GPU}")[0] == 0


@pytest.mark.parametrize(("apart", "expected"), [(28, 86), (3600, 0)])
def test_an_older_kernels_reports_of_one_lockup_add_up(apart, expected):
    report = x86(soft_lockup(22), IN_GPU)

    assert (
        explain("\n".join(f"[{500 + n * apart}.000000] {line}" for n in range(5) for line in report))[0]
        == expected
    )


def test_a_site_can_give_such_a_fault_a_remedy_or_ignore_it(tmp_path):
    builtin = {"GpuDriverCrash": "reboot", "HostMemoryError": "ignore", "OtherVendorGpuError": "ignore"}
    (tmp_path / "values.yaml").write_text(json.dumps({"agent": {"kernelLog": {"builtin": builtin}}}))
    lines = [*x86(OOPS, IN_GPU), f"EDAC MC0: 2 UE {DIMM}", f"{AMD} GPU reset begin!"]

    _, found = judged(lines, f"--values={tmp_path / 'values.yaml'}")

    assert (found["unhealthy"], "inconclusive" in found) == ({("GpuDriverCrash", "reboot")}, False)


def test_a_cause_whose_own_line_was_seen_adds_no_hold_that_would_outlast_the_reset(rig):
    rig.machine.log(xid_line(1, 95, "Uncontained"), aftermath(95))
    rig.poll().restart()
    rig.machine.log(aftermath(95))
    assert rig.poll().codes() == ["Xid95"]

    rig.machine.log(aftermath(95, gpu=2))
    assert rig.poll().codes() == ["EarlierFatalXid", "Xid95"]


def test_a_reset_ends_the_hold_for_an_earlier_xid():
    withdrawn = xid_line(1, 154, "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)")

    assert judged([aftermath(95), withdrawn])[0] == 0


def test_a_cause_that_was_seen_not_to_be_fatal_leaves_no_doubt():
    assert judged([xid_line(1, 145, "RLW_RXPIPE Nonfatal XC0 i0 Link 03 (0x1)"), aftermath(145)])[0] == 0


def test_the_firmware_of_a_card_with_no_rdma_port_holds_no_node(rig):
    rig.machine.log(*FAULTS["AdapterFirmwareFailed"][0])

    assert rig.poll().codes() == []
    assert [warning.code for warning in rig.warnings] == ["AdapterFirmwareFailed"]


@pytest.mark.parametrize("code", ["AdapterDriverCrash", "AdapterDriverLockup"])
def test_an_adapters_driver_holds_no_node_that_has_no_rdma_port(new_rig, code):
    rig = new_rig(ports=0).poll()
    rig.machine.log(*FAULTS[code][0])

    assert rig.poll().codes() == []
    assert [warning.code for warning in rig.warnings] == [code]


@pytest.mark.parametrize(
    ("name", "code"), [("bnxt-dead", "AdapterFirmwareFailed"), ("mlx5-crash", "AdapterDriverCrash")]
)
def test_an_adapters_fault_is_not_lost_when_the_log_is_read_before_the_ports(new_rig, name, code):
    rig = new_rig().inject(name)
    rig.loops.sources.reverse()

    assert rig.poll().poll().codes() == [code]


def test_hard_lockups_that_are_far_apart_are_separate_stalls():
    assert explain("\n".join(f"[{at}.000000] {line}" for at in (500, 90000) for line in HARD_LOCKUP))[0] == 0


@pytest.mark.parametrize(
    "lines",
    [
        x86(soft_lockup(130), IN_GPU),
        ["INFO: task train:77 blocked for more than 120 seconds.", "Call Trace:", f" {IN_GPU}"],
        ["Memory failure: 0x1f00a2: Sending SIGBUS to train:77 due to hardware memory corruption"],
        ["Memory failure: 0x1f00a2: forcibly killing train:77 because of failure to unmap corrupted page"],
        ["MCE: Killing train:77 due to hardware memory corruption fault at 7f0a"],
        ["i915 0000:29:00.0: [drm] GPU HANG: ecode 12:1:85dffffb, in train [77]"],
        ["i915 0000:29:00.0: [drm] train[77] context reset due to GPU hang"],
        [f"{AMD} [gfxhub] page fault (src_id:0 ring:24, for process train pid 77 thread train pid 77)"],
        [aftermath(95)],
    ],
)
def test_no_finding_names_a_process(lines):
    _, findings = explain("\n".join(map(FORMS["dmesg"], lines)))

    assert findings
    assert all("[removed]" in finding["evidence"] for finding in findings)
    assert "train" not in json.dumps(findings)


def test_another_vendors_error_leaves_the_condition_unknown_for_a_while(rig):
    rig.inject("amd-gpu-error").wait(500)
    assert (rig.status(Condition.XID), rig.reason(Condition.XID)) == ("Unknown", "OtherVendorGpuError")
    assert rig.codes() == []

    assert rig.wait(200).status(Condition.XID) == "False"
