"""One working installation, in which each test breaks one thing and repairs it again."""

import json
import os
import time
from base64 import b64encode
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from certs.issue import issue
from gpugate import __version__
from gpugate.api import names
from gpugate.kube.client import GPUNODES, NAMESPACES, NODES, namespaced
from sandbox.cluster import GPU, NAMESPACE
from sandbox.hardware.faults import fault
from sandbox.paths import run_dir
from sandbox.processes import python
from sandbox.shell import free_port, wait_for
from tests.integration.views.commands import as_json, gpugate, user_with
from tests.integration.webhook.serving import CONFIGURATION_PATH, HOST, SECRET_PATH
from tests.unit.monitoring.programs import program

POD_MONITORS = "podmonitors.monitoring.coreos.com"


@pytest.fixture(scope="module")
def site(shared_cluster):
    cluster, address, port = shared_cluster, f"127.0.0.1:{free_port()}", free_port()
    machine = cluster.add_machine("h100")
    cluster.add_node("h100", machine=machine)
    engine = cluster.processes.spawn(
        "hostengine", python("sandbox.hardware.hostengine", machine.root, f"--listen={address}")
    )
    values = {
        "dcgm": {"addresses": [address], "healthWarmUp": 0},
        "agent": {"dcgm": {"interval": 1}, "nvml": {"retry": 1}},
        "controller": {"leaseDuration": 5},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{machine.programs}{os.pathsep}{os.environ['PATH']}")
        agent = cluster.start_service("agent", values, node="h100", wait=False)
    cluster.route_webhook(port)
    site = SimpleNamespace(
        cluster=cluster,
        api=cluster.api,
        machine=machine,
        agent=agent,
        controller=cluster.start_service("controller", values, wait=False),
        webhook=cluster.start_service("webhook", values, port=port),
        team=cluster.create_namespace(labels={names.PREFLIGHT_LABEL: names.PREFLIGHT_ENABLED}),
    )
    try:
        until_failing(site)
        yield site
    finally:
        engine.kill()
        cluster.delete_namespace(site.team)
        cluster.reset()


def checks(site, *flags):
    return as_json(site.cluster.kubeconfig, "doctor", *flags)["checks"]


def until_failing(site, *expected, flags=()):
    """Waits until these checks fail, and no others. Returns what the first of them says."""
    deadline = time.monotonic() + 40
    while True:
        found = checks(site, *flags)
        failures = {name: check for name, check in found.items() if check["outcome"] == "failed"}
        if set(failures) == set(expected) or time.monotonic() > deadline:
            break
        time.sleep(0.3)
    assert set(failures) == set(expected), json.dumps(found, indent=1)
    assert all(check["fix"] for check in failures.values())
    return " ".join([found[expected[0]]["message"], *found[expected[0]]["details"]]) if expected else ""


@contextmanager
def stopped(service):
    service.process.kill()
    try:
        yield
    finally:
        service.process.start()
        service.wait_until_ready()


def test_a_working_installation_passes_and_is_left_as_it_was(site):
    result = gpugate(site.cluster.kubeconfig, "doctor")
    assert result.exit_code == 0
    assert "a dry-run pod got nvml, dcgm-diag, nccl-loopback" in result.output
    assert "8 seen, 8 advertised" in result.output
    assert f"every part is {__version__}" in result.output
    assert "Still off:\n  Nobody would be told of a fault" in result.output
    assert "Next step: add a receiver" in result.output
    assert "\x1b" not in result.output
    assert site.api.get(namespaced(site.team, "pods"))["items"] == []


def test_injection_warns_when_no_namespace_has_opted_in(site):
    def label(value):
        site.api.patch(f"{NAMESPACES}/{site.team}", {"metadata": {"labels": {names.PREFLIGHT_LABEL: value}}})

    label(None)
    result = gpugate(site.cluster.kubeconfig, "doctor")
    label(names.PREFLIGHT_ENABLED)
    assert result.exit_code == 0
    assert "warn  injection      no namespace has opted in" in result.output
    assert "Fix: kubectl label namespace" in result.output
    assert "Next step: kubectl label namespace" in result.output


def test_a_dead_webhook_and_its_spoilt_certificate_fail(site):
    def store(identity):
        data = {name: b64encode(content).decode() for name, content in identity.files().items()}
        site.api.patch(SECRET_PATH, {"data": data})

    with stopped(site.webhook):
        assert f"would run unchecked in {site.team}" in until_failing(site, "injection")
        store(issue([HOST], now=time.time(), validity=10**7))
        assert "does not trust" in until_failing(site, "certificate", "injection")
        store(issue([HOST], now=time.time() - 10**6, validity=1000))
        assert "expired" in until_failing(site, "certificate", "injection")
    until_failing(site)


def test_a_missing_webhook_configuration_fails(site):
    site.api.delete(CONFIGURATION_PATH)
    assert "no MutatingWebhookConfiguration" in until_failing(site, "certificate", "injection")
    site.cluster.route_webhook(site.webhook.port)
    until_failing(site)


def test_a_gpu_node_without_an_agent_fails(site):
    site.cluster.add_node("forgotten")
    assert "forgotten: no agent has ever reported" in until_failing(site, "agents")
    site.api.delete(f"{NODES}/forgotten")
    site.api.delete(f"{GPUNODES}/forgotten")


@pytest.mark.parametrize(("name", "check"), [("dcgm-down", "dcgm"), ("driver-unloaded", "watches")])
def test_an_agent_that_cannot_see_fails(site, name, check):
    fault(name).inject(site.machine, 0)
    try:
        assert "h100: " in until_failing(site, check)
    finally:
        fault(name).clear(site.machine, 0)
    until_failing(site)


def test_fewer_gpus_advertised_than_seen_fails(site):
    def advertise(count):
        site.api.patch(f"{NODES}/h100/status", {"status": {"allocatable": {GPU: str(count)}}})

    advertise(7)
    assert "h100: 8 seen, 7 advertised" in until_failing(site, "gpus")
    advertise(8)


def test_a_node_that_offers_only_gpus_under_an_unknown_name_is_named(site):
    site.api.create(NODES, {"metadata": {"name": "odd"}, "status": {"capacity": {"nvidia.com/h200": "8"}}})
    try:
        found = as_json(site.cluster.kubeconfig, "doctor")["checks"]["resourceNames"]
    finally:
        site.api.delete(f"{NODES}/odd")

    assert (found["outcome"], found["details"]) == ("warning", ["nvidia.com/h200 on odd"])


def test_a_driver_that_does_not_tolerate_the_taints_is_named_as_the_reason_for_cordons(site):
    spec = {"nodeSelector": {"no": "node"}, "containers": [{"name": "driver", "image": "127.0.0.1:1/driver"}]}
    spec["volumes"] = [{"name": "run", "hostPath": {"path": "/run/nvidia"}}]
    labels, name = {"app": "driver"}, "nvidia-driver-daemonset"
    template = {"metadata": {"labels": labels}, "spec": spec}
    path = namespaced(site.team, "daemonsets", group="apps/v1")
    site.api.create(
        path,
        {"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}},
    )
    found = checks(site)["tolerations"]
    assert ("held by a cordon" in found["message"], found["details"]) == (True, [f"{site.team}/{name}"])
    tolerations = [
        {"key": key, "operator": "Exists"} for key in (names.UNHEALTHY_TAINT, names.UNVERIFIED_TAINT)
    ]
    site.api.patch(f"{path}/{name}", {"spec": {"template": {"spec": {"tolerations": tolerations}}}})
    assert "held by the taint" in checks(site)["tolerations"]["message"]


def install_operator_crd(site, kind, plural):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": POD_MONITORS.partition(".")[2],
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    name = f"{plural}.{spec['group']}"
    site.api.create(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {"metadata": {"name": name}, "spec": spec}
    )
    site.cluster.kubectl("wait", "--for=condition=Established", f"crd/{name}")
    return name


def test_monitors_are_judged_by_their_own_labels_and_not_by_a_neighbours(site):
    version, labels = "monitoring.coreos.com/v1", {"release": "graphs"}
    selectors = {field: {"matchLabels": labels} for field in ("podMonitorSelector", "ruleSelector")}
    rendered = site.cluster.render({"metrics": {"monitors": True, "labels": labels}})
    monitors = [obj for obj in rendered if obj["kind"] == "PodMonitor"]
    neighbour = {"apiVersion": version, "kind": "PodMonitor", "metadata": {"name": "dcgm-exporter"}}
    server = {"apiVersion": version, "kind": "Prometheus", "metadata": {"name": "main"}, "spec": selectors}
    crds = [
        install_operator_crd(site, "PodMonitor", "podmonitors"),
        install_operator_crd(site, "Prometheus", "prometheuses"),
    ]
    try:
        for monitor in (neighbour, *monitors):
            site.api.create(namespaced(NAMESPACE, "podmonitors", group=version), monitor)
        site.api.create(namespaced(NAMESPACE, "prometheuses", group=version), server)
        assert as_json(site.cluster.kubeconfig, "doctor")["checks"]["monitors"]["outcome"] == "ok"
    finally:
        site.cluster.kubectl("delete", "crd", *crds)


def test_monitors_fail_when_the_operator_came_after_the_chart(site):
    install_operator_crd(site, "PodMonitor", "podmonitors")
    try:
        assert "no PodMonitor gpugate-webhook" in until_failing(site, "monitors")
        for obj in site.cluster.render({"metrics": {"monitors": True}}):
            if obj["kind"] == "PodMonitor":
                site.api.create(namespaced(NAMESPACE, "podmonitors", group=obj["apiVersion"]), obj)
        diagnosis = as_json(site.cluster.kubeconfig, "doctor")
        assert diagnosis["checks"]["monitors"]["outcome"] == "ok"
        # The alerts now tell someone. No node is in the sandbox's pools that drain and repair.
        assert diagnosis["summary"]["off"] == [
            "The mode moves no running job off a faulty GPU",
            "The mode repairs no node, so a permanent fault waits for a person",
        ]
    finally:
        site.cluster.kubectl("delete", "crd", POD_MONITORS)


def test_scraping_is_proven_by_a_real_prometheus(site):
    address, targets = f"127.0.0.1:{free_port()}", run_dir() / "targets.json"
    flags = [f"--prometheus={address}"]

    def scrape(**ports):
        groups = [
            {"targets": [f"127.0.0.1:{port}"], "labels": {"job": f"gpugate-{job}"}}
            for job, port in ports.items()
        ]
        targets.write_text(json.dumps(groups))

    assert "no answer from" in until_failing(site, "scraping", flags=flags)
    ports = {job: getattr(site, job).metrics_port for job in ("agent", "controller", "webhook")}
    scrape(**ports | {"agent": 1})
    jobs = [{"job_name": "all", "scrape_interval": "1s", "file_sd_configs": [{"files": [str(targets)]}]}]
    (config := run_dir() / "doctor-prometheus.json").write_text(json.dumps({"scrape_configs": jobs}))
    options = [
        f"--config.file={config}",
        f"--storage.tsdb.path={run_dir() / 'tsdb'}",
        f"--web.listen-address={address}",
    ]
    prometheus = site.cluster.processes.spawn("prometheus", [program("prometheus"), *options])
    try:
        wait_for(
            "a target that is down",
            lambda: "gpugate-agent: 1 down" in until_failing(site, "scraping", flags=flags),
        )
        scrape(**ports)
        until_failing(site, flags=flags)
        assert "3 targets and counts 8 GPUs" in gpugate(site.cluster.kubeconfig, "doctor", *flags).output
    finally:
        prometheus.kill()


def test_the_viewer_role_reads_all_but_the_secret_and_cannot_prove_injection(site):
    viewer = user_with(site.cluster, "gpugate-viewer")
    found = as_json(viewer, "doctor")["checks"]
    assert [name for name, check in found.items() if check["outcome"] == "failed"] == ["injection"]
    assert "not proven" in found["injection"]["message"]
    assert found["certificate"]["outcome"] == "warning"
    assert "all healthy" in gpugate(viewer, "status").output
    assert "Node h100 is healthy." in gpugate(viewer, "why", "h100").output


def test_a_dead_controller_fails(site):
    with stopped(site.controller):
        assert "no controller is leading" in until_failing(site, "controller")
