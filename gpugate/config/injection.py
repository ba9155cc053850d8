"""The values under `injection`: which checks the webhook adds to a pod, a site's own checks included."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from gpugate.api import names
from gpugate.api.checks import CHECKS
from gpugate.api.record import Json
from gpugate.config.base import Duration, Section, setting
from gpugate.config.checks import CheckSettings
from gpugate.config.dcgm import DcgmSettings
from gpugate.config.resources import Glob

Position = Literal["append", "prepend"]
Bytes = Annotated[str, Field(pattern=r"^[0-9]{1,18}(\.[0-9]{1,9})?([KMGT]i|[kMGT])?$")]


class CustomCheck(Section):
    """One entry of `injection.custom`."""

    name: str = setting(..., "The name of the check.", pattern=r"^[a-z0-9]([a-z0-9-]{0,48}[a-z0-9])?$")
    container: Json = setting(
        ..., "The container that runs the check. gpugate sets its name and its resources."
    )
    volumes: list[Json] = setting([], "The volumes that the container mounts.")
    enabled: bool = setting(
        True, "Run this check in every checked pod, unless the pod chooses its own checks."
    )
    loads_gpu: bool = setting(
        True,
        "Whether the check puts work on the GPU. Such a check is left out on MIG slices and shared GPUs.",
    )
    fabric: bool = setting(
        False, "Give the check the pod's RDMA resources, the pod's fabric settings and a /dev/shm."
    )
    min_memory: Bytes = setting("0", "The check is left out of a pod whose memory limit is lower than this.")

    @field_validator("container")
    @classmethod
    def _can_be_a_check(cls, container: Json) -> Json:
        if not isinstance(container.get("image"), str) or not container["image"]:
            raise ValueError("it needs an image")
        for key in ("resources", "restartPolicy"):
            if key in container:
                raise ValueError(f"remove {key}: a check must not change what the pod asks for")
        for key in ("env", "volumeMounts"):
            _require_names(container.get(key, []), key)
        return container

    @model_validator(mode="after")
    def _mounts_its_own_volumes(self) -> Self:
        _require_names(self.volumes, "volumes")
        known = {volume["name"] for volume in self.volumes}
        for mount in self.container.get("volumeMounts", []):
            if mount["name"] not in known or "mountPath" not in mount:
                raise ValueError(f"the mount {mount['name']} needs a mountPath and an entry in volumes")
        return self


def _require_names(items: object, key: str) -> None:
    if not isinstance(items, list) or not all(
        isinstance(item, dict) and isinstance(item.get("name"), str) for item in items
    ):
        raise ValueError(f"{key} must be a list of objects, each with a name")


class NamespaceSettings(Section):
    """The overrides of one namespace. Only the keys that it sets override anything."""

    mode: names.Mode | None = setting(None, "With `observe`, no check stops a pod in this namespace.")
    checks: CheckSettings = setting(CheckSettings, "Overrides `checks` for this namespace.")
    dcgm: DcgmSettings = setting(DcgmSettings, "Overrides `dcgm` for this namespace.")
    position: Position | None = setting(None, "Overrides `injection.position` for this namespace.")
    mandatory: list[str] | None = setting(None, "Overrides `injection.mandatory` for this namespace.")


class Inherit(Section):
    """The values under `injection.inherit`."""

    env: list[Glob] = setting(
        ["NCCL_*", "FI_*", "UCX_*"], "Globs for the names of the environment variables to copy."
    )
    mounts: list[Glob] = setting([], "Globs for the names of the volumes whose mounts are copied.")


class MinMemory(Section):
    """The values under `injection.minMemory`."""

    nvml: Bytes = setting("128Mi", "The memory that the `nvml` check needs.")
    dcgm_diag: Bytes = setting("128Mi", "The memory that the `dcgm-diag` check needs.")
    nccl_loopback: Bytes = setting("1Gi", "The memory that the `nccl-loopback` check needs at least.")
    nccl_loopback_per_gpu: Bytes = setting(
        "512Mi",
        "The memory that the `nccl-loopback` check needs for each GPU. The total applies if it is more than "
        "`ncclLoopback`.",
    )


class SuspensionSettings(Section):
    """The values under `injection.suspension`."""

    pods: int = setting(
        3,
        "A check is suspended when this many pods of a namespace, on several nodes, cannot pull its image.",
        ge=1,
    )
    after: Duration = setting(
        60.0,
        "A check is also suspended when one pod has been unable to pull its image for this long. That pod "
        "is then evicted.",
    )
    at_least: Duration = setting(
        30.0,
        "How long a suspension lasts at least. The time doubles whenever the failures come back, up to one "
        "hour.",
    )


class InjectionSettings(Section):
    """The values under `injection`."""

    position: Position = setting(
        "append",
        "Whether the checks run after (`append`) or before (`prepend`) the pod's own init containers.",
    )
    mandatory: list[str] = setting([], "The names of the checks that a pod cannot opt out of.")
    custom: list[CustomCheck] = setting(
        [], "Your own checks. Each has a `name` and a `container`. docs/tuning.md lists the other keys."
    )
    namespaces: dict[str, NamespaceSettings] = setting(
        {},
        "Settings for single namespaces, by the namespace's name. Each may override `mode`, `checks`, "
        "`dcgm`, `position` and `mandatory`.",
    )
    inherit: Inherit = setting(
        Inherit, "The fabric settings that the `nccl-loopback` check copies from the pod's GPU containers."
    )
    min_memory: MinMemory = setting(
        MinMemory,
        "The memory that each check needs. A check that would run in the pod is left out if the pod's "
        "memory limit is lower. A check that runs on the node may use four times as much.",
    )
    copy_memory: Literal["auto"] | bool = setting(
        "auto",
        "Give the init containers that wait for the runner as much memory as the application has. The "
        "kubelet's Static memory manager needs this when an application spans NUMA nodes. `auto` does it "
        "for a large Guaranteed pod. A smaller pod that spans NUMA nodes needs `true`. Under that memory "
        "manager, a kubelet restart can end a pod whose memory was copied.",
    )
    suspension: SuspensionSettings = setting(
        SuspensionSettings,
        "If a check's image cannot be pulled, gpugate suspends the check. New pods then start without it.",
    )

    @model_validator(mode="after")
    def _check_names_are_unique(self) -> Self:
        custom_names = [check.name for check in self.custom]
        if taken := [name for name in custom_names if name in CHECKS]:
            raise ValueError(f"{taken[0]} is the name of one of gpugate's own checks; give yours another")
        if repeated := [name for name in custom_names if custom_names.count(name) > 1]:
            raise ValueError(f"two checks are named {repeated[0]}")
        return self
