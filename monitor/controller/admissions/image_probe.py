"""Builds the probe: a pod in gpugate's namespace that tests whether an image can be pulled and run again."""

from hashlib import sha256

from gpugate.api.record import Json
from gpugate.config.root import Images
from gpugate.kube.check_container import IMAGE_USER, restricted
from gpugate.kube.suspensions import Suspension
from monitor.controller.admissions.read_admission import CREATE_FAILURES

LABELS = {"app.kubernetes.io/name": "gpugate", "app.kubernetes.io/component": "image-probe"}
_VERSION_COMMAND = ["gpugate", "--version"]


def probe_name(image: str) -> str:
    return f"gpugate-image-probe-{sha256(image.encode()).hexdigest()[:10]}"


def probe_pod(suspension: Suspension, images: Images, owner: Json) -> Json:
    """Returns the manifest of a probe.

    The probe prefers a node where the pull failed, since other nodes may have the image already.
    """
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [suspension.node]}]}
    preferred = [{"weight": 100, "preference": on_node}] if suspension.node else []
    small = {"cpu": "100m", "memory": "64Mi"}
    container = {
        "name": "probe",
        "image": suspension.image,
        "imagePullPolicy": images.pull_policy,
        # No command of a custom image is known to work without GPUs, so the probe tests only the pull.
        "command": _VERSION_COMMAND if suspension.image in (images.services, images.checks) else ["true"],
        "resources": {"limits": small, "requests": small | {"cpu": "1m"}},
        "securityContext": restricted() | {"runAsUser": IMAGE_USER},
    }
    return {
        "metadata": {"name": probe_name(suspension.image), "labels": LABELS, "ownerReferences": [owner]},
        "spec": {
            "containers": [container],
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 1,
            "imagePullSecrets": [{"name": name} for name in images.pull_secrets],
            "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
            "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}},
        },
    }


def has_worked(probe: Json) -> bool:
    """Says whether a probe has pulled its image. An image of gpugate's own must also have run."""
    if probe["spec"]["containers"][0]["command"] == _VERSION_COMMAND:
        return bool(probe["status"].get("phase") == "Succeeded")
    return any(
        status.get("imageID") or status.get("state", {}).get("waiting", {}).get("reason") in CREATE_FAILURES
        for status in probe["status"].get("containerStatuses", ())
    )
