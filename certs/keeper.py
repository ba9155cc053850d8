"""Keeps one replica's certificate valid, and trusted by the API server.

Every replica runs this, and none leads. No admission is lost because:
- the Secret decides which certificate is current, and is written only under a precondition;
- a replica serves a certificate only after it has seen that certificate's CA published for a while;
- an earlier CA stays published for an hour longer, for replicas that have not changed over yet.
"""

import logging
import threading
import time
from base64 import b64decode, b64encode
from pathlib import Path

from certs.bundle import next_bundle, trusts
from certs.issue import Identity, issue
from gpugate.api.record import Json
from gpugate.config.services import TlsSettings
from gpugate.kube.client import Api, ApiError, namespaced
from gpugate.kube.informer import Informer
from gpugate.util.errors import GpugateError

log = logging.getLogger(__name__)

SERVICE = "gpugate-webhook"
CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
CONFIGURATION = "gpugate"

_PROPAGATION_SECONDS = 2.0  # for every API server's watch to deliver a new caBundle
_OVERLAP_SECONDS = 3600.0  # how long an earlier CA stays in the caBundle
_RETRY_INTERVAL = 1.0  # seconds


class Keeper:
    """Renews the certificate, publishes its CA, and writes the certificate and key to the file `pem`."""

    def __init__(self, api: Api, namespace: str, settings: TlsSettings, pem: Path) -> None:
        self._api, self._namespace, self._settings, self._pem = api, namespace, settings, pem
        self._host = f"{SERVICE}.{namespace}.svc"
        self._changed = threading.Event()
        self._published: Identity | None = None  # the latest identity whose CA was seen in the caBundle
        self._published_at = 0.0
        self._serving: Identity | None = None  # the identity that is in the file `pem`
        self.expiry = 0.0  # of the certificate in the file, in epoch seconds; 0 while there is none

    def usable(self) -> bool:
        """Says whether the file holds a certificate that has not expired."""
        return time.time() < self.expiry

    def start(self) -> None:
        for path, name in (
            (CONFIGURATIONS, CONFIGURATION),
            (namespaced(self._namespace, "secrets"), self._settings.secret_name),
        ):
            Informer(
                self._api,
                path,
                transform=lambda obj: obj["metadata"]["resourceVersion"],
                on_change=lambda key, old, new: self._changed.set(),
                query={"fieldSelector": f"metadata.name={name}"},
            ).start()
        threading.Thread(target=self._run, name="certificates", daemon=True).start()

    def _run(self) -> None:
        while True:
            self._changed.clear()
            try:
                pause = self.reconcile(time.time())
            except GpugateError as error:
                lost_a_race = isinstance(error, ApiError) and error.status == 409
                level = logging.DEBUG if lost_a_race else logging.ERROR
                log.log(level, "cannot keep the certificate", extra={"error": str(error)})
                pause = _RETRY_INTERVAL
            except Exception:  # if this thread ended, the certificate would expire unnoticed
                log.exception("cannot keep the certificate")
                pause = _RETRY_INTERVAL
            self._changed.wait(pause)

    def reconcile(self, now: float) -> float:
        """Brings the Secret, the caBundle and the file up to date.

        Returns the seconds until the next call.
        """
        # Read the configuration before the Secret. A caBundle that is based on a stale Secret is then
        # rejected, because the configuration's resourceVersion is stale too.
        configuration = self._api.get(f"{CONFIGURATIONS}/{CONFIGURATION}")
        identity = self._current(configuration, now)
        # Once the current CA has been published for the whole overlap, the earlier CAs are dropped.
        settled = identity == self._published and now - self._published_at > _OVERLAP_SECONDS
        was_trusted = self._publish(configuration, identity, now, keep_earlier=not settled)
        if identity != self._published or not was_trusted:
            self._published, self._published_at = identity, now
        if identity != self._serving:
            if (unsettled := self._published_at + _PROPAGATION_SECONDS - now) > 0:
                return unsettled
            self._serve(identity)
        return min(60, self._settings.validity / 30)

    def _current(self, configuration: Json, now: float) -> Identity:
        """Returns the Secret's certificate. If gpugate manages it, a bad or old one is replaced first."""
        name = self._settings.secret_name
        secret = self._api.find(namespaced(self._namespace, "secrets", name))
        ours = self._settings.source == "gpugate"
        try:
            identity = self._read(secret, now)
        except GpugateError as error:
            if not ours:
                raise GpugateError(f"cannot use the Secret {self._namespace}/{name}: {error}") from error
            return self._issue(secret, configuration, now, str(error))
        if ours and identity.expiry - now < self._settings.validity / 3:
            return self._issue(secret, configuration, now, "two thirds of its life are over")
        return identity

    def _read(self, secret: Json | None, now: float) -> Identity:
        if secret is None:
            raise GpugateError("it does not exist")
        identity = Identity.read({key: b64decode(value) for key, value in (secret.get("data") or {}).items()})
        if not identity.serves(self._host):
            raise GpugateError(f"its certificate is not for {self._host}")
        if identity.expiry <= now:
            raise GpugateError("its certificate has expired")
        return identity

    def _issue(self, secret: Json | None, configuration: Json, now: float, reason: str) -> Identity:
        identity = issue([self._host], now=now, validity=self._settings.validity)
        data = {key: b64encode(value).decode() for key, value in identity.files().items()}
        name = self._settings.secret_name
        if secret:
            self._api.replace(namespaced(self._namespace, "secrets", name), secret | {"data": data})
        else:
            # With this owner, uninstalling removes the Secret too.
            owner = {key: configuration[key] for key in ("apiVersion", "kind")}
            owner |= {key: configuration["metadata"][key] for key in ("name", "uid")}
            metadata = {"name": name, "ownerReferences": [owner]}
            body = {"metadata": metadata, "type": "kubernetes.io/tls", "data": data}
            self._api.create(namespaced(self._namespace, "secrets"), body)
        log.info("issued a CA and a certificate", extra={"secret": name, "reason": reason})
        return identity

    def _publish(self, configuration: Json, identity: Identity, now: float, *, keep_earlier: bool) -> bool:
        """Adds the identity's CA to the caBundle. Returns whether the CA was there already."""
        client = configuration["webhooks"][0]["clientConfig"]
        published = b64decode(client.get("caBundle", ""))
        trusted = trusts(published, identity.authorities)
        if keep_earlier and trusted:
            return True
        # Applying the configuration again can empty the caBundle. Keep the CA that this replica still serves
        # in that case.
        earlier = published or (self._serving.authorities if self._serving else b"")
        bundle = next_bundle(identity.authorities, earlier if keep_earlier else b"", now=now)
        if bundle != published:
            client["caBundle"] = b64encode(bundle).decode()
            self._api.replace(f"{CONFIGURATIONS}/{CONFIGURATION}", configuration)
            log.info("published the caBundle")
        return trusted

    def _serve(self, identity: Identity) -> None:
        """Replaces the file atomically. The webhook's workers load it at their next connection."""
        fresh = self._pem.with_suffix(".new")
        fresh.touch(0o600)
        fresh.write_bytes(identity.certificate + identity.key)
        fresh.replace(self._pem)
        self._serving, self.expiry = identity, identity.expiry
        log.info("serving a new certificate", extra={"expiry": self.expiry})
