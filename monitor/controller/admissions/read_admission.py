"""Reads from one pod whether the webhook has missed it, or one of its checks cannot start."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gpugate.api import names
from gpugate.api.checks import BUILT_IN
from gpugate.api.record import Json
from gpugate.checking.policy import Policy
from gpugate.checking.termination import last_termination
from gpugate.kube.claims import Claim, uses_gpu
from gpugate.kube.events import epoch
from gpugate.kube.pods import SKIPPED_ANNOTATION, annotations_of, check_containers, is_mirror, sidecars
from gpugate.util.errors import InputError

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
_START_FAILURES = ("StartError", "ContainerCannotRun")
_NOT_A_PROGRAM = re.compile(r"exec(:|utable file| format error)")
# Exit codes. A code between these two means that a signal killed the process.
_SIGNALLED, _WRONG_ARCHITECTURE = 128, 255
_NOT_EXECUTED = (126, 127, _WRONG_ARCHITECTURE)


@dataclass(frozen=True)
class Stuck:
    """A check that cannot start."""

    check: str
    for_image: bool  # True if the image cannot be pulled or run; False if the container cannot be created
    image: str | None  # None unless the settings name this image, because a pod's owner can change an image
    node: str

    @property
    def lacks_known_image(self) -> bool:
        return self.for_image and self.image is not None


def stuck_check(pod: Json, policy: Policy) -> Stuck | None:
    """Returns the first of a pod's checks that cannot start, if there is one."""
    checks = check_containers(pod)
    for status in pod.get("status", {}).get("initContainerStatuses", ()):
        if (name := checks.get(status["name"])) is None:
            continue
        reason = status.get("state", {}).get("waiting", {}).get("reason")
        for_image = reason in _PULL_FAILURES or _could_not_run(status, built_in=name in BUILT_IN)
        if for_image or reason in CREATE_FAILURES:
            known = [check for check in (policy.catalogue.get(name), policy.on_node.get(name)) if check]
            image = next(
                container["image"]
                for container in pod["spec"]["initContainers"]
                if container["name"] == status["name"]
            )
            return Stuck(
                check=name if known else "other",
                for_image=for_image,
                image=image if any(check.image == image for check in known) else None,
                node=pod["spec"].get("nodeName", ""),
            )
    return None


def _could_not_run(status: Json, *, built_in: bool) -> bool:
    """Says whether a check's container ended because its image cannot run.

    A built-in check writes a result before it does anything else. So a built-in check that left no result
    never ran.
    """
    ended = last_termination(status) or {"exitCode": 0}
    code = ended["exitCode"]
    if not code or _SIGNALLED < code < _WRONG_ARCHITECTURE or ended.get("reason") == "OOMKilled":
        return False
    if ended.get("reason") in _START_FAILURES:
        # The message must blame the program. A runtime's hook can fail the start too, as NVIDIA's hook does
        # on a node with a lost GPU.
        return bool(_NOT_A_PROGRAM.search(ended.get("message", "")))
    return not ended.get("message") and (built_in or code in _NOT_EXECUTED)


def is_unmarked(pod: Json) -> bool:
    """Says whether a pod shows no sign of the webhook.

    On every GPU pod that should have checks, the webhook leaves the checks or its reasons for skipping them.
    """
    return not (check_containers(pod) or SKIPPED_ANNOTATION in annotations_of(pod) or is_mirror(pod))


def wants_checks(pod: Json, policy: Policy, claims: Mapping[str, Claim]) -> bool:
    """Says whether the webhook would have added checks to this pod."""
    running = [*pod["spec"]["containers"], *sidecars(pod["spec"])]
    if not any(uses_gpu(container, policy.settings.resource_names, claims) for container in running):
        return False
    try:
        return bool(policy.choose(annotations_of(pod).get(names.CHECKS_ANNOTATION)))
    except InputError:  # the webhook would have refused the pod
        return True


def opted_in_since(namespace: Json) -> float:
    """Returns when a namespace got its opt-in label, as far as its managed fields show.

    Pods from before that time were not meant to be checked.
    """
    times = [
        epoch(entry["time"])
        for entry in namespace["metadata"].get("managedFields", ())
        if f"f:{names.PREFLIGHT_LABEL}" in entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:labels", {})
        and "time" in entry
    ]
    return min(times, default=epoch(namespace["metadata"]["creationTimestamp"]))
