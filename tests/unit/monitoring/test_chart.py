import json
import re
from base64 import b64decode

import pytest

from gpugate.config.loading import parse_settings
from gpugate.util.errors import GpugateError, InputError
from tests.unit.monitoring.programs import OPERATOR, of_kind, render, run_validation_hook

SERVICES = {"gpugate-webhook", "gpugate-agent", "gpugate-runner", "gpugate-controller"}


def operator_objects(objects):
    return [obj for obj in objects if obj["apiVersion"] == "monitoring.coreos.com/v1"]


def rules_in(objects):
    (group,) = of_kind(objects, "PrometheusRule")["gpugate-alerts"]["spec"]["groups"]
    return {rule["alert"]: rule for rule in group["rules"]}


def test_by_default_there_are_monitors_rules_and_policies_but_no_prepull(chart):
    assert set(of_kind(chart, "PodMonitor")) == SERVICES
    assert rules_in(chart)
    assert set(of_kind(chart, "NetworkPolicy")) == SERVICES
    assert "gpugate-prepull" not in of_kind(chart, "DaemonSet")


@pytest.mark.parametrize("name", ["gpugate-webhook", "gpugate-controller"])
def test_a_nodes_drain_takes_one_replica_at_a_time(chart, name):
    budget = of_kind(chart, "PodDisruptionBudget")[name]["spec"]

    assert budget["maxUnavailable"] == 1
    assert budget["selector"] == of_kind(chart, "Deployment")[name]["spec"]["selector"]


@pytest.mark.parametrize(("runner", "expected"), [(True, "gpugate-runner"), (False, "gpugate-prepull")])
def test_prepull_runs_only_where_no_runner_keeps_the_image(runner, expected):
    objects = render({"prepull": {"enabled": True}, "runner": {"enabled": runner}})
    assert set(of_kind(objects, "DaemonSet")) == {"gpugate-agent", expected}


@pytest.mark.parametrize(
    ("monitors", "flags", "count"), [("auto", [], 0), (True, [], 5), (False, OPERATOR, 0)]
)
def test_monitors_follow_the_crds_unless_told_otherwise(monitors, flags, count):
    assert len(operator_objects(render({"metrics": {"monitors": monitors}}, *flags))) == count


def test_labels_and_links_reach_monitors_rules_and_dashboard():
    labels = {"release": "true", "app.kubernetes.io/instance": "stack"}
    alerts = {"labels": {"team": "gpu"}, "runbookUrl": "/wiki/gpu", "disabled": ["GpugatePaused"]}
    dashboard = {"labels": {"grafana_dashboard": None, "board": "1"}, "annotations": {"folder": "a: b"}}
    objects = render({"metrics": {"labels": labels, "alerts": alerts, "dashboard": dashboard}}, *OPERATOR)

    selected = [labels.items() <= obj["metadata"]["labels"].items() for obj in operator_objects(objects)]
    assert selected == [True] * 5
    rules = rules_in(objects)
    assert "GpugatePaused" not in rules
    assert rules["GpugateNodeHeld"]["labels"] == {"severity": "warning", "team": "gpu"}
    assert rules["GpugateNodeHeld"]["annotations"]["runbook_url"] == "/wiki/gpu#gpugatenodeheld"
    metadata = of_kind(objects, "ConfigMap")["gpugate-dashboard"]["metadata"]
    assert metadata["labels"]["board"] == "1"
    assert "grafana_dashboard" not in metadata["labels"]
    assert metadata["annotations"] == {"folder": "a: b"}


def test_every_alert_has_the_clusters_name_only_where_it_is_set(chart):
    named = rules_in(render({"clusterName": "eu-1"}, *OPERATOR))
    assert {rule["labels"]["cluster"] for rule in named.values()} == {"eu-1"}
    assert [name for name, rule in rules_in(chart).items() if "cluster" in rule["labels"]] == []


def test_a_clusters_name_that_prometheus_would_run_as_a_template_is_refused():
    values = {"clusterName": "{{ $value }}"}
    with pytest.raises(GpugateError, match="clusterName"):
        render(values)
    with pytest.raises(InputError, match="clusterName"):
        parse_settings(json.dumps(values), source="values")


def test_a_misspelt_alert_is_refused():
    result = run_validation_hook({"metrics": {"alerts": {"disabled": ["NodeHeld"]}}})

    assert result.exit_code == 2
    assert 'no alert "NodeHeld"; there are GpugateNodeHeld,' in result.stderr


def test_the_values_are_validated_with_no_cluster_to_ask_as_under_argo_cd(chart):
    annotations = of_kind(chart, "Pod")["gpugate-validate-values"]["metadata"]["annotations"]

    assert annotations["helm.sh/hook"] == "pre-install,pre-upgrade,pre-rollback"
    assert int(annotations["helm.sh/hook-weight"]) < 0  # the CRD's hook begins at 0


def test_the_validation_hook_has_its_file_and_pull_secrets_and_needs_nothing_that_is_installed_later():
    objects = render({"images": {"pullSecrets": ["registry"]}})
    pod, file = (of_kind(objects, kind)["gpugate-validate-values"] for kind in ("Pod", "ConfigMap"))
    of_pod, of_file = (obj["metadata"]["annotations"] for obj in (pod, file))

    assert of_file["helm.sh/hook"] == of_pod["helm.sh/hook"]
    assert int(of_file["helm.sh/hook-weight"]) < int(of_pod["helm.sh/hook-weight"])
    assert file["data"] == of_kind(objects, "ConfigMap")["gpugate-settings"]["data"]
    assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    assert pod["spec"].keys().isdisjoint({"serviceAccountName", "priorityClassName"})


