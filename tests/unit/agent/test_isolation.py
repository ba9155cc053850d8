"""One thing that hangs or breaks takes nothing else with it."""

import os
import threading
import time

import pytest

from gpugate.api.names import Condition
from gpugate.util.errors import GpugateError
from monitor.agent.cluster import release_reason, view_gpunode
from monitor.agent.publish.loop import Allowance
from monitor.agent.sources import nvml
from monitor.agent.state import State, load_state, newest, save_state
from monitor.agent.watches.vitals import PowerWatch
from sandbox.hardware.sysfs import write
from sandbox.shell import wait_for

DEVICE, _, THERMAL, POWER, _, XID, DCGM, RDMA, _ = Condition


def test_a_hung_driver_is_a_fault_and_no_second_process_joins_a_stuck_one(new_rig, monkeypatch):
    rig = new_rig().poll()
    rig.loops.nvml._settings = rig.settings.agent.nvml.model_copy(update={"deadline": 0.1})
    worker = rig.loops.nvml._worker
    with monkeypatch.context() as patch:
        patch.setattr(nvml._Worker, "end", lambda self: False)  # as in uninterruptible sleep
        rig.inject("nvml-hang").poll().clear("nvml-hang").poll()
        assert (rig.codes(), rig.status(THERMAL)) == (["NvmlHung"], "Unknown")
        assert rig.loops.nvml._worker is None

    rig.loops.nvml._settings = rig.settings.agent.nvml
    assert rig.poll().status(DEVICE) == "False"
    assert worker.process.returncode is not None


def test_a_crash_in_nvml_is_unknown_and_is_recovered_from(rig):
    rig.machine.set({"driver.crash": 1})
    assert (rig.poll().status(DEVICE), rig.reason(DEVICE)) == ("Unknown", "NvmlCrashed")

    rig.machine.set({"driver.crash": None})
    assert rig.poll().status(DEVICE) == "False"


def test_a_watch_that_raises_affects_only_itself(rig, monkeypatch):
    monkeypatch.setattr(PowerWatch, "judge_gpu", lambda *_: 1 / 0)

    rig.inject("overheat").wait(5)

    assert (rig.reason(POWER), rig.status(THERMAL)) == ("WatchFailed", "True")


def test_a_read_that_blocks_is_unknown_and_delays_no_other_source(new_rig):
    rig, unblock = new_rig(), threading.Event()
    (rdma,) = (source for source in rig.loops.sources if source.name == "rdma")
    rdma.read, rdma.deadline = unblock.wait, 0.05
    rig.loops.start()

    rig.inject("xid-119")
    wait_for("the Xid", lambda: rig.status(XID) == "True", every=0.01)
    wait_for("the stall", lambda: rig.loops.check_deadlines() or rig.status(RDMA), every=0.01)

    assert rig.reason(RDMA) == "ReadStalled"
    rig.loops.stop()
    unblock.set()
    rig.inject("xid-13")  # wakes the log's reader
    wait_for(
        "the threads to end", lambda: not any(thread.is_alive() for thread in rig.loops._threads), every=0.01
    )


def test_a_file_on_the_host_makes_the_agent_release_the_driver_even_in_a_hung_call(rig):
    with pytest.raises(GpugateError, match="in use"):
        rig.machine.reset_gpus()
    rig.inject("nvml-hang")
    threading.Timer(0.1, write, [rig.machine.root / "run/gpugate", {"release-driver": ""}]).start()

    assert rig.poll().report().driver_released
    rig.machine.reset_gpus()
    assert rig.codes() == []


def test_a_library_that_was_replaced_is_loaded_anew(rig):
    old = rig.loops.nvml._worker.process
    os.utime(rig.machine.libraries / "libnvidia-ml.so.1", (0, time.time() + 5))

    assert rig.poll().status(DEVICE) == "False"
    assert old.returncode is not None


@pytest.mark.parametrize(
    ("labels", "released"),
    [
        ({"nvidia.com/gpu-driver-upgrade-state": "pod-restart-required"}, True),
        ({"nvidia.com/gpu.deploy.device-plugin": "paused-for-driver-upgrade"}, True),
        ({"nvidia.com/gpu.deploy.dcgm": "paused-for-mig-change"}, True),
        ({"nvidia.com/gpu-driver-upgrade-state": "upgrade-required"}, False),
        ({"nvidia.com/gpu-driver-upgrade-state": "upgrade-failed"}, False),
        ({"nvidia.com/gpu.deploy.dcgm": "true"}, False),
    ],
)
def test_the_driver_is_released_only_while_the_gpu_operator_works_on_it(labels, released):
    assert bool(release_reason(labels)) is released


