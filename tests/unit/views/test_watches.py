"""`status`, `why` and `doctor` agree on a watch that is starting, is in doubt or is unavailable."""

import pytest

from cli.doctor import nodes
from gpugate.api import names
from gpugate.api.causes import FailedCheck
from gpugate.api.findings import Finding
from monitor.agent.monitor import watch_report
from monitor.agent.watches.base import unavailable
from tests.unit.views.fleets import SETTINGS, fleet_of, healthy_node
from tests.unit.views.objects import gpunode, lifecycle, node, report
from tests.unit.views.test_status import shown, status_of
from tests.unit.views.test_why import about_node, told

WARMING_UP = Finding(
    code=names.DCGM_WARMING_UP, verdict="inconclusive", message="just set", condition=names.Condition.DCGM
)
OTHER_VENDOR = Finding(
    code="OtherVendorGpuError", verdict="inconclusive", message="amdgpu hangs", condition=names.Condition.XID
)


def with_watch(name, finding):
    return healthy_node("n1", report().replace(watches=(watch_report(name, [finding]),)))


def sends_to_doctor(pair):
    return "gpugate doctor" in [step.command for step in about_node(pair).advice]


def test_dcgms_first_minute_is_nothing_to_look_at():
    pair = with_watch("dcgm", WARMING_UP)

    assert ("all healthy" in shown(status_of(pair)), status_of(pair).gpus.healthy) == (True, 8)
    assert (about_node(pair).verdict, sends_to_doctor(pair)) == ("healthy", False)
    assert "note  the watch dcgm is still starting" in told(about_node(pair))
    assert nodes.judge_dcgm(fleet_of(pair), SETTINGS).outcome == "ok"


def test_another_vendors_error_is_not_called_an_unavailable_watch():
    pair = with_watch("kernel-log", OTHER_VENDOR)
    result = nodes.judge_watches(fleet_of(pair))

    for text in (told(about_node(pair)), shown(status_of(pair), width=200)):
        assert "the watch kernel-log has seen something that it cannot judge: amdgpu hangs" in text
        assert "not watching" not in text
    assert (about_node(pair).verdict, status_of(pair).gpus.unknown) == ("inconclusive", 8)
    assert (result.outcome, result.details) == ("warning", ("n1: amdgpu hangs",))


@pytest.mark.parametrize("has_fault", [False, True])
def test_why_sends_to_doctor_only_if_doctor_has_something_to_say(has_fault):
    pair = with_watch("device", unavailable("DriverReleased", "the agent has released the driver"))
    if has_fault:
        failed = FailedCheck(check="dcgm-diag", confirmed=True, remedy="reset")
        spec = lifecycle("NeedsHuman", failed_check=failed).to_json()
        pair = node(taints=[names.UNHEALTHY_TAINT]), gpunode() | {"spec": spec, "status": pair[1]["status"]}

    result = nodes.judge_watches(fleet_of(healthy_node("a"), pair))

    assert (result.outcome, sends_to_doctor(pair)) == (("ok", False) if has_fault else ("failed", True))
    assert result.message.endswith("1 node with an open incident left out (n1)") is has_fault