@pytest.mark.parametrize(
    ("interval", "timeout", "rendered"),
    [("1m30s", 90, ("90000ms", "90000ms")), ("1.5m", "1500ms", ("90000ms", "1500ms"))],
)
def test_any_spelling_of_a_duration_becomes_one_that_prometheus_reads(interval, timeout, rendered):
    values = {"metrics": {"interval": interval, "scrapeTimeout": timeout}}
    (endpoint,) = of_kind(render(values, *OPERATOR), "PodMonitor")["gpugate-agent"]["spec"][
        "podMetricsEndpoints"
    ]
    assert (endpoint["interval"], endpoint["scrapeTimeout"]) == rendered
    assert parse_settings(json.dumps(values), source="values").metrics.interval == 90


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [
        ({"scrapeTimeout": "1m"}, r"scrapeTimeout \(1m\) must not be above .*interval \(30s\)"),
        ({"interval": 5}, r"scrapeTimeout \(10s\) must not be above .*interval \(5s?\)"),
        ({"interval": "30", "scrapeTimeout": "30001ms"}, "must not be above"),
        ({"interval": "10m"}, "metrics.interval"),
        ({"scrapeTimeout": 0}, "metrics.scrapeTimeout"),
        ({"interval": "15s", "scrapeTimeout": "25s"}, r"metrics\.scrapeTimeout \(25s\) must not be above"),
    ],
)
def test_helm_and_the_services_refuse_the_same_scrape_times(metrics, cause):
    result = run_validation_hook({"metrics": metrics})
    assert result.exit_code == 2
    assert re.search(cause, result.stderr)
    with pytest.raises(InputError, match=cause):
        parse_settings(json.dumps({"metrics": metrics}), source="values")


def test_policies_open_the_webhook_to_all_and_metrics_only_to_monitoring():
    objects = render({"webhook": {"port": 10250}})
    policies = {name: obj["spec"] for name, obj in of_kind(objects, "NetworkPolicy").items()}
    [metrics] = policies["gpugate-agent"]["ingress"]
    own, others = metrics["from"]
    assert (own, metrics["ports"]) == ({"podSelector": {}}, [{"port": 9400}])
    assert "monitoring" in others["namespaceSelector"]["matchExpressions"][0]["values"]
    assert {name: spec["ingress"] for name, spec in policies.items()} == {
        "gpugate-webhook": [metrics, {"ports": [{"port": 10250}]}],
        "gpugate-agent": [metrics],
        "gpugate-runner": [metrics],
        "gpugate-controller": [metrics],
    }
    assert all(spec["policyTypes"] == ["Ingress"] for spec in policies.values())


def test_no_peers_for_metrics_closes_the_port_instead_of_opening_it():
    peers, egress = [{"ipBlock": {"cidr": "10.77.0.0/24"}}], [{"ports": [{"port": 443}]}]
    policy = {"enabled": True, "metricsFrom": [], "webhookFrom": peers, "egress": egress}
    policies = of_kind(render({"networkPolicy": policy}), "NetworkPolicy")
    agent, webhook = policies["gpugate-agent"]["spec"], policies["gpugate-webhook"]["spec"]
    assert "ingress" not in agent
    assert (agent["policyTypes"], agent["egress"]) == (["Ingress", "Egress"], egress)
    assert webhook["ingress"] == [{"ports": [{"port": 8443}], "from": peers}]


def test_aks_is_asked_to_leave_the_webhooks_selector_alone(chart):
    (configuration,) = of_kind(chart, "MutatingWebhookConfiguration").values()
    assert configuration["metadata"]["annotations"] == {"admissions.enforcer/disabled": "true"}


def test_a_quota_admits_the_services_priority_classes_although_argo_cd_hides_that_it_is_gke():
    objects = render({}, "--kube-version=1.34")

    (quota,) = of_kind(objects, "ResourceQuota").values()
    (scope,) = quota["spec"]["scopeSelector"]["matchExpressions"]
    services = {**of_kind(objects, "Deployment"), **of_kind(objects, "DaemonSet")}.values()
    assert {obj["spec"]["template"]["spec"]["priorityClassName"] for obj in services} == set(scope["values"])


def test_a_receivers_url_is_in_a_secret_and_nowhere_else():
    url = "https://hooks.slack.com/services/T000/B000/hunter2"
    receivers = [
        {"name": "chat", "format": "slack", "url": url},
        {"name": "123", "url": f"{url}?n=2", "secret": "token"},
        {"name": "own", "secret": "mine"},
    ]

    objects = render({"notifications": {"receivers": receivers}})

    stored = of_kind(objects, "Secret")["gpugate-receivers"]["data"]
    assert {name: b64decode(text).decode() for name, text in stored.items()} == {
        "chat": url,
        "123": f"{url}?n=2",
    }
    assert "hunter2" not in json.dumps(objects)
    settings = parse_settings(
        of_kind(objects, "ConfigMap")["gpugate-settings"]["data"]["values.yaml"], source=""
    )
    assert [receiver.secret for receiver in settings.notifications.receivers] == [
        "gpugate-receivers",
        "token",
        "mine",
    ]
    volumes = of_kind(objects, "Deployment")["gpugate-controller"]["spec"]["template"]["spec"]["volumes"]
    assert [
        [source["secret"]["name"] for source in volume["projected"]["sources"]] for volume in volumes[1:]
    ] == [
        ["gpugate-receivers"],
        ["gpugate-receivers", "token"],
        ["mine"],
    ]
