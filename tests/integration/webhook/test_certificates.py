"""Replicas keep one trusted certificate between them, and change it without losing an admission."""

import ssl
import time
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from cryptography import x509

from certs.bundle import trusts
from certs.issue import issue
from certs.keeper import Keeper
from gpugate.config.services import TlsSettings
from gpugate.kube.client import Api, ApiError
from gpugate.util.errors import GpugateError
from sandbox.cluster import NAMESPACE
from sandbox.shell import free_port, wait_for
from tests.integration.webhook.serving import (
    CONFIGURATION_PATH,
    HOST,
    SECRET_PATH,
    ca_bundle,
    start_webhook,
    steady_load,
)

DAY = 86400


@pytest.fixture(autouse=True)
def no_secret(cluster):
    cluster.api.delete(SECRET_PATH)
    yield
    cluster.api.delete(SECRET_PATH)


def stored(cluster, key):
    return b64decode(cluster.api.get(SECRET_PATH)["data"][key])


def store(cluster, identity):
    data = {key: b64encode(value).decode() for key, value in identity.files().items()}
    cluster.apply(
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "gpugate-webhook-tls", "namespace": NAMESPACE},
            "data": data,
        }
    )


def served(webhook):
    return ssl.get_server_certificate(("127.0.0.1", webhook.port), timeout=10).encode()


def keepers(cluster, folder, count=1, **settings):
    cluster.route_webhook(free_port())
    api = Api.connect(cluster.account_kubeconfig("webhook"))
    return [Keeper(api, NAMESPACE, TlsSettings(**settings), folder / f"{n}.pem") for n in range(count)]


def test_replicas_that_start_together_agree_on_one_ca(cluster, tmp_path):
    def start(keeper):
        while not keeper.usable():
            with suppress(ApiError):  # another one was first
                keeper.reconcile(next(clock))

    clock = iter(range(int(time.time()), int(time.time()) + 1000))
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(start, keepers(cluster, tmp_path, 6)))

    assert {pem.read_bytes() for pem in tmp_path.iterdir()} == {
        stored(cluster, "tls.crt") + stored(cluster, "tls.key")
    }
    assert ca_bundle(cluster) == stored(cluster, "ca.crt")


def test_a_new_ca_is_trusted_before_it_is_used_and_the_old_one_for_an_hour_after(cluster, tmp_path):
    (keeper,), now = keepers(cluster, tmp_path, validity=90 * DAY), time.time()

    def at(seconds):
        keeper.reconcile(now + seconds)
        return (tmp_path / "0.pem").read_bytes(), len(x509.load_pem_x509_certificates(ca_bundle(cluster)))

    keeper.reconcile(now)
    assert not keeper.usable()
    old, _ = at(5)

    assert at(59 * DAY) == (old, 1)
    assert at(61 * DAY) == (old, 2)
    new, trusted = at(61 * DAY + 5)
    assert (new != old, trusted) == (True, 2)
    assert at(61 * DAY + 3700) == (new, 1)


def test_a_damaged_secret_is_replaced_unless_it_is_somebody_elses(cluster, tmp_path):
    foreign = issue(["other.example"], now=time.time(), validity=DAY)
    store(cluster, foreign)

    with pytest.raises(GpugateError, match=f"gpugate-webhook-tls: its certificate is not for {HOST}"):
        keepers(cluster, tmp_path, source="secret")[0].reconcile(time.time())
    assert stored(cluster, "tls.crt") == foreign.certificate

    keepers(cluster, tmp_path)[0].reconcile(time.time())
    assert stored(cluster, "tls.crt") != foreign.certificate


def test_ones_own_secret_can_change_its_ca_under_load(cluster, namespace):
    first, second = (issue([HOST], now=time.time(), validity=DAY) for _ in range(2))
    store(cluster, first)
    webhook = start_webhook(cluster, {"webhook": {"tls": {"source": "secret"}}})

    with steady_load(cluster, namespace):
        assert served(webhook) == first.certificate
        store(cluster, second)
        wait_for("the new certificate", lambda: served(webhook) == second.certificate)
    with steady_load(cluster, namespace):
        cluster.route_webhook(webhook.port, {"webhook": {"failurePolicy": "Fail", "timeoutSeconds": 9}})
        time.sleep(1)
    assert trusts(ca_bundle(cluster), first.authorities + second.authorities)

    wipe = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
    cluster.api.patch(CONFIGURATION_PATH, wipe, "application/json-patch+json")
    wait_for("the caBundle to come back", lambda: ca_bundle(cluster) == second.authorities, 10)


def test_with_cert_manager_the_chart_asks_for_a_certificate_and_cannot_write_secrets(cluster):
    objects = cluster.render({"webhook": {"tls": {"source": "certManager"}}})

    ours = {obj["kind"]: obj for obj in objects if obj["metadata"]["name"] == "gpugate-webhook"}
    assert ours["Certificate"]["spec"] == {
        "secretName": "gpugate-webhook-tls",
        "dnsNames": [HOST],
        "issuerRef": {"name": ours["Issuer"]["metadata"]["name"]},
    }
    assert {verb for rule in ours["Role"]["rules"] for verb in rule["verbs"]} == {"get", "list", "watch"}
