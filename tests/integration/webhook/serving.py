"""The webhook as a local process that the real API server calls."""

import threading
from base64 import b64decode
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from certs.keeper import CONFIGURATION, CONFIGURATIONS
from gpugate.kube.client import ApiError, namespaced
from sandbox.cluster import NAMESPACE, merged
from sandbox.shell import free_port
from tests.unit.webhook.pods import ALL, checks, pod

CONFIGURATION_PATH = f"{CONFIGURATIONS}/{CONFIGURATION}"
SECRET_PATH = namespaced(NAMESPACE, "secrets", "gpugate-webhook-tls")
HOST = f"gpugate-webhook.{NAMESPACE}.svc"


def start_webhook(cluster, values=None, **options):
    """With `Fail`, so that a call that went wrong cannot pass for a pod that was left alone."""
    values, port = merged({"webhook": {"failurePolicy": "Fail"}}, values or {}), free_port()
    cluster.route_webhook(port, values)
    return cluster.start_service("webhook", values, port=port, **options)


def dry_run(cluster, namespace, manifest):
    return cluster.api.create(namespaced(namespace, "pods"), manifest, {"dryRun": "All"})


def ca_bundle(cluster):
    return b64decode(cluster.api.get(CONFIGURATION_PATH)["webhooks"][0]["clientConfig"].get("caBundle", ""))


def events(cluster, namespace, reason):
    """The names of the objects that got such an Event, once for each Event."""
    found = cluster.api.items(namespaced(namespace, "events"), {"fieldSelector": f"reason={reason}"})
    return sorted(event["involvedObject"]["name"] for event in found)


def metric(text, name, **labels):
    (value,) = [
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name and sample.labels == labels
    ]
    return value


@contextmanager
def steady_load(cluster, namespace, clients=2):
    """Admits GPU pods for as long as the block runs, and fails if any is refused or left unchecked."""
    done, outcomes = threading.Event(), []

    def client():
        while not done.wait(0.02):
            try:
                outcomes.append(checks(dry_run(cluster, namespace, pod())))
            except ApiError as error:
                outcomes.append(str(error))

    threads = [threading.Thread(target=client) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert [outcome for outcome in outcomes if outcome != ALL] == []
    assert len(outcomes) > clients
