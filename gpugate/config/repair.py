"""The values under `repair`: the repair steps, and the methods by which a step can be carried out.

A pool may override a step. `Repair.step` combines the two into the `RepairStep` that the controller uses.
"""

from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator
from pydantic.alias_generators import to_snake

from gpugate.api.findings import Remedy
from gpugate.config.base import Duration, Section, setting

_NAME = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_SUBDOMAIN = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
_KEY = f"({_SUBDOMAIN}/)?{_NAME}"
_KUBERNETES_CONDITIONS = ("Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")
_LabelValue = Annotated[str, Field(pattern=f"^{_NAME}$")]


class Template(Section):
    """A repair method: another operator does the repair, for a remediation made from its template."""

    api_version: str = setting(
        "", "The API group and version of the template.", pattern=r"^([a-z0-9.-]+/[a-z0-9]+)?$"
    )
    kind: str = setting(
        "", "The kind of the template. It must end in `Template`.", pattern=r"^([A-Za-z0-9]+Template)?$"
    )
    namespace: str = setting("", "The namespace of the template. gpugate creates the remediation there too.")
    name: str = setting("", "The name of the template.")
    plural: str = setting(
        "",
        "The resource name of the remediation. If this is empty, it is the remediation's kind in lower "
        "case, followed by an s.",
    )

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        needed = (self.api_version, self.kind, self.namespace, self.name)
        if any(needed) and not all(needed):
            raise ValueError("a template needs apiVersion, kind, namespace and name")
        return self

    @property
    def resource(self) -> str:
        """The template's own resource name in the API."""
        return f"{self.kind.lower()}s"

    @property
    def remediation_kind(self) -> str:
        return self.kind.removesuffix("Template")

    @property
    def remediation_resource(self) -> str:
        return self.plural or f"{self.remediation_kind.lower()}s"


MarkKind = Literal["label", "annotation", "condition"]


