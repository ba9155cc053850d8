"""The chart's monitors, rules and dashboard, against what the installed services really export."""

import json
import math
import re

import pytest

from sandbox import images
from sandbox.cluster import NAMESPACE, merged
from sandbox.paths import PROJECT
from sandbox.shell import wait_for
from sandbox.workloads import is_running, node_of, pod_spec
from tests.e2e.monitoring.prometheus import Prometheus
from tests.unit.monitoring.programs import check_metrics, dashboard_in, of_kind, queries

COMPONENTS = ("webhook", "agent", "runner", "controller")
METRIC = r"\bgpugate_\w+"


@pytest.fixture
def objects(cluster):
    """Rendered beside the installed release, which spares two upgrades."""
    metrics = {"monitors": True, "interval": "1s", "scrapeTimeout": "1s"}
    return cluster.render(merged(cluster.values, {"metrics": metrics}))


@pytest.fixture
def prometheus(cluster, objects):
    server = Prometheus(cluster, objects)
    yield server
    server.process.kill()


def test_every_panel_has_data_and_follows_the_fleet(cluster, stage, namespace, objects, prometheus):
    dashboard = dashboard_in(objects)
    panels = queries(dashboard, node="h100", __rate_interval="5m")

    def expect(stats):
        seen = {}

        def shown():
            seen.update(zip(stats, prometheus.values(*(panels[title][0] for title in stats)), strict=True))
            return seen == stats

        try:
            wait_for(f"the panels to show {stats}", shown, every=0.5)
        finally:
            print("shown:", seen)

    def alerts():
        (samples,) = prometheus.ask("ALERTS")
        return {(labels["alertname"], labels.get("node")) for labels, _ in samples}

    def scraped():
        (samples,) = prometheus.ask("up == 1")
        return {(labels["job"], labels["pod"], labels.get("node")) for labels, _ in samples}

    pods = {
        (
            f"gpugate-{component}",
            pod["metadata"]["name"],
            node_of(pod) if component in ("agent", "runner") else None,
        )
        for component in COMPONENTS
        for pod in cluster.service_pods(component)
    }
    assert len(pods) == 8  # a standby controller among them
    wait_for(f"these to be scraped: {pods}", lambda: scraped() == pods, every=0.5)
    expect({"GPUs": 16, "Healthy": 16, "Held": 0, "Allocated": 0, "Free": 16, "Unavailable watches": 0})

    stage.create_pod(namespace, "train", pod_spec(gpus=4, rdma=True, on="a100"))
    stage.inject("overheat", "h100", 3)
    expect({"GPUs": 16, "Healthy": 8, "Held": 8, "Allocated": 4, "Free": 4})
    wait_for("the alert", lambda: ("GpugateNodeHeld", "h100") in alerts(), every=0.5)
    stage.clear("overheat", "h100", 3)
    expect({"Healthy": 16, "Held": 0, "Free": 12})
    wait_for("the workload to start", lambda: stage.find_pod(namespace, is_running))
    wait_for("the alert to end", lambda: ("GpugateNodeHeld", "h100") not in alerts(), every=0.5)

    def without_data():
        asked = [query for queries in panels.values() for query in queries]
        answers = zip(asked, prometheus.ask(*asked), strict=True)
        return [query for query, samples in answers if all(math.isnan(value) for _, value in samples)]

    if without_data():  # the checks' results may be a scrape away
        wait_for(
            "the checks to be counted", lambda: panels["Bus bandwidth"][0] not in without_data(), every=1
        )
    assert without_data() == []

    # A rule that names a metric wrongly is valid, and never fires.
    rules = of_kind(objects, "PrometheusRule")["gpugate-alerts"]["spec"]
    names = sorted(set(re.findall(METRIC, json.dumps([rules, dashboard["templating"]]))))
    empty = [name for name, samples in zip(names, prometheus.ask(*names), strict=True) if not samples]
    # Some have a series only for a node in trouble, so it is enough that the leader declares them.
    declared = "".join(cluster.fetch(pod) for pod in cluster.service_pods("controller"))
    assert [name for name in empty if f"# TYPE {name} gauge" not in declared] == []
    clashes = [f'{{exported_{label}!=""}}' for label in ("job", "instance", "namespace", "pod", "node")]
    assert not any(prometheus.ask(*clashes))


def test_the_metrics_pass_promtool_and_are_all_documented(cluster):
    def pages():
        found = [cluster.fetch(pod) for component in COMPONENTS for pod in cluster.service_pods(component)]
        return found if any("gpugate_fleet_gpus" in page for page in found) else None

    exported = set()
    for page in wait_for("a controller to lead", pages):
        check_metrics(page)
        exported.update(re.findall(rf"^# TYPE ({METRIC})(?<!_created) ", page, re.MULTILINE))
    assert set(re.findall(METRIC, (PROJECT / "docs/reference/metrics.md").read_text())) == exported


def test_prepull_keeps_the_check_image_running_on_each_gpu_node(cluster):
    def running():
        pods = [pod for pod in cluster.service_pods("prepull") if is_running(pod)]
        return pods if len(pods) == 2 else None

    objects = cluster.render(
        merged(cluster.values, {"prepull": {"enabled": True}, "runner": {"enabled": False}})
    )
    cluster.apply(of_kind(objects, "DaemonSet")["gpugate-prepull"])
    try:
        pods = wait_for("a pod on each node", running)
    finally:
        cluster.kubectl("delete", "daemonset", "gpugate-prepull", f"--namespace={NAMESPACE}")
    assert {node_of(pod) for pod in pods} == {"h100", "a100"}
    assert {pod["spec"]["containers"][0]["image"] for pod in pods} == {images.CHECKS}
    assert all(pod["status"]["containerStatuses"][0]["ready"] for pod in pods)
