"""The cases that tests/integration/views/test_doctor.py does not break for real."""

from base64 import b64encode

import pytest

from certs.issue import issue
from cli.doctor import admission, monitoring, nodes
from cli.doctor.monitoring import JOBS, Prometheus, Scraped
from cli.doctor.neighbours import judge_tolerations
from cli.doctor.protections import summarize
from cli.doctor.render import render
from cli.doctor.result import Diagnosis, failed, ok, skipped, warning
from cli.doctor.services import judge_images, judge_versions
from gpugate import __version__
from gpugate.api import names
from gpugate.api.report import ReportedWatch
from gpugate.config.metrics import MetricsSettings
from gpugate.config.root import Settings
from gpugate.config.services import TlsSettings
from gpugate.kube.election import Term
from gpugate.util.errors import GpugateError, InputError
from tests.unit.views.fleets import SETTINGS, fleet_of, healthy_node, text_of
from tests.unit.views.objects import GPU, NOW, container, held, pod, report

DAY = 86400
INJECTED = pod(
    {GPU: 1}, init=[container("gpugate-nvml", {}, env=[{"name": "GPUGATE_CHECK", "value": "nvml"}])]
)
SUSPENDED = {"spec": {}, "metadata": {"annotations": {"gpugate.io/skipped": '{"nvml": "cannot be pulled"}'}}}


def says(result):
    return f"{result.outcome}: {result.message} {' '.join(result.details)}"


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (INJECTED, "ok: a dry-run pod got nvml in 2 of 30 opted-in namespaces"),
        (
            "exceeded quota",
            "warning: a dry-run pod got nvml in 1 of 30 opted-in namespaces b: exceeded quota",
        ),
        ('failed calling webhook "preflight.gpugate.io"', "failed: the webhook call fails"),
        (SUSPENDED, 'failed: every check is left out in b b: {"nvml": "cannot be pulled"}'),
    ],
)
def test_one_namespace_that_works_does_not_hide_another(other, expected):
    assert expected in says(admission.judge_injection({"a": INJECTED, "b": other}, 30, SETTINGS, "gpugate"))


@pytest.mark.parametrize(
    ("host", "days", "spoilt", "expected"),
    [
        ("gpugate", 90, "", "ok: trusted"),
        ("gpugate", 5, "", "warning: the certificate expires in"),
        ("other", 90, "", "failed: the certificate is not for gpugate-webhook.gpugate.svc"),
        (
            "gpugate",
            90,
            "tls.key",
            "failed: the Secret gpugate-webhook-tls cannot be used: it has no tls.key",
        ),
        ("gpugate", 90, "ca.crt", "failed: the API server has no CA"),
    ],
)
def test_a_certificate_is_judged(host, days, spoilt, expected):
    files = issue([f"gpugate-webhook.{host}.svc"], now=NOW, validity=days * DAY).files()
    data = {name: "" if name == spoilt else b64encode(content).decode() for name, content in files.items()}
    configuration = {"webhooks": [{"clientConfig": {"caBundle": data["ca.crt"]}}]}
    result = admission.judge_certificate(
        configuration, {"data": data}, TlsSettings(source="secret"), "gpugate", NOW
    )
    assert expected in says(result)


def test_agents_fail_when_silent_or_not_ready_and_when_there_is_no_gpu_node():
    fleet = fleet_of(healthy_node("a"), healthy_node("b"), healthy_node("c", report(heartbeat=NOW - DAY)))
    result = nodes.judge_agents(fleet, {"a", "c"}, SETTINGS, "gpugate", NOW)
    assert result.details == ("b: no agent pod is ready", "c: silent for over 15m")
    assert nodes.judge_agents([], None, SETTINGS, "gpugate", NOW).outcome == "failed"


def test_nodes_with_one_trouble_share_one_line():
    fleet = fleet_of(
        *(healthy_node(f"n{i}", report(blind={"device": "no driver", "xid": "no driver"})) for i in range(9))
    )
    assert nodes.judge_watches(fleet).details == ("n0, n1, n2 and 6 more: device, xid: no driver",)


