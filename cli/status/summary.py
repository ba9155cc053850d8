"""What `gpugate status` says. These records are also its JSON, so keys may only be added."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from pydantic import PlainSerializer, SkipValidation

from cli.status.domains import DomainStatus, by_domain
from cli.views.budget_users import budget_users
from cli.views.causes import (
    causes,
    is_planned,
    open_windows,
    slow_parts,
    standing,
    state_since,
    unsure_watches,
)
from cli.views.fleet import FleetNode, nodes_by_tripped_fault
from cli.views.never_passed import NeverPassed, find_never_passed, unjudged
from cli.views.terminal import some, wants_json
from cli.views.turns import describe_turn
from gpugate.api import names
from gpugate.api.checks import Level
from gpugate.api.findings import Verdict
from gpugate.api.incident import Obstacle
from gpugate.api.names import Mode, State
from gpugate.api.operator_action import OperatorAction
from gpugate.api.record import Record
from gpugate.config.root import Settings
from gpugate.fleet.capacity import Count, add, by_model
from gpugate.fleet.supply import Standing
from gpugate.kube.election import Term
from monitor.controller.capacity import supply_of
from monitor.controller.node.breaker import distinct

Gpus = Annotated[Count, SkipValidation, PlainSerializer(lambda count: count._asdict())]

_MIN_SILENCE = 5.0  # the API server tells its time only in whole seconds
_MAX_NEVER_PASSED = 3  # among the warnings on a terminal
_URGENCY = (
    State.NEEDS_HUMAN,
    State.DEFERRED,
    State.QUARANTINED,
    State.DRAINING,
    State.REPAIRING,
    State.SUSPECT,
    State.VERIFYING,
    State.MAINTENANCE,
    State.HEALTHY,
)
_STANDINGS = (Standing.FAULTY, Standing.HELD, Standing.UNKNOWN, Standing.HEALTHY)


class WindowStatus(Record):
    """A manual hold, a maintenance window or a turn in a roll that has not ended."""

    name: str  # of the GpuMaintenance, or the key of the cloud's mark
    start: float | None = None  # in epoch seconds; a manual hold has none
    end: float | None = None
    in_effect: bool  # the node takes no new work because of it
    message: str
    awaits_turn: bool = False


class NodeStatus(Record):
    name: str
    model: str
    pool: str = ""
    state: State
    standing: Standing
    gpus: Gpus
    since: float | None = None  # when the incident began, in epoch seconds
    state_since: float | None = None  # when it entered its state, during an incident
    reason: str = ""  # CamelCase; empty for a node that needs no attention
    message: str = ""
    more_messages: tuple[str, ...] = ()  # about its other faults, windows or slow parts
    faulty_gpus: tuple[int, ...] = ()
    allocated_gpus: tuple[int, ...] | None = None  # their indices, where those are known
    paused: bool = False
    cordoned: bool = False
    waiting_for: str = ""
    wait_ends: float | None = None  # at the latest, in epoch seconds
    wait_cause: str = ""
    next_step: str = ""
    deadline: float | None = None  # in epoch seconds
    on_deadline: str = ""
    tested_at: float | None = None  # by gpugate's own run, in epoch seconds
    tested_level: Level | None = None
    tested_verdict: Verdict | None = None  # on the GPUs that the test had
    untested_gpus: tuple[int, ...] = ()  # the indices of those that it did not have
    acknowledged_by: str = ""
    rma_candidates: tuple[str, ...] = ()  # UUIDs
    repeat_offender: str = ""  # why it is one
    probation_until: float | None = None
    planned: bool = False  # the reason is maintenance, now or to come, and nothing is wrong
    maintenance: tuple[WindowStatus, ...] = ()
    obstacle: Obstacle | None = None  # what gpugate has given up on

    @property
    def needs_attention(self) -> bool:
        return bool(self.reason) and not self.planned

    @property
    def in_maintenance(self) -> bool:
        return self.planned and self.state is not State.HEALTHY


class ModelStatus(Record):
    model: str
    nodes: int
    gpus: Gpus


class PoolStatus(Record):
    pool: str  # empty for the nodes that are in none
    mode: Mode
    nodes: int
    nodes_to_look_at: int
    nodes_in_maintenance: int
    gpus: Gpus


class Status(Record):
    v: Literal[1] = 1
    mode: Mode
    pool_modes: dict[str, Mode]  # of the pools that have a mode of their own, and nodes
    warnings: tuple[str, ...]
    gpus: Gpus
    models: tuple[ModelStatus, ...]
    pools: tuple[PoolStatus, ...]
    nodes: tuple[NodeStatus, ...]  # faults first
    never_passed: tuple[NeverPassed, ...] = ()
    domains: tuple[DomainStatus, ...] = ()  # of NVLink


def summarise(fleet: Sequence[FleetNode], settings: Settings, warnings: Sequence[str], now: float) -> Status:
    capacities = [each.capacity for each in fleet]
    sizes = Counter(each.model for each in capacities)
    pools = (each.node.pool for each in fleet)
    unproven = find_never_passed(fleet)
    shown = unproven if wants_json() else unproven[:_MAX_NEVER_PASSED]
    users = budget_users(fleet, now)
    unsorted = (_node(member, settings, users.get(member.node.name, ""), now) for member in fleet)
    nodes = tuple(sorted(unsorted, key=_urgency))
    return Status(
        mode=settings.mode,
        pool_modes={pool.name: pool.mode for pool in pools if pool and pool.mode},
        warnings=(*warnings, *_brakes(fleet), *map(str, shown)),
        never_passed=tuple(unproven),
        domains=by_domain(fleet, settings),
        gpus=add(each.gpus for each in capacities),
        models=tuple(
            ModelStatus(model=model, nodes=sizes[model], gpus=gpus)
            for model, gpus in by_model(capacities).items()
        ),
        pools=tuple(_pools(nodes, settings)),
        nodes=nodes,
    )


def _pools(nodes: Sequence[NodeStatus], settings: Settings) -> Iterator[PoolStatus]:
    """Yields the pools that have nodes, in the order of the settings, and then the nodes that are in none."""
    for pool in (*settings.pools, None):
        name = pool.name if pool else ""
        if members := [node for node in nodes if node.pool == name]:
            yield PoolStatus(
                pool=name,
                mode=settings.mode_of(pool),
                nodes=len(members),
                nodes_to_look_at=sum(node.needs_attention for node in members),
                nodes_in_maintenance=sum(node.in_maintenance for node in members),
                gpus=add(node.gpus for node in members),
            )


def fleet_warnings(term: Term, pause: OperatorAction | None, now: float) -> list[str]:
    warnings = [f"The fleet is paused {pause}. `gpugate resume` ends that."] if pause else []
    silence = now - term.renewed
    if not term.seconds or silence > max(term.seconds, _MIN_SILENCE):
        warnings.append("No controller is leading: no node is being held or released. Run `gpugate doctor`.")
    elif silence > max(term.seconds / 2, _MIN_SILENCE):  # by then it has missed three renewals
        warnings.append(
            "The leading controller has fallen silent, so what follows may be out of date. "
            f"A standby takes over after {term.seconds:g}s of silence."
        )
    elif term.problems:
        warnings.append(f"The controller cannot do its work: {term.problems[0]}. Run `gpugate doctor`.")
    return warnings


def _brakes(fleet: Sequence[FleetNode]) -> list[str]:
    return [
        f"The brake is on for {code}, so that fault starts no drain or repair on {some(sorted(nodes))}. "
        f"`gpugate resume --fault {code}` ends that."
        for code, nodes in distinct(nodes_by_tripped_fault(fleet)).items()
    ]


def _urgency(node: NodeStatus) -> tuple[bool, int, int, bool, float, str]:
    return (
        not node.needs_attention,
        _URGENCY.index(node.state),
        _STANDINGS.index(node.standing),
        not node.reason,
        node.since or 0,
        node.name,
    )


def _node(member: FleetNode, settings: Settings, users_of_budget: str, now: float) -> NodeStatus:
    node, spec = member.node, member.spec
    found, windows = causes(member.view, settings, now), open_windows(spec)
    planned, plans = is_planned(member.view, found), _plans(member)
    if member.damage:
        reason, messages = "RecordUnreadable", [member.damage.problem]
    elif planned and spec.state is State.MAINTENANCE and plans:
        reason, messages = spec.reason, [plan.message for plan in plans]
    elif found:
        reason = found[0].code
        messages = [cause.label for cause in found]
    elif spec.incident:
        reason, messages = spec.reason, [spec.message]
    else:
        reason, *messages = _remark(member, settings, now)
    if plans and not reason:
        reason, messages = "Maintenance" if windows else "AwaitsTurn", [plan.message for plan in plans]
        planned = not any(window.problem or window.near for window in windows)
    return NodeStatus(
        name=node.name,
        model=member.capacity.model,
        pool=node.pool.name if node.pool else "",
        state=State.NEEDS_HUMAN if member.damage and node.held else spec.state,
        standing=supply_of(node, member.record).standing,
        gpus=member.capacity.gpus,
        since=spec.incident.opened if spec.incident else None,
        state_since=state_since(spec) if spec.incident else None,
        reason=reason,
        message=messages[0],
        more_messages=tuple(messages[1:]),
        allocated_gpus=_allocated_gpus(member),
        faulty_gpus=tuple(sorted({gpu for cause in found if cause.present for gpu in cause.gpus})),
        paused=member.record.pause is not None,
        cordoned=node.cordoned and names.CORDON not in node.owned,
        waiting_for=spec.waiting_for,
        wait_ends=spec.wait_ends,
        wait_cause=f"{spec.wait_cause} {users_of_budget}".strip(),
        next_step=spec.next_step,
        deadline=spec.deadline,
        on_deadline=spec.on_deadline,
        tested_at=spec.last_test.at if spec.last_test else None,
        tested_level=spec.last_test.level if spec.last_test else None,
        tested_verdict=spec.last_test.verdict if spec.last_test else None,
        untested_gpus=spec.last_test.untested if spec.last_test else (),
        acknowledged_by=spec.ack.order.by if spec.ack else "",
        rma_candidates=tuple(dict.fromkeys(each.gpu for each in spec.rma)),
        repeat_offender=spec.offender.why if spec.offender else "",
        probation_until=spec.probation_until,
        planned=planned,
        maintenance=tuple(plans),
        obstacle=spec.incident.obstacle if spec.incident else None,
    )


def _plans(member: FleetNode) -> list[WindowStatus]:
    windows = [
        WindowStatus(
            name=window.source, start=window.at, end=window.until, in_effect=window.near, message=str(window)
        )
        for window in open_windows(member.spec)
    ]
    return windows + [
        WindowStatus(name=turn.name, in_effect=False, message=describe_turn(turn), awaits_turn=True)
        for turn in member.turns
    ]


def _allocated_gpus(member: FleetNode) -> tuple[int, ...] | None:
    """Returns the indices of the GPUs that pods have. The agent reports them only while that is needed."""
    gpus, record = member.capacity.gpus, member.record
    if gpus.allocated in (0, gpus.total):
        return tuple(range(int(gpus.allocated)))
    used = {gpu for user in record.users if user.ended is None for gpu in user.gpus}
    indices = tuple(index for index, gpu in enumerate(record.gpus) if gpu in used)
    return indices if len(indices) >= math.ceil(gpus.allocated) else None


def _remark(member: FleetNode, settings: Settings, now: float) -> tuple[str, ...]:
    """Says why a node with no fault still deserves a look: a reason, and one or more messages."""
    node, capacity = member.node, member.capacity
    if node.supply.standing is Standing.HELD:
        taint = next(filter(node.has_taint, (names.UNHEALTHY_TAINT, *names.UNVERIFIED_TAINTS)), None)
        return "Tainted", f"it has the {f'taint {taint}' if taint else 'label of a hold'}, but no incident"
    if suspicion := member.spec.intermittent:
        return (
            "EarlierFault" if suspicion.logged else "IntermittentGpu",
            str(suspicion),
        )
    if slow := slow_parts(member.view):
        return "SlowPart", *slow
    if open_tests := unjudged(member.spec):
        return open_tests[0]
    if not node.supply.ready:
        return "NodeNotReady", "the node is not ready"
    if not member.record.heartbeat:
        return "NoAgent", "no agent has reported from it"
    if member.record.is_silent(settings.controller.agent_timeout, now):
        return "AgentSilent", "its agent is silent"
    if unsure := unsure_watches(member.watches_not_working):
        only_doubts = all(watch.in_doubt for watch in member.watches_not_working if watch.needs_attention)
        return "WatchInDoubt" if only_doubts else "WatchBlind", *unsure
    if node.supply.standing is Standing.UNKNOWN:
        return "NotSeen", f"{names.Condition.DEVICE} does not say that its GPUs are healthy"
    if capacity.advertised < capacity.gpus.total:
        return (
            "NotOffered",
            f"Kubernetes is offered {capacity.advertised:g} of its {capacity.gpus.total} GPUs"
            + ("; restart its device plugin" if node.supply.withdrawn else ""),
        )
    return next(iter(standing(member.view)), ("", ""))