def test_dcgm_is_watched_where_an_engine_answers(engine, watched):
    rig = watched()

    assert rig.inject("dcgm-health-warning", 0).wait(30).status(DCGM) == "False"
    (finding,) = rig.inject("dcgm-health-failure").wait(30).faults()
    assert (finding.condition, finding.part.uuid) == (DCGM, rig.machine.uuids()[2])
    assert rig.clear("dcgm-health-failure").inject("dcgm-down").wait(100).status(DCGM) == "True"
    assert rig.clear("dcgm-down").wait(30).status(DCGM) == "False"

    engine.shutdown()
    engine.server_close()
    assert (rig.wait(100).status(DCGM), rig.reason(DCGM)) == ("Unknown", "DcgmUnreachable")


def test_a_hostengine_that_never_answered_is_nothing_to_watch(new_rig):
    assert new_rig(dcgm={"addresses": ["127.0.0.1:1"]}).poll().reason(DCGM) == "NothingToWatch"


def test_nothing_is_called_healthy_before_it_has_been_looked_at_for_long_enough(new_rig):
    rig = new_rig().inject("overheat")
    assert rig.monitor.conditions() == {}

    assert (rig.poll().status(POWER), rig.status(THERMAL)) == ("False", None)
    assert rig.poll(3).status(THERMAL) == "True"


@pytest.mark.parametrize("content", ["", "{", '{"version": 2}', '{"report": 5}'])
def test_a_state_file_that_cannot_be_used_gives_way_to_the_report(rig, tmp_path, content):
    (tmp_path / "state").write_text(content)
    report = rig.inject("xid-119").poll().report()

    rig.stop()
    rig.start(newest(load_state(tmp_path / "state"), report))

    assert rig.codes() == ["Xid119"]


def test_the_newer_of_file_and_report_wins(rig, tmp_path):
    older, newer = rig.monitor.state(1), rig.inject("xid-119").poll().monitor.state(2)
    save_state(tmp_path / "new/state", newer)

    assert newest(load_state(tmp_path / "new/state"), older.report) == newer
    assert newest(older, newer.report) == State(report=newer.report, baselines=older.baselines)


def test_a_gpunode_that_cannot_be_read_gives_no_instructions():
    view = view_gpunode({"metadata": {"uid": "a"}, "spec": {"acknowledged": 5}, "status": {"gpus": "x"}})

    assert (view.uid, view.instructions.acknowledged, view.report.gpus) == ("a", (), ())


def test_an_allowance_gives_a_burst_and_then_a_trickle():
    allowance, spent = Allowance(burst=3, interval=10), []
    for now in range(35):
        if not allowance.delay(now):
            allowance.spend(now)
            spent.append(now)

    assert spent == [0, 1, 2, 10, 20, 30]


def test_a_driver_that_is_slow_to_close_is_neither_hung_nor_released(rig, monkeypatch):
    rig.loops.nvml.release("a reset")
    with monkeypatch.context() as patch:
        patch.setattr(nvml._Worker, "end", lambda self: False)
        assert (rig.poll().status(DEVICE), rig.report().driver_released) == ("Unknown", False)

    assert rig.poll().report().driver_released


def test_a_long_log_is_read_to_its_end_before_anything_is_called_healthy(new_rig):
    rig = new_rig()
    rig.machine.log(*["usb 1-1: ready"] * 1500)
    rig.inject("mlx5-dead")

    assert (rig.poll().status(XID), rig.status(RDMA)) == (None, None)
    assert (rig.poll().status(XID), rig.status(RDMA)) == ("False", "True")


def test_dcgm_is_not_asked_until_a_gpu_is_known_to_tell_its_engine_by(new_rig):
    rig = new_rig(dcgm={"addresses": ["127.0.0.1:1"]}).inject("driver-unloaded")

    assert rig.poll().reason(DCGM) == "NoGpus"
