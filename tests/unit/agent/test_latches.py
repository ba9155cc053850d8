import os
import threading
import time

import pytest

from gpugate.api.names import Condition
from gpugate.api.report import Acknowledgement
from gpugate.hardware.kernel_log.reader import LogReader
from sandbox.hardware.faults.kernel_log import xid_line

XID = Condition.XID


def rule(remedy, **more):
    found = {"name": "BadFan", "pattern": r"fan (?P<pci>\S+) stopped", "condition": "GpuThermalFault"}
    return {"kernelLog": {"rules": [found | {"remedy": remedy} | more]}}


def test_an_acknowledged_line_never_returns_but_a_new_one_counts(rig):
    (old,) = rig.inject("xid-119").poll().faults()
    ack = Acknowledgement(key=old.key, through=old.last_seen)
    rig.monitor.acknowledge([ack])
    rig.restart()
    assert rig.poll().status(XID) == "False"

    rig.inject("xid-119").poll().monitor.acknowledge([ack])
    assert rig.status(XID) == "True"


def test_a_fault_that_recurred_during_the_reset_is_not_acknowledged(rig):
    (old,) = rig.inject("xid-119").poll().faults()

    rig.inject("xid-119").poll().monitor.acknowledge([Acknowledgement(key=old.key, through=old.last_seen)])

    assert [(finding.since, finding.last_seen) for finding in rig.faults()] == [(old.since, rig.now)]


def test_lines_written_while_the_agent_was_down_count_also_in_a_new_boot(rig):
    rig.inject("xid-13").inject("xid-13").poll().restart()
    assert rig.inject("xid-119").poll().codes() == ["Xid119"]

    rig.reboot()
    assert rig.inject("xid-149").poll().codes() == ["Xid149"]


def test_the_very_first_start_skips_lines_that_a_reset_may_have_cured(new_rig):
    rig = new_rig()
    rig.machine.kernel_log.write_text(f"4,0,5000000,-;{xid_line(0, 62, 'an hour ago')}\n")

    assert rig.inject("xid-119").poll().codes() == ["Xid119"]


def test_the_driver_withdrawing_its_request_ends_only_that_gpus_reset_latches(rig):
    rig.inject("xid-119").inject("reset-required").inject("fallen-off-bus").inject("xid-119", 0).poll()

    rig.clear("reset-required").poll()

    assert [(finding.code, finding.part.pci[5:7]) for finding in rig.faults()] == [
        ("Xid79", "34"),
        ("Xid119", "18"),
    ]


def test_a_failed_initialisation_ends_when_the_gpu_answers(new_rig):
    rig = new_rig().inject("gpu-missing")
    rig.machine.log("NVRM: GPU 0000:34:00.0: RmInitAdapter failed! (0x62:0x40:2168)")
    assert rig.poll().poll().codes() == ["GpuInitFailed"]

    assert rig.clear("gpu-missing").poll().poll().codes() == []


def test_a_fault_that_needs_a_new_gpu_outlives_a_reboot_but_not_the_gpu(rig):
    rig.machine.log(xid_line(2, 54, "Auxiliary power is not connected"))
    rig.poll().reboot()
    assert rig.poll().codes() == ["Xid54"]

    rig.machine.set({"gpu.2.uuid": "GPU-new"})
    rig.reboot()
    assert rig.poll().codes() == []


@pytest.mark.parametrize(("accept", "codes"), [(False, []), (True, ["Xid119"])])
def test_a_line_from_user_space_counts_only_in_a_drill(new_rig, accept, codes):
    rig = new_rig(agent={"kernelLog": {"acceptUserLines": accept}})

    rig.machine.log(xid_line(2, 119, "Timeout"), facility=1)

    assert rig.poll().codes() == codes


def test_nvml_events_stand_in_for_a_log_that_cannot_be_read(new_rig):
    rig = new_rig()
    rig.machine.kernel_log.unlink()
    assert rig.poll().poll().status(XID) == "False"
    (log,) = (watch for watch in rig.report().watches if watch.name == "kernel-log")
    assert not log.armed
    assert "/dev/kmsg" in log.reason

    rig.machine.set({"gpu.1.xid": 13, "gpu.1.xid_count": 1, "gpu.2.xid": 119, "gpu.2.xid_count": 1})
    assert [(finding.code, finding.part.uuid) for finding in rig.poll().faults()] == [
        ("Xid119", rig.machine.uuids()[2])
    ]


def test_with_neither_log_nor_events_xids_are_unknown(new_rig):
    rig = new_rig()
    rig.machine.kernel_log.unlink()
    rig.machine.set({"gpu.event_types": 0})

    assert (rig.poll().status(XID), rig.reason(XID)) == ("Unknown", "KernelLogUnreadable")


def test_an_operators_rule_raises_its_condition_and_a_wait_clears_by_itself(new_rig):
    rig = new_rig(agent=rule("wait", message="a fan has stopped")).poll()

    rig.machine.log("hwmon: fan 0000:34:00.0 stopped")

    (finding,) = rig.poll().faults()
    assert (finding.message, finding.part.uuid) == ("a fan has stopped", rig.machine.uuids()[2])
    assert (rig.poll(590).status(Condition.THERMAL), rig.reason(Condition.THERMAL)) == ("True", "BadFan")
    assert rig.poll(20).status(Condition.THERMAL) == "False"


def test_a_flood_of_faults_on_ever_new_parts_is_bounded(rig):
    rig.machine.log(
        *(f"NVRM: Xid (PCI:{n:04x}:01:00): 119, Timeout" for n in range(900)), xid_line(0, 79, "gone")
    )

    assert len(rig.poll().faults()) == 33
    assert rig.reason(XID) == "Xid79"
    assert len(rig.monitor.conditions()[XID].message) < 1600


@pytest.mark.parametrize("kind", ["file", "fifo"])
def test_the_reader_wakes_for_a_record_that_arrives_in_pieces(tmp_path, kind):
    path = tmp_path / "kmsg"
    path.touch() if kind == "file" else os.mkfifo(path)
    reader = LogReader(path)
    with path.open("ab", buffering=0) as writer:
        writer.write(b" DEVICE=+pci:0\n4,7,1500000,-,caller=T1;two\\x0a")
        assert reader.read() == []
        reader.wait(0)
        threading.Timer(0.05, writer.write, [b"lines\n"]).start()
        deadline = time.monotonic() + 60
        while not (records := reader.read()):
            reader.wait(60)
        assert time.monotonic() < deadline
    reader.close()

    assert [(record.sequence, record.uptime, record.text) for record in records] == [(7, 1.5, "two\nlines")]


def test_the_reader_goes_on_after_the_kernel_overwrote_records(rig, monkeypatch):
    errors, read = [BrokenPipeError()], os.read

    def overrun(descriptor, size):
        if size == 8192 and errors:
            raise errors.pop()
        return read(descriptor, size)

    monkeypatch.setattr(os, "read", overrun)

    assert rig.inject("xid-119").poll().codes() == ["Xid119"]
    assert [warning.code for warning in rig.warnings] == ["KernelLogOverrun"]
