"""Works out which checks a pod gets, and with which settings.

A namespace can override the chart's settings. The webhook, the runner and the controller all look up the
result in `Policies`, so they agree.
"""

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
    """A built-in or custom check, with what its container needs."""

    name: str
    image: str
    enabled: bool
    min_memory: Decimal  # bytes, as is the next field
    memory_per_gpu: Decimal = Decimal()
    loads_gpu: bool = True
    fabric: bool = False  # the check gets RDMA resources, fabric settings and a /dev/shm
    custom: CustomCheck | None = None
    on_node: bool = False  # the node's runner runs the check, and the container only waits for the result

    def memory_for(self, gpus: int) -> Decimal:
        return max(self.min_memory, self.memory_per_gpu * gpus)


class Policy:
    """The check settings that apply in one namespace. `own` has that namespace's overrides."""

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
        """Returns a request that holds only the settings.

        The caller adds the facts about the pod and node.
        """
        agent = self.settings.agent
        return CheckRequest(
            checks=self.checks,
            dcgm=self.dcgm,
            xids=agent.kernel_log.xids,
            heat_debounce=agent.thermal.debounce,
            power_debounce=agent.power.debounce,
        )

    def observes(self, node_selector: Mapping[str, str]) -> bool:
        """Says whether a pod's checks only observe, and never stop it.

        A pod has no node yet, so a pool's mode counts only if the pod's selector ties it to the pool.
        """
        return (self._mode or self.settings.mode_for(node_selector)) is names.Mode.OBSERVE

    def choose(self, annotation: str | None) -> list[Check]:
        """Returns a pod's checks, or raises InputError if its annotation names an unknown one.

        Mandatory checks that the annotation leaves out come first, and then those that it names, in its
        order.
        """
        if annotation is None:
            return [
                check for check in self.catalogue.values() if check.enabled or check.name in self.mandatory
            ]
        chosen = dict.fromkeys(annotation.lower().replace(",", " ").split())
        if unknown := [name for name in chosen if name not in self.catalogue]:
            raise InputError(
                f"the annotation {names.CHECKS_ANNOTATION} names an unknown check, "
                f"'{printable(unknown[0], 64)}'; valid checks are {', '.join(self.catalogue)}"
            )
        forced = [name for name in self.catalogue if name in self.mandatory and name not in chosen]
        return [self.catalogue[name] for name in (*forced, *chosen)]

    def place(self, annotation: str | None) -> RunIn:
        """Returns where a pod's built-in checks run, or raises InputError for an invalid annotation."""
        requested = (annotation or "").strip().lower()
        chosen: RunIn | None = next((place for place in get_args(RunIn) if place == requested), None)
        if requested and not chosen:
            raise InputError(
                f"{names.RUN_IN_ANNOTATION} is '{printable(requested, 64)}'; write auto, node or pod"
            )
        return (chosen or self.run_in) if self.settings.runner.enabled else "pod"

    def _catalogue(self) -> list[Check]:
        image, memory = self.settings.images.checks, self.settings.injection.min_memory
        return [
            *(
                Check(
                    built_in.name,
                    image,
                    self.checks.is_enabled(built_in.name),
                    parse_quantity(getattr(memory, built_in.key, built_in.min_memory)),
                    memory_per_gpu=parse_quantity(
                        getattr(memory, f"{built_in.key}_per_gpu", built_in.memory_per_gpu)
                    ),
                    loads_gpu=built_in.loads_gpu,
                    fabric=built_in.fabric,
                )
                for built_in in BUILT_IN.values()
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
    """The policy of every namespace."""

    def __init__(self, settings: Settings) -> None:
        self._default = Policy(settings, NamespaceSettings())
        self._own = {name: Policy(settings, own) for name, own in settings.injection.namespaces.items()}

    def of(self, namespace: str) -> Policy:
        return self._own.get(namespace, self._default)

    def checks_differ(self, namespace: str) -> bool:
        """Says whether the namespace runs its checks with other settings than the chart's."""
        own = self.of(namespace)
        return (own.checks, own.dcgm) != (self._default.checks, self._default.dcgm)


def restart_risks(settings: Settings) -> list[str]:
    """Describes each setting under which a check's container asks for the pod's devices."""
    injection = settings.injection
    risks = {
        "checks.runIn is pod": settings.checks.run_in == "pod",
        "runner.enabled is false": not settings.runner.enabled,
        "injection.inherit.mounts is set": bool(injection.inherit.mounts)
        and settings.checks.run_in == "auto",
        **{
            f"checks.runIn is pod in the namespace {name}": own.checks.run_in == "pod"
            for name, own in injection.namespaces.items()
        },
        **{f"the custom check {check.name} always runs in the pod": True for check in injection.custom},
    }
    return [description for description, applies in risks.items() if applies]


def _overridden(base: S, override: S) -> S:
    return type(base).model_validate(merged(base.model_dump(), override.model_dump(exclude_unset=True)))