@pytest.mark.parametrize(
    ("pair", "expected"),
    [
        (
            healthy_node("n1", report(7)),
            "failed: the agent and Kubernetes disagree on 1 node n1: 7 seen, 8 advertised",
        ),
        (healthy_node("n1", report(0), offers={GPU: 0}), "failed"),
        (healthy_node("n1", report(4)), "warning: more GPUs are advertised than seen"),
        (
            healthy_node("n1", offers={GPU: 32}, labels={"nvidia.com/gpu.replicas": "4"}),
            "ok: 16 seen, 16 advertised",
        ),
        (healthy_node("n1", report(mig=8), offers={"nvidia.com/mig-3g.40gb": 16}), "ok: 16 seen"),
        (held("n1"), "ok: 8 seen, 8 advertised; 1 node with a fault left out (n1)"),
    ],
)
def test_gpus_seen_are_compared_with_gpus_advertised(pair, expected):
    assert expected in says(nodes.judge_gpus(fleet_of(healthy_node("a"), pair)))


def test_a_cluster_without_dcgm_gets_a_warning_with_the_line_that_turns_it_on():
    absent = ReportedWatch(name="dcgm", armed=False, applicable=False, reason="no answer")
    fleet = fleet_of(healthy_node("a", report().model_copy(update={"watches": (absent,)})))
    found = nodes.judge_dcgm(fleet, SETTINGS)
    assert (found.outcome, found.fix.endswith("--set dcgm.enabled=true")) == ("warning", True)
    assert nodes.judge_dcgm(fleet, Settings(checks={"dcgmDiag": {"enabled": False}})).outcome == "skipped"
    assert nodes.judge_watches(fleet).outcome == "ok"


@pytest.mark.parametrize(
    ("image", "toleration", "in_use", "outcome"),
    [
        ("nvidia/driver", {"operator": "Exists"}, True, "taint"),
        ("nvidia/driver", {"operator": "Exists", "effect": "NoExecute"}, False, "cordon"),
        ("nvidia/driver", {"key": names.UNHEALTHY_TAINT, "value": "true"}, False, "cordon"),
        ("nvidia/driver", {"key": names.UNHEALTHY_TAINT}, False, "taint"),
        ("nvidia/driver", {"key": names.UNHEALTHY_TAINT}, True, "failed"),
        ("log-shipper", {"key": "other"}, True, "taint"),
        ("mirror/nvidia/pytorch:25.01-py3", {"key": "other"}, True, "taint"),
        ("mirror/nvidia/k8s-device-plugin:v0.17", {"key": "other"}, True, "failed"),
        ("mirror/dcgm-exporter:4", {"key": "other"}, True, "failed"),
    ],
)
def test_tolerations_are_read_as_the_scheduler_reads_them(image, toleration, in_use, outcome):
    spec = {
        "containers": [{"image": image, "securityContext": {"privileged": True}}],
        "tolerations": [toleration],
    }
    daemon_set = {"metadata": {"name": "x", "namespace": "y"}, "spec": {"template": {"spec": spec}}}
    said = {
        "failed": "failed: ",
        "taint": "ok: nodes are held by the taint",
        "cordon": "ok: nodes are held by a cordon",
    }
    assert says(judge_tolerations([daemon_set], unverified_in_use=in_use)).startswith(said[outcome])


@pytest.mark.parametrize(("setting", "outcome"), [("auto", "warning"), (True, "failed"), (False, "skipped")])
def test_a_cluster_with_no_operator_is_judged_by_what_was_asked_for(setting, outcome):
    assert monitoring.judge_monitors(None, MetricsSettings(monitors=setting)).outcome == outcome


