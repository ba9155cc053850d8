"""Whether a GPU pod really gets its checks."""

from base64 import b64decode
from collections.abc import Mapping
from datetime import UTC, datetime

from certs.bundle import trusts
from certs.issue import Identity
from cli.doctor.protections import OPT_IN
from cli.doctor.result import Result, failed, ok, warning
from cli.views.terminal import age, counted, some
from gpugate.api import names
from gpugate.api.record import Json
from gpugate.checking.policy import RESTART_RISK, restart_risks
from gpugate.config.root import Settings
from gpugate.config.webhook import TlsSettings
from gpugate.kube.check_container import IMAGE_USER, restricted
from gpugate.kube.pods import SKIPPED_ANNOTATION, annotations_of, check_containers
from gpugate.util.errors import GpugateError

_NEAR_EXPIRY = 14 * 86400.0
_RENEWAL = {
    "gpugate": "the webhook issues and publishes its own certificate: see its log",
    "certManager": "cert-manager fills the Secret: see `kubectl -n {namespace} describe certificate "
    "gpugate-webhook`",
    "secret": "put a valid certificate for {host} into the Secret {secret}",
}


def probe_pod(settings: Settings) -> Json:
    """It fits the `restricted` level, and has the limits that a quota may demand."""
    resources = settings.resource_names
    glob = next(iter((*resources.gpu, *resources.mig, *resources.shared)), "nvidia.com/gpu")
    container = {
        "name": "probe",
        "image": settings.images.checks,
        "resources": {"limits": {glob.replace("*", "x").replace("?", "x"): "1", "cpu": "1", "memory": "2Gi"}},
        "securityContext": {**restricted(), "runAsUser": IMAGE_USER},
    }
    return {"metadata": {"generateName": "gpugate-doctor-"}, "spec": {"containers": [container]}}


def judge_injection(
    answers: Mapping[str, Json | str], opted_in: int, settings: Settings, namespace: str
) -> Result:
    """`answers` holds, for each namespace tried, the pod as it would be stored, or why it was refused."""
    if not answers:
        return warning("no namespace has opted in, so no pod is checked", fix=OPT_IN)
    pods = {name: each for name, each in answers.items() if not isinstance(each, str)}
    refusals = [f"{name}: {each}" for name, each in answers.items() if isinstance(each, str)]
    bare = {
        name: annotations_of(pod).get(SKIPPED_ANNOTATION)
        for name, pod in pods.items()
        if not check_containers(pod)
    }
    unreached = [name for name, why in bare.items() if not why]
    # Other webhooks can refuse a pod too.
    errors = [each for each in refusals if f'"preflight.{names.GROUP}"' in each]
    if unreached or errors:
        return failed(
            f"a GPU pod would run unchecked in {some(unreached)}" if unreached else "the webhook call fails",
            errors,
            fix=f"see that the webhook's pods are ready (`kubectl -n {namespace} get pods`), "
            "that the API server "
            f"can reach their port {settings.webhook.port}, and that some check is enabled",
        )
    if bare:
        return failed(
            f"every check is left out in {some(list(bare))}",
            [f"{name}: {why}" for name, why in bare.items()],
            fix="remove the cause named above; for an image that cannot be pulled, see images.pullSecrets",
        )
    allow = "the dry run needs the right to create pods, and room for one GPU in the namespace's quota"
    if not pods:
        return failed("not proven: the dry-run pod was refused", refusals, fix=allow)
    checks = ", ".join(
        dict.fromkeys(check for pod in pods.values() for check in check_containers(pod).values())
    )
    where = next(iter(pods)) if opted_in == 1 else f"{len(pods)} of {counted(opted_in, 'opted-in namespace')}"
    message = f"a dry-run pod got {checks} in {where}"
    return warning(message, refusals, fix=allow) if refusals else ok(message)


def judge_restarts(settings: Settings) -> Result:
    if risks := restart_risks(settings):
        return warning(
            RESTART_RISK, risks, fix="run the checks on the node, or drain before restarting a kubelet"
        )
    return ok("no check's container asks for a device plugin's devices")


def judge_certificate(
    configuration: Json | None, secret: Json | None, tls: TlsSettings, namespace: str, now: float
) -> Result:
    """`secret` is None when the reader may not see it, and empty when there is none."""
    if not (configuration and configuration.get("webhooks")):
        return failed("there is no MutatingWebhookConfiguration gpugate", fix="`helm upgrade` puts it back")
    host = f"gpugate-webhook.{namespace}.svc"
    fix = _RENEWAL[tls.source].format(namespace=namespace, host=host, secret=tls.secret_name)
    publish = (
        f"a running webhook publishes its CA: see `kubectl -n {namespace} logs deployment/gpugate-webhook`"
    )
    bundle = b64decode(configuration["webhooks"][0]["clientConfig"].get("caBundle", ""))
    if not bundle:
        return failed("the API server has no CA for the webhook", fix=publish)
    if secret is None:
        return warning(
            "a CA is published, but its expiry was not checked",
            fix=f"run as one who may read the Secret {tls.secret_name}",
        )
    try:
        identity = Identity.read({key: b64decode(value) for key, value in secret.get("data", {}).items()})
    except GpugateError as error:
        return failed(f"the Secret {tls.secret_name} is of no use: {error}", fix=fix)
    left = identity.expiry - now
    if left <= 0:
        return failed(f"it expired {age(-left)} ago", fix=fix)
    if not identity.serves(host):
        return failed(f"it is not for {host}", fix=fix)
    if not trusts(bundle, identity.authorities):
        return failed("the API server does not trust its CA", fix=publish)
    # gpugate renews its own with a third of its life left.
    if left < (min(_NEAR_EXPIRY, tls.validity / 4) if tls.source == "gpugate" else _NEAR_EXPIRY):
        return warning(f"it expires in {age(left)}", fix=fix)
    return ok(f"trusted, and valid until {datetime.fromtimestamp(identity.expiry, UTC):%Y-%m-%d}")
