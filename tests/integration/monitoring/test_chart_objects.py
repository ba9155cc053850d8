"""The chart's optional objects, before a real API server."""

import yaml

from sandbox.cluster import NAMESPACE
from sandbox.shell import wait_for
from tests.integration.chart.helm import dry_install
from tests.integration.definitions import definition
from tests.unit.monitoring.programs import of_kind

GROUP = "monitoring.coreos.com"
KINDS = ("PodMonitor", "PrometheusRule")


def install(cluster, values=None):
    """The objects that `helm install` would create here."""
    return [obj for obj in yaml.safe_load_all(dry_install(cluster, values)["manifest"]) if obj]


def test_monitors_and_rules_appear_once_the_cluster_has_their_crds(cluster):
    assert not [obj for obj in install(cluster) if obj["kind"] in KINDS]
    cluster.apply(*(definition(GROUP, kind) for kind in KINDS))
    try:
        wait_for("the CRDs to be served", lambda: len(cluster.api.get(f"/apis/{GROUP}/v1")["resources"]) == 2)
        objects, notes = install(cluster), dry_install(cluster)["info"]["notes"]
    finally:
        cluster.kubectl("delete", "crd", *(definition(GROUP, kind)["metadata"]["name"] for kind in KINDS))
    assert [len(of_kind(objects, kind)) for kind in KINDS] == [4, 1]
    assert "raises an alert in Prometheus" in notes


def test_each_policy_is_valid_and_opens_the_ports_of_its_service(cluster):
    objects = cluster.render({"networkPolicy": {"enabled": True}})
    without_runner = cluster.render({"prepull": {"enabled": True}, "runner": {"enabled": False}})
    policies = of_kind(objects, "NetworkPolicy")
    workloads = of_kind(objects, "Deployment") | of_kind(objects, "DaemonSet")
    workloads["gpugate-prepull"] = of_kind(without_runner, "DaemonSet")["gpugate-prepull"]
    manifest = yaml.safe_dump_all([*policies.values(), workloads["gpugate-prepull"]])
    cluster.kubectl("apply", "--dry-run=server", f"--namespace={NAMESPACE}", "--filename=-", stdin=manifest)

    assert len(policies) == 4
    for name, policy in policies.items():
        selector = policy["spec"]["podSelector"]["matchLabels"].items()
        pods = {owner: workload["spec"]["template"] for owner, workload in workloads.items()}
        assert [owner for owner, pod in pods.items() if selector <= pod["metadata"]["labels"].items()] == [
            name
        ]
        (container,) = pods[name]["spec"]["containers"]
        opened = {port["port"] for rule in policy["spec"]["ingress"] for port in rule["ports"]}
        assert opened == {port["containerPort"] for port in container["ports"]}
