"""The settings, resolved once for each namespace, and which checks a pod has chosen."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TypeVar, get_args

from gpugate.api import names
from gpugate.api.checks import BUILT_IN
from gpugate.checking.request import CheckRequest
from gpugate.config.base import Section
from gpugate.config.checks import RunIn
from gpugate.config.injection import CustomCheck, NamespaceSettings
from gpugate.config.loading import merged
from gpugate.config.root import Settings
from gpugate.util.errors import InputError
from gpugate.util.quantity import parse_quantity
from gpugate.util.text import printable

S = TypeVar("S", bound=Section)

RESTART_RISK = "a kubelet restart can kill a running pod whose check ran in it with a device plugin's GPUs"


@dataclass(frozen=True)
class Check:
    name: str
    image: str
    enabled: bool
    min_memory: Decimal
    memory_per_gpu: Decimal = Decimal()
    loads_gpu: bool = True
    fabric: bool = False  # it gets RDMA resources, fabric settings and a /dev/shm
    custom: CustomCheck | None = None
    on_node: bool = False  # its container only waits for the node's runner

    def memory_for(self, gpus: int) -> Decimal:
        return max(self.min_memory, self.memory_per_gpu * gpus)


class Policy:
    """What holds in one namespace."""

    def __init__(self, settings: Settings, own: NamespaceSettings) -> None:
        self.settings = settings
        stated = _overridden(settings.checks, own.checks)
        self.checks, self.reuse_pass_for = stated.without_scheduling(), stated.reuse_pass_for
        self.run_in: RunIn = stated.run_in
        self.dcgm = _overridden(settings.dcgm, own.dcgm)
        self.prepend = (own.position or settings.injection.position) == "prepend"
        self.mandatory = settings.injection.mandatory if own.mandatory is None else own.mandatory
        self.catalogue = {check.name: check for check in self._catalogue()}
        self.on_node = {
            name: replace(check, image=settings.images.services, on_node=True)
            for name, check in self.catalogue.items()
            if not check.custom
        }
        self._mode = own.mode

    def request(self) -> CheckRequest:
        """With the settings filled in, and nothing yet of the pod or the node."""
        agent = self.settings.agent
        return CheckRequest(
            checks=self.checks,
            dcgm=self.dcgm,
            xids=agent.kernel_log.xids,
            heat_debounce=agent.thermal.debounce,
            power_debounce=agent.power.debounce,
        )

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

    def place(self, annotation: str | None) -> RunIn:
        """Where a pod's built-in checks are to run."""
        wish = (annotation or "").strip().lower()
        chosen: RunIn | None = next((each for each in get_args(RunIn) if each == wish), None)
        if wish and not chosen:
            raise InputError(f"{names.RUN_IN_ANNOTATION} is '{printable(wish, 64)}'; write auto, node or pod")
        return (chosen or self.run_in) if self.settings.runner.enabled else "pod"

    def _catalogue(self) -> list[Check]:
        image, memory = self.settings.images.checks, self.settings.injection.min_memory
        return [
            *(
                Check(
                    each.name,
                    image,
                    self.checks.is_enabled(each.name),
                    parse_quantity(getattr(memory, each.key, each.min_memory)),
                    memory_per_gpu=parse_quantity(
                        getattr(memory, f"{each.key}_per_gpu", each.memory_per_gpu)
                    ),
                    loads_gpu=each.loads_gpu,
                    fabric=each.fabric,
                )
                for each in BUILT_IN.values()
            ),
            *(
                Check(
                    custom.name,
                    custom.container["image"],
                    custom.enabled,
                    parse_quantity(custom.min_memory),
                    loads_gpu=custom.loads_gpu,
                    fabric=custom.fabric,
                    custom=custom,
                )
                for custom in self.settings.injection.custom
            ),
        ]


class Policies:
    def __init__(self, settings: Settings) -> None:
        self._default = Policy(settings, NamespaceSettings())
        self._own = {name: Policy(settings, own) for name, own in settings.injection.namespaces.items()}

    def of(self, namespace: str) -> Policy:
        return self._own.get(namespace, self._default)

    def checks_differ(self, namespace: str) -> bool:
        """Whether the namespace runs its checks with other settings than the chart's."""
        own = self.of(namespace)
        return (own.checks, own.dcgm) != (self._default.checks, self._default.dcgm)


def restart_risks(settings: Settings) -> list[str]:
    """The settings under which a check's container asks for the pod's devices."""
    injection = settings.injection
    chosen = {
        "checks.runIn is pod": settings.checks.run_in == "pod",
        "runner.enabled is false": not settings.runner.enabled,
        "injection.inherit.mounts is set": bool(injection.inherit.mounts)
        and settings.checks.run_in == "auto",
        **{
            f"checks.runIn is pod in the namespace {name}": own.checks.run_in == "pod"
            for name, own in injection.namespaces.items()
        },
        **{f"the custom check {each.name} always runs in the pod": True for each in injection.custom},
    }
    return [words for words, applies in chosen.items() if applies]


def _overridden(base: S, override: S) -> S:
    return type(base).model_validate(merged(base.model_dump(), override.model_dump(exclude_unset=True)))
