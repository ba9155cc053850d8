"""Reads what is wrong with one pod's admission."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpugate.core import names
from gpugate.core.errors import InputError
from gpugate.core.pods import SKIPPED_ANNOTATION, annotations_of, check_containers, is_mirror, sidecars
from gpugate.core.policy import Policy
from gpugate.core.record import Json
from gpugate.kube.claims import Claim, uses_gpu
from gpugate.kube.events import epoch

_PULL_FAILURES = {
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImageInspectError",
    "ImagePullBackOff",
    "InvalidImageName",
    "RegistryUnavailable",
    "SignatureValidationFailed",
}
CREATE_FAILURES = {"CreateContainerConfigError", "CreateContainerError"}


@dataclass(frozen=True)
class Stuck:
    """A check that cannot start."""

    check: str
    pulling: bool  # its image cannot be pulled; otherwise its container cannot be created
    image: str | None  # None unless it is the image in the settings: a pod's owner can change an image
    node: str


def stuck_check(pod: Json, policy: Policy) -> Stuck | None:
    checks = check_containers(pod)
    for status in pod.get("status", {}).get("initContainerStatuses", ()):
        reason = status.get("state", {}).get("waiting", {}).get("reason")
        if status["name"] in checks and reason in _PULL_FAILURES | CREATE_FAILURES:
            known = policy.catalogue.get(checks[status["name"]])
            image = next(
                each["image"] for each in pod["spec"]["initContainers"] if each["name"] == status["name"]
            )
            return Stuck(
                check=known.name if known else "other",
                pulling=reason in _PULL_FAILURES,
                image=image if known and known.image == image else None,
                node=pod["spec"].get("nodeName", ""),
            )
    return None


def is_unmarked(pod: Json) -> bool:
    """The webhook leaves checks or reasons on every GPU pod that wants checks."""
    return not (check_containers(pod) or SKIPPED_ANNOTATION in annotations_of(pod) or is_mirror(pod))


def wants_checks(pod: Json, policy: Policy, claims: Mapping[str, Claim]) -> bool:
    running = [*pod["spec"]["containers"], *sidecars(pod["spec"])]
    if not any(uses_gpu(container, policy.settings.resource_names, claims) for container in running):
        return False
    try:
        return bool(policy.choose(annotations_of(pod).get(names.CHECKS_ANNOTATION)))
    except InputError:  # the webhook would have refused it
        return True


def opted_in_since(namespace: Json) -> float:
    """When the label was set, as near as the API server records it. Older pods were not to be checked."""
    times = [
        epoch(entry["time"])
        for entry in namespace["metadata"].get("managedFields", ())
        if f"f:{names.PREFLIGHT_LABEL}" in entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:labels", {})
        and "time" in entry
    ]
    return min(times, default=epoch(namespace["metadata"]["creationTimestamp"]))
