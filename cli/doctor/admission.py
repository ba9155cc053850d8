"""Judges the webhook for `gpugate doctor`: whether a GPU pod gets its checks, and the certificate."""

from base64 import b64decode
from collections.abc import Mapping
from datetime import UTC, datetime

from certs.bundle import trusts
from certs.issue import Identity
from cli.doctor.protections import OPT_IN
from cli.doctor.result import Result, failed, ok, warning
from cli.views.terminal import counted, some
from gpugate.api import names
from gpugate.api.record import Json
from gpugate.checking.policy import RESTART_RISK, restart_risks
from gpugate.config.root import Settings
from gpugate.config.services import TlsSettings
from gpugate.kube.check_container import IMAGE_USER, restricted
from gpugate.kube.pods import SKIPPED_ANNOTATION, annotations_of, check_containers
from gpugate.util.errors import GpugateError
from gpugate.util.text import age

_NEAR_EXPIRY = 14 * 86400.0  # seconds
_HOW_TO_RENEW = {
    "gpugate": "the webhook issues and publishes its own certificate: see its log",
    "certManager": "cert-manager fills the Secret: see `kubectl -n {namespace} describe certificate "
    "gpugate-webhook`",
    "secret": "put a valid certificate for {host} into the Secret {secret}",
}


def probe_pod(settings: Settings) -> Json:
    """Returns a pod that asks for one GPU.

    The pod meets the Pod Security level `restricted`. It also has limits, because a ResourceQuota may require
    them.
    """
    resources = settings.resource_names
    pattern = next(iter((*resources.gpu, *resources.mig, *resources.shared)), "nvidia.com/gpu")
    resource = pattern.replace("*", "x").replace("?", "x")  # any name that fits the glob will do
    container = {
        "name": "probe",
        "image": settings.images.checks,
        "resources": {"limits": {resource: "1", "cpu": "1", "memory": "2Gi"}},
        "securityContext": {**restricted(), "runAsUser": IMAGE_USER},
    }
    return {"metadata": {"generateName": "gpugate-doctor-"}, "spec": {"containers": [container]}}


def judge_injection(
    answers: Mapping[str, Json | str], opted_in: int, settings: Settings, namespace: str
) -> Result:
    """Judges whether the webhook added checks to a pod that was created as a dry run.

    For each namespace that was tried, `answers` holds the pod as it would be stored, or why it was refused.
    `opted_in` counts all namespaces that have opted in.
    """
    if not answers:
        return warning("no namespace has opted in, so no pod is checked", fix=OPT_IN)
    pods = {name: answer for name, answer in answers.items() if not isinstance(answer, str)}
    refusals = [f"{name}: {answer}" for name, answer in answers.items() if isinstance(answer, str)]
    if failure := _webhook_failure(pods, refusals, settings, namespace):
        return failure
    fix = "the dry run needs the right to create pods, and room for one GPU in the namespace's quota"
    if not pods:
        return failed("not proven: the dry-run pod was refused", refusals, fix=fix)
    checks = dict.fromkeys(check for pod in pods.values() for check in check_containers(pod).values())
    where = next(iter(pods)) if opted_in == 1 else f"{len(pods)} of {counted(opted_in, 'opted-in namespace')}"
    message = f"a dry-run pod got {', '.join(checks)} in {where}"
    return warning(message, refusals, fix=fix) if refusals else ok(message)


def _webhook_failure(
    pods: Mapping[str, Json], refusals: list[str], settings: Settings, namespace: str
) -> Result | None:
    """Returns a failure if the webhook was not reached, or left a pod with no check."""
    why_unchecked = {
        name: annotations_of(pod).get(SKIPPED_ANNOTATION)
        for name, pod in pods.items()
        if not check_containers(pod)
    }
    # The webhook annotates a pod to which it adds no check, so a pod without that note never reached it.
    unreached = [name for name, why in why_unchecked.items() if not why]
    # Other webhooks can refuse a pod too, so keep only the refusals that name gpugate's webhook.
    errors = [refusal for refusal in refusals if f'"preflight.{names.GROUP}"' in refusal]
    if unreached or errors:
        return failed(
            f"a GPU pod would run unchecked in {some(unreached)}" if unreached else "the webhook call fails",
            errors,
            fix=f"make sure that the webhook's pods are ready (`kubectl -n {namespace} get pods`), that the "
            f"API server can reach their port {settings.webhook.port}, and that some check is enabled",
        )
    if why_unchecked:
        return failed(
            f"every check is left out in {some(list(why_unchecked))}",
            [f"{name}: {why}" for name, why in why_unchecked.items()],
            fix="remove the cause named above; for an image that cannot be pulled, see images.pullSecrets",
        )
    return None


def judge_restarts(settings: Settings) -> Result:
    """Warns if a check's container could make a running pod fail when its kubelet restarts."""
    if risks := restart_risks(settings):
        return warning(
            RESTART_RISK, risks, fix="run the checks on the node, or drain before restarting a kubelet"
        )
    return ok("no check's container asks for a device plugin's devices")


def judge_certificate(
    configuration: Json | None, secret: Json | None, tls: TlsSettings, namespace: str, now: float
) -> Result:
    """Judges whether the API server can trust the webhook's certificate, and for how long.

    `secret` is None if the user may not read it, and empty if it does not exist.
    """
    if not (configuration and configuration.get("webhooks")):
        return failed("there is no MutatingWebhookConfiguration gpugate", fix="`helm upgrade` puts it back")
    host = f"gpugate-webhook.{namespace}.svc"
    fix = _HOW_TO_RENEW[tls.source].format(namespace=namespace, host=host, secret=tls.secret_name)
    publish = (
        f"a running webhook publishes its CA: see `kubectl -n {namespace} logs deployment/gpugate-webhook`"
    )
    bundle = b64decode(configuration["webhooks"][0]["clientConfig"].get("caBundle", ""))
    if not bundle:
        return failed("the API server has no CA for the webhook", fix=publish)
    if secret is None:
        return warning(
            "a CA is published, but its expiry was not checked",
            fix=f"run this as a user who may read the Secret {tls.secret_name}",
        )
    try:
        identity = Identity.read({key: b64decode(value) for key, value in secret.get("data", {}).items()})
    except GpugateError as error:
        return failed(f"the Secret {tls.secret_name} cannot be used: {error}", fix=fix)
    left = identity.expiry - now
    if left <= 0:
        return failed(f"the certificate expired {age(-left)} ago", fix=fix)
    if not identity.serves(host):
        return failed(f"the certificate is not for {host}", fix=fix)
    if not trusts(bundle, identity.authorities):
        return failed("the API server does not trust the certificate's CA", fix=publish)
    margin = _NEAR_EXPIRY
    # gpugate renews its own certificate when a third of the validity is left. Warn only if that is overdue.
    if tls.source == "gpugate":
        margin = min(margin, tls.validity / 4)
    if left < margin:
        return warning(f"the certificate expires in {age(left)}", fix=fix)
    return ok(f"trusted, and valid until {datetime.fromtimestamp(identity.expiry, UTC):%Y-%m-%d}")
