import gzip
import json
import os

import pytest

from gpugate.config.dcgm import DcgmSettings
from gpugate.hardware.dcgm.dcgmi import DcgmUnavailable, Hostengine
from gpugate.hardware.dcgm.health import HealthReader, judge_health, judge_saved_health, read_health
from sandbox.hardware.faults import fault
from sandbox.hardware.hostengine import reports
from tests.unit.checks.explain import SAVED, explain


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


def test_a_failure_names_its_gpu_and_dcgms_warning_is_no_fault(machine, engine):
    fault("dcgm-health-failure").inject(machine, 3)
    fault("dcgm-health-warning").inject(machine, 4)
    failure, warning = Watch(engine.address, health_warm_up=0).findings()
    assert (failure.verdict, failure.remedy, failure.part.uuid) == ("unhealthy", "reset", machine.uuids()[3])
    assert "double-bit ECC error(s) in this GPU. Drain it" in failure.evidence
    assert (warning.verdict, warning.part.uuid) == ("healthy", machine.uuids()[4])


def test_an_older_engine_is_a_version_mismatch_although_the_status_does_not_say_so(machine, engine):
    machine.set({"dcgm.version": "3.3.9"})
    assert Watch(engine.address).codes() == ["DcgmVersionMismatch"]


def report(*texts, value="Failure", system="NVLINK system"):
    incidents = {f"gpu.0.dcgm_health.{n}": f"{value}|{system}|{text}" for n, text in enumerate(texts)}
    return reports.health({"gpus": "1", **incidents})


def remedies(text, tmp_path=None, values=None):
    options = []
    if values:
        (tmp_path / "values.yaml").write_text(json.dumps(values))
        options = ["--values", str(tmp_path / "values.yaml")]
    _, said = explain("dcgm-health", text, *options)
    return [finding["remedy"] for finding in json.loads(said) if finding["verdict"] == "unhealthy"]


HARMLESS = [
    "IMEX daemon status is -3 (not READY) Check IMEX installation, configuration, and connectivity.",
    "IMEX domain status is DEGRADED (1 of 2) Check IMEX installation.",
    "Detected 1 datalink layer CRC error counter NvLink errors on GPU 0's NVLink (should be 0) Run a test.",
    "Detected 1 nvlink_replay_error_count NvLink errors on GPU 0's NVLink which exceeds threshold of 1.",
    "GPU 0's NvLink link 3 is currently down Check DCGM and system logs for errors. Reset GPU.",
    "GPU 0: Fabric State is Not Started (1). Ensure that the FabricManager is running without errors.",
    "GPU 0: Fabric State is In Progress (2). Ensure that the FabricManager is running without errors.",
    "Detected XID 31 for GPU 0 Please consult the documentation for details of this XID.",
]
ERROR_71 = "Detected 3 {} NvLink errors on GPU 0's NVLink (should be 0) Run a field diagnostic on the GPU."
HARMLESS += [
    ERROR_71.format(f"{counter} counter")
    for counter in ("datalink layer recovery error", "link recovery successful events")
]
HARMLESS += [
    ERROR_71.format(f"nvlink_{kind}_error_count_total") for kind in ("replay", "flit_crc", "data_crc")
]
FAULTS = {
    ERROR_71.format("nvlink_recovery_error_count_total"): "wait",
    ERROR_71.format("link recovery failed events counter"): "reset",
    "GPU 0: Fabric State is Failed (4). Ensure that the FabricManager is running without errors.": "reset",
    "Detected 2 volatile double-bit ECC error(s) in GPU 0. Drain the GPU and reset it.": "reset",
    "GPU 0 had uncorrectable memory errors and row remapping failed. Reset the GPU.": "replace",
    "63 or more retired pages have been detected in GPU 0.  Run a field diagnostic on the GPU.": "replace",
    "GPU 0 fault may have left the OS in a bad state. Recovery action: 2 (NODE_REBOOT). Reboot.": "reboot",
    "GPU 0 has fallen off the bus Please re-seat the GPU, check for thermal and power issues.": "reboot",
    "GPU had an uncontained error (XID 95) Drain the GPU and reset it or reboot the node.": "reset",
}


