"""DCGM's health watch in the agent, against an engine that latches Xids and fails healthy nodes."""

import pytest
from prometheus_client import CollectorRegistry

from gpugate.api.names import Condition
from monitor.agent.metrics import AgentMetrics


def xid_warnings(rig):
    return [warning for warning in rig.warnings if warning.code.startswith("Xid")]


def test_the_noise_of_a_healthy_node_is_no_fault_and_hides_none(watched):
    rig = watched()
    for name in ("imex-off", "nvlink-error-once", "fabric-starting", "xid-13"):
        rig.inject(name)
    assert rig.wait(1000).status(Condition.DCGM) == "False"

    (fault,) = rig.inject("dcgm-fabric-failed").wait(30).faults()
    assert (fault.code, fault.part.uuid) == ("DcgmNvlinkFailure", rig.machine.uuids()[2])


def test_an_unknown_failure_is_counted_for_the_alert_and_holds_no_node(watched):
    rig, registry = watched(), CollectorRegistry()
    registry.register(AgentMetrics(rig.monitor, []))

    assert rig.inject("dcgm-unknown-failure").wait(1000).faults() == ()
    assert registry.get_sample_value("gpugate_dcgm_unknown_failures") == 1
    assert "DcgmUnknownFailure" in {warning.code for warning in rig.warnings}

    rig.clear("dcgm-unknown-failure").poll()
    assert registry.get_sample_value("gpugate_dcgm_unknown_failures") == 0


def test_an_xid_that_the_site_ignores_is_ignored_from_dcgm_too(watched):
    assert watched(kernelLog={"xids": {"119": "ignore"}}).inject("xid-119").wait(100).faults() == ()


def test_an_xid_that_dcgm_lists_from_before_the_install_holds_nothing_and_is_mentioned_once(watched):
    rig = watched()
    rig.stop()
    rig.machine.set({"gpu.2.xid": 119})
    rig.start(None)
    assert rig.wait(100).wait(100).faults() == ()
    rig.restart()
    (warning,) = xid_warnings(rig.wait(100))
    assert (warning.code, warning.part.uuid) == ("Xid119", rig.machine.uuids()[2])
    assert "when gpugate first asked" in warning.message

    rig.machine.set({"gpu.3.xid": 119})
    assert rig.wait(100).codes() == ["Xid119"]


def test_a_harmless_xid_is_told_once_by_the_kernel_log_and_not_again_after_a_restart(watched):
    rig = watched().inject("xid-94").wait(100)
    rig.restart()

    (warning,) = xid_warnings(rig.wait(100))
    assert (warning.code, warning.condition) == ("Xid94", Condition.XID)


def test_without_a_kernel_log_dcgm_tells_a_harmless_xid_once_and_not_by_its_own_gpu_number(watched):
    rig = watched()
    rig.stop()
    rig.machine.kernel_log.unlink()
    rig.restart()
    rig.poll().machine.set({"gpu.2.xid": 94})
    rig.wait(100).restart()

    (warning,) = (warning for warning in xid_warnings(rig.wait(100)) if warning.condition is Condition.DCGM)
    assert (
        warning.message == "DCGM reports a warning: Xid 94: a memory error was contained to one application"
    )
    assert warning.evidence.startswith("Detected XID 94 for this GPU ")
    assert warning.part.uuid == rig.machine.uuids()[2]


@pytest.mark.parametrize("logged", [True, False], ids=["in-the-log", "only-dcgm-knows"])
def test_an_xid_that_dcgm_has_latched_is_one_fault_and_does_not_outlast_the_reset(watched, logged):
    rig = watched()
    if logged:
        rig.inject("xid-119")
    else:
        rig.machine.set({"gpu.2.xid": 119})

    (fault,) = rig.wait(100).faults()
    assert (fault.code, fault.condition) == ("Xid119", Condition.XID if logged else Condition.DCGM)
    rig.restart()
    assert rig.wait(100).codes() == ["Xid119"]

    rig.reset_gpus()
    assert rig.wait(100).faults() == ()
    rig.inject("dcgm-down").poll().clear("dcgm-down").restart()
    assert rig.wait(100).faults() == ()


def test_the_same_xid_counts_again_once_the_engine_has_forgotten_it(watched):
    rig = watched()
    rig.machine.set({"gpu.2.xid": 119})
    assert rig.poll().codes() == ["Xid119"]
    rig.machine.set({"gpu.2.xid": None})
    rig.reboot()
    assert rig.wait(100).faults() == ()

    rig.machine.set({"gpu.2.xid": 119})

    assert rig.poll().codes() == ["Xid119"]


def test_new_nvlink_errors_are_a_fault_that_ends_when_they_stop(watched):
    rig = watched().inject("nvlink-error-once")

    (fault,) = rig.inject("dcgm-nvlink-recovering").wait(30).faults()
    assert (fault.code, fault.remedy) == ("DcgmNvlinkFailure", "wait")

    assert rig.clear("dcgm-nvlink-recovering").wait(30).faults() == ()