class Mark(Section):
    """A repair method: a label, an annotation or a condition on the Node asks the platform for the repair."""

    kind: MarkKind = setting(
        "label", "Whether the mark is a label, an annotation or a condition of the Node."
    )
    key: str = setting(
        ..., "The key of the label or annotation, or the type of the condition.", pattern=f"^{_KEY}$"
    )
    value: _LabelValue = setting(..., "The value of the label or annotation, or the reason of the condition.")
    by_fault: dict[str, _LabelValue] = setting(
        {},
        "Values to use in place of `value` for some conditions or finding codes. Write the keys as in "
        "`repair.never`.",
    )
    resting_value: str = setting(
        "",
        "The value that the platform gives the mark while no repair is requested.",
        pattern=f"^({_NAME})?$",
    )
    description_annotation: str = setting(
        "", "An annotation in which gpugate describes the fault for the platform.", pattern=f"^({_KEY})?$"
    )
    status_label: str = setting(
        "", "A label in which the platform reports the repair's progress.", pattern=f"^({_KEY})?$"
    )
    failure_statuses: list[str] = setting(
        [], "The values of `statusLabel` that mean that the platform has given up."
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.kind == "condition" and self.key in _KUBERNETES_CONDITIONS:
            raise ValueError(f"the condition {self.key} belongs to Kubernetes")
        if self.resting_value in (self.value, *self.by_fault.values()):
            raise ValueError(f"{self.resting_value} is the restingValue, so it would ask for nothing")
        if self.failure_statuses and not self.status_label:
            raise ValueError("failureStatuses needs a statusLabel")
        return self


class NodeDeletion(Section):
    """A repair method: deleting the Node makes the platform replace the machine."""

    finalizer: str = setting(
        ...,
        "The finalizer with which the platform ends the machine. gpugate never deletes a Node that lacks it.",
        pattern=f"^{_KEY}$",
    )


class SiteJob(Section):
    """A repair method: the site's own Job does the repair from another node."""

    command: list[str] = setting(
        ..., "The program and its arguments. They are not passed through a shell.", min_length=1
    )
    image: str = setting("", "The image of the Job. If this is empty, the Job uses `images.services`.")
    env: dict[str, str] = setting({}, "Extra environment variables for the Job.")
    secret: str = setting(
        "",
        "A Secret in gpugate's namespace. The Job gets each of its keys as a file.",
        pattern=f"^({_SUBDOMAIN})?$",
    )
    service_account_name: str = setting(
        "",
        "A ServiceAccount in gpugate's namespace for the Job, such as one with a cloud identity.",
        pattern=f"^({_SUBDOMAIN})?$",
    )


# The parts of the GPU Operator that NVIDIA's k8s-driver-manager pauses before it unloads the driver.
_OPERANDS = """
    device-plugin gpu-feature-discovery dcgm dcgm-exporter operator-validator container-toolkit mig-manager
    nvsm sandbox-validator sandbox-device-plugin vgpu-device-manager dra-driver dra-validator dcgm-dra
    dcgm-exporter-dra client
"""
_COMMAND = "The command for this step. A Job runs it in a chroot of the node. An empty list means no Job."
_TIMEOUT = "How long this step may take."
_CAP = "How often this step may run on one node within `quarantine.relapseWindow`. 0 turns the step off."


class RepairStep(NamedTuple):
    """The settings of one step, as they apply to a node. At most one method is set."""

    timeout: float
    cap: int
    command: tuple[str, ...] = ()
    template: Template | None = None
    mark: Mark | None = None
    job: SiteJob | None = None
    delete_node: NodeDeletion | None = None


class _Methods(Section):
    """The methods that take the place of a step's `command`."""

    mark: Mark | None = setting(
        None,
        "Ask the platform for this repair by setting a label, an annotation or a condition on the Node. "
        "This replaces `command`. docs/platforms.md lists the keys.",
    )
    job: SiteJob | None = setting(
        None,
        "Run your own Job on another node to do this repair. This replaces `command`. docs/platforms.md "
        "lists the keys.",
    )

    def chosen(self) -> dict[str, Any]:
        """Returns the methods that are set, by their field of `RepairStep`."""
        return {name: method for name, method in (("mark", self.mark), ("job", self.job)) if method}

    @model_validator(mode="after")
    def _has_one_method(self) -> Self:
        if len(self.chosen()) > 1:
            raise ValueError("set only one of template, mark, job and deleteNode")
        return self


class _WholeNodeMethods(_Methods):
    """Adds the methods that take the whole node down. A reset cannot use them, as it leaves pods running."""

    delete_node: NodeDeletion | None = setting(
        None,
        "Repair the node by deleting its Node object, if the Node has the `finalizer` that you name here. "
        "This replaces `command`.",
    )
    template: Template = setting(
        Template,
        "Have another operator do this repair, by creating a remediation from its template. Once `kind` is "
        "set, this replaces `command`.",
    )

    def chosen(self) -> dict[str, Any]:
        added = {"delete_node": self.delete_node, "template": self.template if self.template.kind else None}
        return super().chosen() | {name: method for name, method in added.items() if method}


class Reset(_Methods):
    """The values under `repair.reset`."""

    command: list[str] = setting(
        ["nvidia-smi", "--gpu-reset", "--id={gpus}"],
        "The command that resets the GPUs. A Job runs it in a chroot of the node, and an empty list means "
        "no Job. `{gpus}` stands for the UUIDs of the faulty GPUs. To reset all GPUs, gpugate leaves that "
        "argument out.",
    )
    timeout: Duration = setting(300.0, _TIMEOUT, gt=1)
    cap: int = setting(2, _CAP, ge=0, le=10)
    pause_labels: list[str] = setting(
        [f"nvidia.com/gpu.deploy.{operand}" for operand in _OPERANDS.split()],
        "The node labels that gpugate turns off during a reset. This stops the pods that keep the GPUs open.",
    )


class Reboot(_WholeNodeMethods):
    """The values under `repair.reboot`."""

    command: list[str] = setting(["systemctl", "reboot"], _COMMAND)
    timeout: Duration = setting(1800.0, _TIMEOUT, gt=1)
    cap: int = setting(2, _CAP, ge=0, le=10)


class PowerCycle(_WholeNodeMethods):
    """The values under `repair.powerCycle`."""

    command: list[str] = setting([], _COMMAND)
    timeout: Duration = setting(1800.0, _TIMEOUT, gt=1)
    cap: int = setting(2, _CAP, ge=0, le=10)


class Replace(_WholeNodeMethods):
    """The values under `repair.replace`."""

    command: list[str] = setting([], _COMMAND)
    timeout: Duration = setting(3600.0, _TIMEOUT, gt=1)
    cap: int = setting(1, _CAP, ge=0, le=10)
    per_hour: int = setting(2, "How many nodes of the whole fleet may be replaced within any one hour.", ge=1)


class PoolReset(_Methods):
    """What a pool overrides in a step. If it sets a method, that replaces the fleet's method."""

    command: list[str] | None = setting(None, _COMMAND)
    timeout: Duration | None = setting(None, _TIMEOUT, gt=1)
    cap: int | None = setting(None, _CAP, ge=0, le=10)


class PoolStep(_WholeNodeMethods, PoolReset):
    """What a pool overrides in a step that takes the whole node down."""


class PoolRepair(Section):
    """What one pool overrides in `repair`."""

    reset: PoolReset = setting(PoolReset, "Overrides `repair.reset` for this pool.")
    reboot: PoolStep = setting(PoolStep, "Overrides `repair.reboot` for this pool.")
    power_cycle: PoolStep = setting(PoolStep, "Overrides `repair.powerCycle` for this pool.")
    replace: PoolStep = setting(PoolStep, "Overrides `repair.replace` for this pool.")


@cache
def _no_overrides() -> PoolRepair:
    return PoolRepair()


class Unresponsive(Section):
    """The values under `repair.unresponsive`."""

    enabled: bool = setting(
        False,
        "Repair a faulty node from outside if it stops answering, or if it does not come back from a reboot.",
    )
    after: Duration = setting(600.0, "How long the node gets to answer again by itself.", gt=0)


class Repair(Section):
    """The values under `repair`."""

    never: list[str] = setting(
        [],
        "The conditions and finding codes that gpugate never repairs, whatever their remedy. Write the "
        "reason of another tool's condition, or the code of a custom check, as `Condition/Reason`.",
    )
    evidence_timeout: Duration = setting(
        120.0,
        "How long gpugate may spend on saving diagnostic evidence before each repair. With 0, it saves none.",
    )
    take_up_timeout: Duration = setting(
        1800.0,
        "How long a platform may ignore a `mark`, or your own `job` may take, before the node needs a "
        "person.",
        gt=1,
    )
    reset: Reset = setting(Reset, "The first step resets the faulty GPUs.")
    reboot: Reboot = setting(Reboot, "The second step reboots the node.")
    power_cycle: PowerCycle = setting(
        PowerCycle,
        "The third step turns the machine off and on. It is skipped until you give it a method, such as "
        "`job`.",
    )
    replace: Replace = setting(
        Replace,
        "The last step replaces the machine. It is skipped until you give it a method, such as `mark` or "
        "`deleteNode`.",
    )
    unresponsive: Unresponsive = setting(
        Unresponsive, "What gpugate does about a faulty node whose kubelet no longer answers."
    )

    def step(self, remedy: Remedy, pool: PoolRepair | None = None) -> RepairStep:
        """Returns the settings of a step, with a pool's overrides applied."""
        name = to_snake(remedy)
        fleet_wide: Reset | Reboot | PowerCycle | Replace = getattr(self, name)
        overrides: PoolReset = getattr(pool or _no_overrides(), name)
        has_own_method = overrides.chosen() or overrides.command is not None
        source = overrides if has_own_method else fleet_wide
        return RepairStep(
            overrides.timeout or fleet_wide.timeout,
            fleet_wide.cap if overrides.cap is None else overrides.cap,
            **(source.chosen() or {"command": tuple(source.command or ())}),
        )
