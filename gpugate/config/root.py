"""The whole of the settings."""

import json
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, Literal, Self

from pydantic import ValidationError, field_validator, model_validator

from gpugate import __version__
from gpugate.api.findings import REPAIRS, Remedy
from gpugate.api.names import Mode
from gpugate.api.record import Json
from gpugate.config.agent import AgentSettings
from gpugate.config.base import Section, format_duration, setting
from gpugate.config.checks import CheckSettings
from gpugate.config.controller import ControllerSettings
from gpugate.config.controller_budgets import Budgets, Pool
from gpugate.config.controller_lifecycle import Confirm, Drain, Quarantine, Verify
from gpugate.config.controller_repair import Repair, RepairStep
from gpugate.config.dcgm import DcgmSettings
from gpugate.config.extras import NetworkPolicy, Prepull
from gpugate.config.history import HistorySettings, Notifications
from gpugate.config.injection import InjectionSettings
from gpugate.config.maintenance import MaintenanceSettings
from gpugate.config.metrics import MetricsSettings
from gpugate.config.problems import describe_problems
from gpugate.config.repair_methods import Mark
from gpugate.config.resources import ResourceNames
from gpugate.config.runner import RunnerSettings
from gpugate.config.spelling import MANDATORY_CHECKS, NameRule, wrong_names
from gpugate.config.testing import Tests
from gpugate.config.webhook import WebhookSettings
from gpugate.util.documents import load_documents
from gpugate.util.errors import InputError
from gpugate.util.text import printable

_NVML_MARGIN = 3  # seconds, for the check's start and its last look at the GPUs


class Images(Section):
    services: str = setting(
        f"gpugate:{__version__}",
        "Image of the services, and of the containers that wait for the runner.",
        min_length=1,
    )
    checks: str = setting(
        f"gpugate-checks:{__version__}", "Image of the checks and the runner.", min_length=1
    )
    pull_policy: Literal["Always", "IfNotPresent", "Never"] = setting("IfNotPresent", "Pull policy of both.")
    pull_secrets: list[str] = setting(
        [], "Names of pull secrets. Each must exist in gpugate's namespace and in every opted-in one."
    )


