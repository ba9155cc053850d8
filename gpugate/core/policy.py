"""The settings, resolved once for each namespace, and which checks a pod has chosen."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import TypeVar

from gpugate.core import names
from gpugate.core.errors import InputError
from gpugate.core.quantity import parse_quantity
from gpugate.core.record import Json
from gpugate.core.settings.base import Section
from gpugate.core.settings.injection import CustomCheck, NamespaceSettings
from gpugate.core.settings.root import Settings
from gpugate.core.text import printable

S = TypeVar("S", bound=Section)


@dataclass(frozen=True)
class Check:
    name: str
    image: str
    enabled: bool
    loads_gpu: bool
    fabric: bool  # it gets RDMA resources, fabric settings and a /dev/shm
    min_memory: str
    custom: CustomCheck | None = None


class Policy:
    """What holds in one namespace."""

    def __init__(self, settings: Settings, own: NamespaceSettings) -> None:
        self.settings = settings
        self.checks = _overridden(settings.checks, own.checks)
        self.dcgm = _overridden(settings.dcgm, own.dcgm)
        self.prepend = (own.position or settings.injection.position) == "prepend"
        self.mandatory = settings.injection.mandatory if own.mandatory is None else own.mandatory
        self.catalogue = {check.name: check for check in self._catalogue()}
        self.most_memory: Decimal = max(parse_quantity(each.min_memory) for each in self.catalogue.values())
        self._mode = own.mode

    def observes(self, node_selector: Mapping[str, str]) -> bool:
        """A pod has no node yet, so a pool's mode counts only if the pod's selector ties it to the pool."""
        return (self._mode or self.settings.mode_for(node_selector)) is names.Mode.OBSERVE

    def choose(self, annotation: str | None) -> list[Check]:
        """The checks that the pod names, in its order, after any mandatory one that it left out."""
        if annotation is None:
            return [each for each in self.catalogue.values() if each.enabled or each.name in self.mandatory]
        chosen = dict.fromkeys(annotation.lower().replace(",", " ").split())
        if unknown := [name for name in chosen if name not in self.catalogue]:
            raise InputError(
                f"the annotation {names.CHECKS_ANNOTATION} names an unknown check, "
                f"'{printable(unknown[0], 64)}'; valid checks are {', '.join(self.catalogue)}"
            )
        forced = [name for name in self.catalogue if name in self.mandatory and name not in chosen]
        return [self.catalogue[name] for name in (*forced, *chosen)]

    def _catalogue(self) -> list[Check]:
        image, memory = self.settings.images.checks, self.settings.injection.min_memory
        built_in = (
            (names.NVML, self.checks.nvml.enabled, memory.nvml),
            (names.DCGM_DIAG, self.checks.dcgm_diag.enabled, memory.dcgm_diag),
            (names.NCCL_LOOPBACK, self.checks.nccl_loopback.enabled, memory.nccl_loopback),
        )
        return [
            Check(name, image, enabled, name != names.NVML, name == names.NCCL_LOOPBACK, min_memory)
            for name, enabled, min_memory in built_in
        ] + [
            Check(c.name, c.container["image"], c.enabled, c.loads_gpu, c.fabric, c.min_memory, custom=c)
            for c in self.settings.injection.custom
        ]


class Policies:
    def __init__(self, settings: Settings) -> None:
        self._default = Policy(settings, NamespaceSettings())
        self._own = {name: Policy(settings, own) for name, own in settings.injection.namespaces.items()}

    def of(self, namespace: str) -> Policy:
        return self._own.get(namespace, self._default)


def _overridden(base: S, override: S) -> S:
    return type(base).model_validate(_merged(base.model_dump(), override.model_dump(exclude_unset=True)))


def _merged(base: Json, override: Json) -> Json:
    """As Helm merges values: objects key by key, anything else replaced."""
    return base | {
        key: _merged(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in override.items()
    }