@pytest.mark.parametrize(
    ("scraped", "expected"),
    [
        (Scraped({}, {}, None), "no target in the job gpugate-webhook"),
        (Scraped(dict.fromkeys(JOBS, 1), {}, 16), "scrapes 1 of 2 agents"),
        (Scraped(dict.fromkeys(JOBS, 2), {}, None), "no count of the GPUs"),
        (Scraped(dict.fromkeys(JOBS, 2), {}, 0), "has 0 GPUs, and the cluster has 16"),
    ],
)
def test_green_targets_with_no_numbers_fail(scraped, expected):
    result = monitoring.judge_scrapes(scraped, agents=2, gpus=16)
    assert (result.outcome, expected in result.message) == ("failed", True)


@pytest.mark.parametrize("address", ["", "ftp://127.0.0.1", "http://127.0.0.1:port"])
def test_an_address_that_is_none_is_refused(address):
    with pytest.raises(InputError, match="--prometheus"):
        Prometheus(address)


def test_an_error_does_not_quote_the_password():
    with pytest.raises(GpugateError, match=r"no answer from http://127\.0\.0\.1:1:") as caught:
        Prometheus("http://user:hunter2@127.0.0.1:1/").read()
    assert "hunter2" not in str(caught.value)


def test_a_failure_is_shown_with_its_fix_and_a_bounded_list():
    checks = {"gpus": ok("8 seen"), "agents": failed("none", [f"n{i}" for i in range(50)], fix="start one")}
    lines = [line.strip() for line in text_of(render(Diagnosis(ok=False, checks=checks))).splitlines()]
    assert lines[-4:] == [
        "and 45 more; -o json lists them",
        "Fix: start one",
        "",
        "gpugate needs fixing: 1 passed, 1 failed.",
    ]


def test_watches_that_a_known_fault_makes_unavailable_do_not_fail():
    the_node, record = held("lost")
    record["status"] = report(blind={"device": "the GPU cannot be read"}).to_json()
    result = nodes.judge_watches(fleet_of(healthy_node("a"), (the_node, record)))
    assert says(result).startswith("ok: all watches that apply work on a; 1 node with a fault left out")


@pytest.mark.parametrize(
    ("labels", "home", "expected"),
    [
        ({}, "monitoring", "no Prometheus selects"),
        ({"release": "stack"}, "monitoring", None),
        ({"release": "stack"}, "graphs", "the NetworkPolicy may keep out"),
    ],
)
def test_a_prometheus_that_would_not_scrape_gpugate_is_noticed(labels, home, expected):
    selector = {"matchLabels": {"release": "stack"}}
    spec = {"podMonitorSelector": selector, "ruleSelector": selector}

    found = monitoring.judge_selectors(
        [{"metadata": {"name": "p", "namespace": home}, "spec": spec}], labels, SETTINGS, "gpugate"
    )

    assert expected in says(found) if expected else found is None


def test_parts_of_another_release_are_named():
    def running(name, agent, runner):
        the_node, record = healthy_node(name)
        record["status"] = report().replace(release=agent).to_json() | {"runner": {"release": runner}}
        return the_node, record

    current, leader = running("a", __version__, __version__), Term(holder="h", release=__version__)

    assert judge_versions(__version__, leader, fleet_of(current), runner_enabled=True).outcome == "ok"
    turned_off = fleet_of(running("a", __version__, ""))
    assert judge_versions(__version__, leader, turned_off, runner_enabled=False).outcome == "ok"
    fleet = fleet_of(current, running("b", "", "9.0.0"))
    mixed = judge_versions("9.0.0", Term(holder="h"), fleet, runner_enabled=True)
    assert (mixed.outcome, *mixed.details) == (
        "warning",
        f"{__version__}: this command; the agent on a; the runner on a",
        "9.0.0: the chart; the runner on b",
        "0.2.0 or earlier: the controller; the agent on b",
    )


@pytest.mark.parametrize(
    ("real_check", "verdict"),
    [
        (ok("passed"), "gpugate works"),
        (warning("no GPU is free", fix="wait"), "Nothing failed, but no GPU was checked"),
        (skipped("read only"), "Nothing failed, but no GPU was checked"),
    ],
)
def test_it_works_only_if_a_gpu_was_checked(real_check, verdict):
    text = text_of(render(Diagnosis(ok=True, checks={"realCheck": real_check})))

    assert text.splitlines()[-1].partition(":")[0] == verdict