@pytest.mark.parametrize("text", HARMLESS)
def test_what_healthy_nodes_report_is_a_warning_with_no_alert(text):
    verdict, said = explain("dcgm-health", report(text))
    assert verdict == "healthy" and "DcgmUnknownFailure" not in said and "DCGM reports a failure" in said


@pytest.mark.parametrize(("text", "remedy"), FAULTS.items())
@pytest.mark.parametrize("other", HARMLESS[2:5])
def test_one_incident_hides_no_other_wherever_dcgmi_cuts_the_line(text, remedy, other):
    for shift in range(0, 54, 3):
        padded = f"{other} {'x' * shift}."
        for texts in ([padded, text], [f"{'X' * shift} {text}", other]):
            findings = judge_saved_health(report(*texts), DcgmSettings(), {})
            assert [finding.remedy for finding in findings if finding.verdict == "unhealthy"] == [remedy], (
                texts
            )
            assert len(findings) == 2, texts


@pytest.mark.parametrize(
    "texts", [["Something new."], ["Detected XID 177 for GPU 0"], [HARMLESS[0], "Something new."]]
)
def test_an_unknown_failure_is_a_warning_unless_the_site_says_otherwise(texts, tmp_path):
    verdict, said = explain("dcgm-health", report(*texts))
    assert verdict == "healthy" and "DcgmUnknownFailure" in said

    strict = {"dcgm": {"healthSystems": {"NVLink": {"verdict": "unhealthy", "remedy": "reboot"}}}}
    assert remedies(report(*texts), tmp_path, strict) == ["reboot"]


def test_a_failure_with_no_details_is_an_unknown_one():
    verdict, said = explain("dcgm-health", '{"body": {"Overall Health": {"value": "Failure"}}}')
    assert verdict == "healthy" and "DcgmUnknownFailure" in said


@pytest.mark.parametrize(
    ("text", "value", "values", "expected"),
    [
        ("Detected XID 119 for GPU 0", "Failure", None, ["reset"]),
        ("Detected XID 119 for GPU 0", "Failure", {"agent": {"kernelLog": {"xids": {"119": "ignore"}}}}, []),
        ("Detected XID 62 for GPU 0", "Warning", None, ["reset"]),
        (
            "Detected XID 43 for GPU 0",
            "Warning",
            {"agent": {"kernelLog": {"xids": {"43": "wait"}}}},
            ["wait"],
        ),
        (
            "Detected 1 volatile double-bit ECC error(s) in GPU 0. (triggered by XID 48: DBE)",
            "Failure",
            {"agent": {"kernelLog": {"xids": {"48": "ignore"}}}},
            [],
        ),
        (HARMLESS[0], "Failure", {"dcgm": {"errors": {"122": {"verdict": "unhealthy"}}}}, ["reset"]),
        (
            "Fabric State is Failed",
            "Failure",
            {"dcgm": {"healthSystems": {"nvlink": {"verdict": "healthy"}}}},
            [],
        ),
    ],
)
def test_gpugates_own_policy_and_the_sites_decide(text, value, values, expected, tmp_path):
    assert remedies(report(text, value=value), tmp_path, values) == expected


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_saved_copy_of_several_reports_reads_like_the_last(saved):
    faulty = report(*FAULTS)
    assert explain("dcgm-health", saved(f"{report()}\n{faulty}")) == explain("dcgm-health", faulty)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("Error: Health watches not enabled.", "not enabled"),
        ("| Overall Health  | Healthy |", "with -j"),
        (gzip.compress(b"{}"), "gzip"),
    ],
)
def test_what_is_no_report_is_inconclusive_with_its_cause(text, cause):
    verdict, said = explain("dcgm-health", text)
    assert verdict == "inconclusive" and cause in said


@pytest.mark.parametrize("text", ["", "Error: no", '{"body": {', '{"body": []}', '{"other": 1}'])
def test_output_that_cannot_be_read_is_never_healthy(text):
    with pytest.raises(DcgmUnavailable, match="cannot read"):
        read_health(text, Hostengine("", {}))


def test_a_fault_is_found_behind_many_warnings_and_before_a_report_that_is_cut_short():
    many = report(" ".join([HARMLESS[2]] * 300), "Detected XID 74 for GPU 0")

    assert remedies(many + report(*HARMLESS)[:-40]) == ["reset"]
