import os

import pytest

from gpugate.core.settings.dcgm import DcgmSettings
from gpugate.hardware.dcgm.dcgmi import DcgmUnavailable, Hostengine
from gpugate.hardware.dcgm.health import HealthReader, HealthReading, judge_health, read_health
from sandbox.hardware.faults import fault


class Watch:
    def __init__(self, address, **settings):
        self.now = 0
        self.settings = DcgmSettings(addresses=[address], **settings)
        self.reader = HealthReader(self.settings, node_ip="", clock=lambda: self.now)

    def findings(self):
        return judge_health(self.reader.read(), self.settings)

    def codes(self):
        return [finding.code for finding in self.findings()]


@pytest.fixture(autouse=True)
def dcgmi_on_path(machine, monkeypatch):
    monkeypatch.setenv("PATH", f"{machine.programs}{os.pathsep}{os.environ['PATH']}")


def test_watches_are_set_count_after_a_minute_and_are_set_again_after_a_restart(machine, engine):
    watch = Watch(engine.address)
    assert watch.codes() == ["DcgmWarmingUp"]
    watch.now = 61
    assert watch.codes() == []
    fault("dcgm-down").inject(machine, 0)
    assert watch.codes() == ["DcgmUnreachable"]
    fault("dcgm-down").clear(machine, 0)
    machine.reboot()
    assert watch.codes() == ["DcgmWarmingUp"]


def test_a_failure_names_its_gpu_and_a_warning_is_only_a_remark(machine, engine):
    fault("dcgm-health-failure").inject(machine, 3)
    fault("dcgm-health-warning").inject(machine, 4)
    failure, warning = Watch(engine.address, health_warm_up=0).findings()
    assert (failure.verdict, failure.remedy, failure.part.uuid) == ("unhealthy", "reset", machine.uuids()[3])
    assert "double-bit ECC error(s) in this GPU. Drain it" in failure.evidence
    assert (warning.verdict, warning.part.uuid) == ("healthy", machine.uuids()[4])


def judged(body, **settings):
    reading = HealthReading(read_health(f'{{"body": {body}}}', Hostengine("", {})))
    return [(f.verdict, f.remedy, f.evidence) for f in judge_health(reading, DcgmSettings(**settings))]


SWITCH = """{"Overall Health": {"value": "Failure"}, "Switch": {"children": {"2": {"value": "Failure",
  "children": {"Errors": {"children": {"Thermal system": {
  "value": "Failure", "overflow": ["too", "hot"]}}}}}}}}"""


def test_a_failure_of_another_part_counts_and_can_be_overridden():
    assert judged(SWITCH) == [("unhealthy", "wait", "Switch 2: too hot")]
    assert judged(SWITCH, healthSystems={"Thermal": {"verdict": "healthy"}})[0][:2] == ("healthy", "none")


def test_a_failure_with_no_details_is_still_a_failure():
    assert judged('{"Overall Health": {"value": "Failure"}}')[0][0] == "unhealthy"


@pytest.mark.parametrize("text", ["", "Error: no", '{"body": {', '{"body": []}', '{"other": 1}'])
def test_output_that_cannot_be_read_is_never_healthy(text):
    with pytest.raises(DcgmUnavailable, match="cannot read"):
        read_health(text, Hostengine("", {}))
