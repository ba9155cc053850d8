"""Recognises the pods that HAMi schedules, and the versions of HAMi that cannot run their checks.

HAMi is a scheduler and device plugin that shares GPUs between pods.
"""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from gpugate.api.names import RUN_IN_ANNOTATION
from gpugate.api.record import Json

# Selects the Deployment of HAMi's scheduler, as its chart labels it.
HAMI_SELECTOR = "app.kubernetes.io/component=hami-scheduler"

_SCHEDULER_NAME = re.compile(r"\bhami\b")
_SCHEDULER_CONTAINER = "vgpu-scheduler-extender"
_VERSION = re.compile(r"v?(\d{1,4})\.(\d{1,4})\.")
_VERSION_LABEL = "app.kubernetes.io/version"
_USUAL_NAMESPACES = ("kube-system", "hami", "hami-system")
# Before this version, HAMi does not hand the GPUs of a finished init container to the next container. It
# adds them all up, so a pod with three checks would need four times its GPUs.
_FIRST_TO_REUSE_GPUS = (2, 10)
_PERCENTAGES = ("/gpucores", "/gpumem-percentage")

Version = tuple[int, int]  # major and minor


class Scheduler(NamedTuple):
    namespace: str
    version: Version | None


def is_scheduled_by_hami(spec: Json) -> bool:
    """Says whether HAMi schedules the pod.

    HAMi's own webhook sets the scheduler's name, and the API server then calls gpugate's webhook again.
    """
    return _SCHEDULER_NAME.search(spec.get("schedulerName") or "") is not None


def is_whole_card(resource: str, amount: Decimal) -> bool:
    """Says whether a resource is one like `gpucores: 100`, which HAMi adds to a request for whole GPUs."""
    return resource.endswith(_PERCENTAGES) and amount == 100


def read_hami_scheduler(deployment: Json) -> Scheduler:
    """Reads the version from the tag of the scheduler's image, or else from the label that its chart sets."""
    metadata = deployment["metadata"]
    tags = [
        container.get("image", "").rpartition("/")[2].partition(":")[2]
        for container in deployment["spec"]["template"]["spec"]["containers"]
        if container["name"] == _SCHEDULER_CONTAINER
    ]
    for text in (*tags, (metadata.get("labels") or {}).get(_VERSION_LABEL, "")):
        if version := _VERSION.match(text):
            return Scheduler(metadata["namespace"], (int(version[1]), int(version[2])))
    return Scheduler(metadata["namespace"], None)


def hami_version(schedulers: Iterable[Scheduler]) -> Version | None:
    """Returns the oldest version of HAMi, or None if there is no scheduler or a version is unknown.

    If any scheduler is in one of HAMi's usual namespaces, the schedulers elsewhere are ignored. A tenant's
    own Deployment therefore cannot turn off other pods' checks.
    """
    found = list(schedulers)
    counted = [scheduler for scheduler in found if scheduler.namespace in _USUAL_NAMESPACES] or found
    versions = [scheduler.version for scheduler in counted if scheduler.version]
    return min(versions) if versions and len(versions) == len(counted) else None


def hami_obstacle(version: Version | None, *, run_in_pod_is_set: bool) -> str | None:
    """Returns why a pod that HAMi schedules cannot have checks that ask for GPUs, or None if it can.

    `run_in_pod_is_set` says that the settings or the pod's annotation explicitly ask for checks in the pod.
    That choice is trusted if HAMi's version is unknown.
    """
    harm = "would give this check GPUs of its own besides the app's"
    if version:
        if version >= _FIRST_TO_REUSE_GPUS:
            return None
        return f"HAMi {version[0]}.{version[1]} {harm}; upgrade HAMi"
    if run_in_pod_is_set:
        return None
    return (
        f"HAMi's version is unknown, and before 2.10 it {harm}. With 2.10 or later, "
        f"set checks.runIn: pod, or give the pod the annotation {RUN_IN_ANNOTATION}: pod"
    )
