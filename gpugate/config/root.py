"""`Settings`, the root of the values. It has the top-level keys, and the rules that span several groups."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import field_validator, model_validator

from gpugate import __version__
from gpugate.api.findings import REPAIRS, Remedy
from gpugate.api.names import Mode
from gpugate.api.record import Json
from gpugate.config.agent import AgentSettings
from gpugate.config.base import Section, format_duration, setting
from gpugate.config.budgets import Budgets, Pool
from gpugate.config.checks import CheckSettings
from gpugate.config.dcgm import DcgmSettings
from gpugate.config.history import HistorySettings, Notifications
from gpugate.config.injection import InjectionSettings
from gpugate.config.lifecycle import Confirm, Drain, Quarantine, Tests, Verify
from gpugate.config.maintenance import MaintenanceSettings
from gpugate.config.metrics import MetricsSettings
from gpugate.config.repair import Mark, Repair, RepairStep
from gpugate.config.resources import ResourceNames
from gpugate.config.services import (
    ControllerSettings,
    NetworkPolicy,
    Prepull,
    RunnerSettings,
    WebhookSettings,
)

_NVML_MARGIN = 3  # seconds, for the check's start and its last reading of the GPUs


class Images(Section):
    """The values under `images`."""

    services: str = setting(
        f"gpugate:{__version__}",
        "The image of the webhook, the agent and the controller. The init containers that wait for the "
        "runner use it too.",
        min_length=1,
    )
    checks: str = setting(
        f"gpugate-checks:{__version__}",
        "The image of the runner, and of the checks that run inside a pod.",
        min_length=1,
    )
    pull_policy: Literal["Always", "IfNotPresent", "Never"] = setting(
        "IfNotPresent", "The pull policy of both images."
    )
    pull_secrets: list[str] = setting(
        [],
        "The names of image pull secrets. Each Secret must exist in gpugate's namespace and in every "
        "namespace that has opted in to checks.",
    )


class Settings(Section):
    """All of gpugate's settings."""

    mode: Mode = setting(
        Mode.BLOCK,
        "What gpugate may do about a faulty node. `observe` only reports the fault. `block` also holds the "
        "node, so that it takes no new work. `drain` also moves running work off the node. `repair` also "
        "resets, reboots or replaces the node.",
    )
    cluster_name: str = setting(
        "", "The name of this cluster in alerts and notifications.", pattern=r"^[A-Za-z0-9 ._:/@-]{0,200}$"
    )
    log_level: Literal["debug", "info", "warning", "error"] = setting(
        "info", "The log level of the services: `debug`, `info`, `warning` or `error`."
    )
    host_root: str = setting(
        "/", "The folder of the node that the agent and the repair Jobs mount as the node's root."
    )
    images: Images = setting(
        Images, "The two images that gpugate runs. A released chart names its own images."
    )
    resource_names: ResourceNames = setting(
        ResourceNames,
        "Which extended resources and DRA device classes are GPUs, and which are RDMA adapters.",
    )
    dcgm: DcgmSettings = setting(
        DcgmSettings,
        "How the agent and the `dcgm-diag` check reach NVIDIA's DCGM, and how they judge its errors.",
    )
    checks: CheckSettings = setting(
        CheckSettings,
        "The checks, which test a pod's GPUs before the pod starts. gpugate also uses them to test nodes.",
    )
    injection: InjectionSettings = setting(
        InjectionSettings, "Which checks the webhook adds to a GPU pod, and how it adds them."
    )
    webhook: WebhookSettings = setting(
        WebhookSettings, "The admission webhook, which adds the checks to GPU pods."
    )
    agent: AgentSettings = setting(
        AgentSettings,
        "The agent, which watches the hardware of each GPU node and reports faults as NodeConditions.",
    )
    runner: RunnerSettings = setting(
        RunnerSettings, "The runner, which runs the checks on each GPU node on behalf of pods."
    )
    controller: ControllerSettings = setting(
        ControllerSettings, "The controller, which holds, drains, repairs and verifies faulty nodes."
    )
    pools: list[Pool] = setting(
        [],
        "Groups of nodes that have settings of their own. Each pool has a `name` and a label `selector`, "
        "and may set `mode`, `budgets`, `drain` and `repair`. A node belongs to the first pool that selects "
        "it.",
    )
    budgets: Budgets = setting(
        Budgets,
        "Limits on how many nodes gpugate may take out of service, in the fleet and in each pool. A budget "
        "is a number of nodes, or a percentage of the GPU nodes.",
    )
    confirm: Confirm = setting(
        Confirm,
        "What happens when a check fails in a user's pod. gpugate holds the node as Suspect, and repeats "
        "the check itself to confirm the failure.",
    )
    quarantine: Quarantine = setting(
        Quarantine, "How gpugate holds a faulty node, so that the node takes no new work."
    )
    drain: Drain = setting(
        Drain,
        "How gpugate moves running work off a held node. This applies in the modes `drain` and `repair`.",
    )
    repair: Repair = setting(
        Repair,
        "How gpugate repairs a drained node in the mode `repair`. If one step does not fix the fault, it "
        "escalates to the next step.",
    )
    verify: Verify = setting(Verify, "How gpugate tests a node before the node returns to service.")
    tests: Tests = setting(
        Tests,
        "The tests that gpugate runs on nodes with no fault: after a boot, on a new node, and on idle GPUs.",
    )
    history: HistorySettings = setting(
        HistorySettings, "How long gpugate remembers incidents, and how it treats nodes that have had some."
    )
    maintenance: MaintenanceSettings = setting(
        MaintenanceSettings, "How gpugate prepares a node for a maintenance window."
    )
    notifications: Notifications = setting(
        Notifications, "Where gpugate sends a message when a node changes state."
    )
    metrics: MetricsSettings = setting(
        MetricsSettings, "The chart's Prometheus monitors, alert rules and Grafana dashboard."
    )
    network_policy: NetworkPolicy = setting(
        NetworkPolicy, "The NetworkPolicies, which limit who may connect to gpugate's services."
    )
    prepull: Prepull = setting(
        Prepull, "A DaemonSet that pulls the `checks` image in advance, so that no pod has to wait for it."
    )
    global_: Json = setting(
        {}, "Helm sets this when gpugate is a subchart. gpugate does not use it.", alias="global"
    )

    @field_validator("pools")
    @classmethod
    def _pool_names_are_unique(cls, pools: list[Pool]) -> list[Pool]:
        names = [pool.name for pool in pools]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two pools are named {repeated[0]}")
        return pools

    @model_validator(mode="after")
    def _timeout_outlasts_a_heartbeat(self) -> Self:
        if self.controller.agent_timeout <= self.agent.heartbeat:
            raise ValueError("controller.agentTimeout must be longer than agent.heartbeat")
        return self

    @model_validator(mode="after")
    def _scrape_fits_its_interval(self) -> Self:
        if self.metrics.scrape_timeout > self.metrics.interval:
            timeout, interval = map(format_duration, (self.metrics.scrape_timeout, self.metrics.interval))
            raise ValueError(
                f"metrics.scrapeTimeout ({timeout}) must not be above metrics.interval ({interval})"
            )
        return self

    @model_validator(mode="after")
    def _nvml_outlasts_a_slowdown(self) -> Self:
        """Requires the `nvml` check to last until a slowdown counts as a fault.

        A check that runs out of time sooner is inconclusive, and lets its pod start.
        """
        timeouts = {"checks.nvml.timeout": self.checks.nvml.timeout}
        for name, overrides in self.injection.namespaces.items():
            if "timeout" in overrides.checks.nvml.model_fields_set:
                timeouts[f"injection.namespaces.{name}.checks.nvml.timeout"] = overrides.checks.nvml.timeout
        for key, timeout in timeouts.items():
            for watch, debounce in (
                ("power", self.agent.power.debounce),
                ("thermal", self.agent.thermal.debounce),
            ):
                if timeout < debounce + _NVML_MARGIN:
                    raise ValueError(
                        f"{key} must be at least {_NVML_MARGIN}s longer than agent.{watch}.debounce, "
                        "or a GPU that is slowed down would pass"
                    )
        return self

    @property
    def modes(self) -> set[Mode]:
        """The fleet's mode, and the modes that the pools set."""
        return {self.mode, *(pool.mode for pool in self.pools if pool.mode)}

    def pool_for(self, labels: Mapping[str, str]) -> Pool | None:
        """Returns the first pool that selects a node with these labels."""
        return next((pool for pool in self.pools if pool.selector.items() <= labels.items()), None)

    def mode_of(self, pool: Pool | None) -> Mode:
        """Returns the mode of the nodes in a pool, or of the nodes outside all pools for None."""
        return (pool and pool.mode) or self.mode

    def repair_step(self, remedy: Remedy, pool: Pool | None) -> RepairStep:
        """Returns the settings of a repair step for the nodes in a pool, or outside all pools for None."""
        return self.repair.step(remedy, pool.repair if pool else None)

    @property
    def repair_steps(self) -> list[RepairStep]:
        """The settings of every repair step, for the fleet and for each pool."""
        return [self.repair_step(remedy, pool) for pool in (None, *self.pools) for remedy in REPAIRS]

    def mark_with_key(self, kind: str, key: str) -> Mark | None:
        """Returns the mark with this kind and key, if any repair step uses it."""
        marks = (step.mark for step in self.repair_steps if step.mark)
        return next((mark for mark in marks if (mark.kind, mark.key) == (kind, key)), None)

    def mode_for(self, labels: Mapping[str, str]) -> Mode:
        """Returns the mode of a node with these labels."""
        return self.mode_of(self.pool_for(labels))