def test_an_agent_that_has_let_go_of_the_driver_on_purpose_fails_nothing():
    released = report(gpus=0, blind={"device": "the driver is released", "dcgm": "the driver is released"})
    fleet = fleet_of(healthy_node("a"), healthy_node("upgrading", released.replace(driver_released=True)))

    results = [nodes.judge_watches(fleet), nodes.judge_gpus(fleet), nodes.judge_dcgm(fleet, SETTINGS)]

    assert [result.outcome for result in results] == ["ok"] * 3
    assert results[0].message.endswith("; 1 node with the driver released left out (upgrading)")
    assert (
        results[2].message
        == "a hostengine answers on a; 1 node with the driver released left out (upgrading)"
    )
    assert nodes.judge_dcgm(fleet[1:], SETTINGS).outcome == "skipped"


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("ImagePullBackOff", "failed: an image cannot be pulled for 2 pods a, b: no such image"),
        ("ErrImageNeverPull", "failed: "),
        ("ContainerCreating", "ok: no pull is failing for gpugate's 3 pods"),
    ],
)
def test_pods_that_cannot_pull_one_image_share_one_line(reason, expected):
    waiting = {"containerStatuses": [{"state": {"waiting": {"reason": reason, "message": "no such image"}}}]}
    statuses = {"a": waiting, "b": waiting, "unscheduled": {}}
    pods = [{"metadata": {"name": name}, "status": status} for name, status in statuses.items()]

    assert says(judge_images(pods, "gpugate")).startswith(expected)


def test_a_pool_that_has_no_node_turns_no_protection_on():
    settings = Settings(mode="observe", pools=[{"name": "a", "selector": {"typo": "a"}, "mode": "repair"}])

    summary = summarize(settings, opted_in=True, has_alert_rules=True, modes_in_use={settings.mode})

    assert ([line for line in summary.on if "pools" in line], len(summary.off)) == ([], 3)


@pytest.mark.parametrize("has_rules", [True, False])
@pytest.mark.parametrize("receivers", [[], [{"name": "ops", "url": "http://localhost/"}]])
def test_the_summary_names_only_the_ways_in_which_a_fault_is_really_told(receivers, has_rules):
    settings = Settings.model_validate({"notifications": {"receivers": receivers}})
    summary = summarize(settings, opted_in=True, has_alert_rules=has_rules)

    assert any("receivers" in line for line in summary.on) == bool(receivers)
    assert any("Prometheus" in line for line in summary.on) == has_rules
    assert any("Nobody" in line for line in summary.off) == (not receivers and not has_rules)
    assert all((*summary.on, *summary.off))


def test_a_paused_fleet_is_not_said_to_be_protected():
    settings = Settings(mode="repair")
    running = summarize(settings, opted_in=True, has_alert_rules=True)
    paused = summarize(settings, opted_in=True, has_alert_rules=True, paused=True)

    assert "A faulty node takes no new work" in running.on
    assert not [sentence for sentence in paused.on if "fault" in sentence]
    assert (paused.off[0].startswith("The fleet is paused"), paused.next_step) == (True, "gpugate resume")


def test_a_paused_node_is_named_as_an_exception():
    summary = summarize(Settings(), opted_in=True, has_alert_rules=True, exempt=["n1"])

    assert "A faulty node takes no new work (except the paused or opted-out n1)" in summary.on
    assert "An agent watches each GPU node, and a pod is told when its hardware fails" in summary.on


def test_a_lost_gpu_on_a_node_that_is_not_held_is_not_blamed_on_the_installation():
    lost = healthy_node("lost", report(blind={"device": "the GPU cannot be read"}), GpuDeviceFault="True")
    result = nodes.judge_watches(fleet_of(healthy_node("a"), lost))
    assert says(result).startswith("ok: all watches that apply work on a; 1 node with a fault left out")