class Settings(Section):
    mode: Mode = setting(Mode.BLOCK, "How far gpugate may go: observe, block, drain or repair.")
    cluster_name: str = setting(
        "", "The cluster's name in alerts and notifications.", pattern=r"^[A-Za-z0-9 ._:/@-]{0,200}$"
    )
    log_level: Literal["debug", "info", "warning", "error"] = setting("info", "Log level of the services.")
    host_root: str = setting("/", "The node's root folder, as the agent and repair Jobs mount it.")
    images: Images = setting(Images, "The two images that the Dockerfile builds.")
    resource_names: ResourceNames = setting(ResourceNames, "Which extended resources are GPUs and RDMA.")
    dcgm: DcgmSettings = setting(DcgmSettings, "The DCGM hostengine, for the check and for the agent.")
    checks: CheckSettings = setting(CheckSettings, "The preflight checks.")
    injection: InjectionSettings = setting(InjectionSettings, "Which pods get which checks.")
    webhook: WebhookSettings = setting(WebhookSettings, "The admission webhook.")
    agent: AgentSettings = setting(AgentSettings, "The agent on each GPU node.")
    runner: RunnerSettings = setting(RunnerSettings, "The runner of checks on each GPU node.")
    controller: ControllerSettings = setting(ControllerSettings, "The controller.")
    pools: list[Pool] = setting(
        [],
        "Node groups: `name`, `selector`, `mode`, `budgets`, `drain`, `repair`. The first match counts.",
    )
    budgets: Budgets = setting(
        Budgets, "How much of the fleet, and of each pool, gpugate may take out of service."
    )
    confirm: Confirm = setting(Confirm, "What follows a failed check in a user's pod.")
    quarantine: Quarantine = setting(Quarantine, "How a faulty node is held.")
    drain: Drain = setting(Drain, "How work is moved off a held node, in the modes drain and repair.")
    repair: Repair = setting(Repair, "The steps of repair, in the mode repair.")
    verify: Verify = setting(Verify, "How a node proves itself before it is given back.")
    tests: Tests = setting(Tests, "Tests of new nodes and of idle GPUs.")
    history: HistorySettings = setting(HistorySettings, "The fleet's memory, probation and repeat offenders.")
    maintenance: MaintenanceSettings = setting(MaintenanceSettings, "Planned maintenance.")
    notifications: Notifications = setting(Notifications, "Who is told of transitions.")
    metrics: MetricsSettings = setting(MetricsSettings, "Prometheus and Grafana.")
    network_policy: NetworkPolicy = setting(NetworkPolicy, "Who may reach the services.")
    prepull: Prepull = setting(Prepull, "Pulling the check image before any pod waits for it.")
    global_: Json = setting({}, "Set by Helm when this is a subchart; unused.", alias="global")

    @field_validator("pools")
    @classmethod
    def _pools_differ(cls, pools: list[Pool]) -> list[Pool]:
        names = [pool.name for pool in pools]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two pools are named {repeated[0]}")
        return pools

    @model_validator(mode="after")
    def _agents_are_heard(self) -> Self:
        if self.controller.agent_timeout <= self.agent.heartbeat:
            raise ValueError("controller.agentTimeout must be longer than agent.heartbeat")
        return self

    @model_validator(mode="after")
    def _scrape_fits(self) -> Self:
        if self.metrics.scrape_timeout > self.metrics.interval:
            timeout, interval = map(format_duration, (self.metrics.scrape_timeout, self.metrics.interval))
            raise ValueError(
                f"metrics.scrapeTimeout ({timeout}) must not be above metrics.interval ({interval})"
            )
        return self

    @model_validator(mode="after")
    def _nvml_outlasts_a_slowdown(self) -> Self:
        """A check that runs out of time before a slowdown counts is inconclusive, and lets its pod start."""
        timeouts = {"checks.nvml.timeout": self.checks.nvml.timeout}
        for name, own in self.injection.namespaces.items():
            if "timeout" in own.checks.nvml.model_fields_set:
                timeouts[f"injection.namespaces.{name}.checks.nvml.timeout"] = own.checks.nvml.timeout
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
        return {self.mode, *(pool.mode for pool in self.pools if pool.mode)}

    def pool_for(self, labels: Mapping[str, str]) -> Pool | None:
        return next((pool for pool in self.pools if pool.selector.items() <= labels.items()), None)

    def mode_of(self, pool: Pool | None) -> Mode:
        """Returns the mode of the nodes in a pool, or of those in none."""
        return (pool and pool.mode) or self.mode

    def repair_step(self, remedy: Remedy, pool: Pool | None) -> RepairStep:
        """Returns the settings of a repair step for the nodes in a pool, or for those in none."""
        return self.repair.step(remedy, pool.repair if pool else None)

    @property
    def repair_steps(self) -> list[RepairStep]:
        """Every step that some node may get."""
        return [self.repair_step(remedy, pool) for pool in (None, *self.pools) for remedy in REPAIRS]

    def mark_with_key(self, kind: str, key: str) -> Mark | None:
        """Returns the settings of a mark by which some step asks a platform for a repair."""
        marks = (step.mark for step in self.repair_steps if step.mark)
        return next((mark for mark in marks if (mark.kind, mark.key) == (kind, key)), None)

    def mode_for(self, labels: Mapping[str, str]) -> Mode:
        return self.mode_of(self.pool_for(labels))


def parse_settings(text: str, *, source: str, rules: Sequence[NameRule] = (MANDATORY_CHECKS,)) -> Settings:
    """Reads YAML or JSON. Every problem is named, with its key, in one error."""
    return check_values(load_values(text, source=source), source=source, rules=rules)


def load_values(text: str, *, source: str) -> object:
    return merge_values([(source, text)])


def merge_values(files: Sequence[tuple[str, str]]) -> object:
    """Merges files as Helm does, so that a later one wins. Each is given by its name and its text."""
    documents = []
    for source, text in files:
        try:
            documents += load_documents(text)
        except ValueError as error:
            raise InputError(f"{source} is not valid YAML: {printable(str(error))}") from error
    return _without_nulls(reduce(merged, documents, {}))


def merged(base: Any, override: Any) -> Any:
    """As Helm merges values: objects key by key, anything else replaced."""
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: merged(base.get(key), value) for key, value in override.items()}
    return override


def check_values(
    values: object,
    *,
    source: str,
    rules: Sequence[NameRule],
    strict: bool = False,
    unknown: Literal["ignore"] | None = None,
) -> Settings:
    """`strict` also refuses what only Helm's schema would, such as a number in quotes."""
    problems = list(wrong_names(values, rules))
    try:
        if strict:
            settings = Settings.model_validate_json(json.dumps(values), by_name=False, strict=True)
        else:
            settings = Settings.model_validate(values, by_name=False, extra=unknown)
    except ValidationError as error:
        raise _refusal(source, [*describe_problems(error, Settings), *problems]) from error
    if problems:
        raise _refusal(source, problems)
    return settings


def _refusal(source: str, problems: Sequence[str]) -> InputError:
    return InputError(f"{source} has wrong values:" + "".join(f"\n  {printable(x, 2000)}" for x in problems))


def _without_nulls(value: object) -> object:
    """Helm reads a key with no value as a key that is absent."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return value
