"""With `failurePolicy: Fail`, any moment without a trusted replica would refuse a pod."""

import json

from gpugate.kube.client import namespaced
from sandbox.cluster import NAMESPACE, merged
from sandbox.paths import CHART
from sandbox.shell import wait_for
from tests.integration.webhook.serving import (
    CONFIGURATION_PATH,
    SECRET_PATH,
    ca_bundle,
    dry_run,
    metric,
    steady_load,
)
from tests.unit.webhook.pods import checks, pod

EXPIRY = "gpugate_webhook_certificate_expiry_timestamp_seconds"


def test_upgrades_rotation_restarts_and_a_killed_replica_lose_no_admission(cluster, namespace, values):
    def expiries():
        return {metric(cluster.fetch(pod), EXPIRY) for pod in cluster.service_pods("webhook")}

    def replaced(old):
        now = cluster.service_pods("webhook")
        ready = all(
            status["ready"]
            for pod in now
            for status in pod["status"].get("containerStatuses", [{"ready": False}])
        )
        return ready and len(now) == 2 and not old & {pod["metadata"]["name"] for pod in now}

    def replicas():
        return {pod["metadata"]["name"] for pod in cluster.service_pods("webhook")}

    bundle, before, installed = ca_bundle(cluster), expiries(), merged(cluster.values, values)
    assert len({pod["spec"]["nodeName"] for pod in cluster.service_pods("webhook")}) == 2

    with steady_load(cluster, namespace):
        cluster.helm("upgrade", "gpugate", CHART, values=installed)
        (configuration,) = [obj for obj in cluster.render(installed) if "webhooks" in obj]
        cluster.kubectl("apply", "--filename=-", stdin=json.dumps(configuration))
        cluster.apply(configuration)
        assert ca_bundle(cluster) == bundle

        # The new replicas start in the middle of a rotation of the CA and the certificate.
        old = replicas()
        cluster.kubectl("rollout", "restart", "deployment/gpugate-webhook", f"--namespace={NAMESPACE}")
        cluster.api.delete(SECRET_PATH)
        wait_for("new replicas", lambda: replaced(old), 120)
        assert len(expiries()) == 1
        assert expiries() != before

        victim = min(replicas())
        cluster.api.delete(namespaced(NAMESPACE, "pods", victim), {"gracePeriodSeconds": 0})
        wait_for("its replacement", lambda: replaced({victim}), 120)


def test_uninstalling_leaves_pod_creation_working_and_no_key_behind(cluster, namespace):
    cluster.uninstall()

    assert cluster.api.find(CONFIGURATION_PATH) is None
    assert checks(dry_run(cluster, namespace, pod())) == []
    wait_for("the Secret to go", lambda: cluster.api.find(SECRET_PATH) is None)
