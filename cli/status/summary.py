"""Defines the answer of `gpugate status`, and builds it from the fleet's nodes.

These records are also the command's JSON output, so keys may only be added.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import PlainSerializer, SkipValidation

from cli.status.domains import DomainStatus, by_domain
from cli.views.budget_users import budget_users
from cli.views.causes import (
    ShownCause,
    describe_watch_problems,
    is_planned,
    list_causes,
    open_windows,
    slow_parts,
    state_since,
    track_record,
)
from cli.views.fleet import FleetNode, nodes_by_tripped_fault
from cli.views.never_passed import NeverPassed, find_never_passed, inconclusive_failures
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

# A `Count` is a tuple, and this writes it as a JSON object.
Gpus = Annotated[Count, SkipValidation, PlainSerializer(lambda count: count._asdict())]

_MIN_SILENCE = 5.0  # seconds; any less could be rounding, as the API server gives its time in whole seconds
_MAX_NEVER_PASSED = 3  # the most warnings in the text output about checks that have never passed
_STATES_BY_URGENCY = (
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
_STANDINGS_BY_URGENCY = (Standing.FAULTY, Standing.HELD, Standing.UNKNOWN, Standing.HEALTHY)


class WindowStatus(Record):
    """A manual hold, a maintenance window or a turn in a rolling maintenance that has not ended."""

    name: str  # of the GpuMaintenance; for a cloud's maintenance, the key of the cloud's mark on the Node
    start: float | None = None  # in epoch seconds; a manual hold has none
    end: float | None = None
    in_effect: bool  # the node takes no new work because of it
    message: str
    awaits_turn: bool = False


class NodeStatus(Record):
    """All that `gpugate status` knows about one node."""

    name: str
    model: str
    pool: str = ""
    state: State
    standing: Standing  # the health of the node's GPUs, as the capacity figures count it
    gpus: Gpus
    since: float | None = None  # when the incident began, in epoch seconds
    state_since: float | None = None  # when the node entered its state; set only during an incident
    reason: str = ""  # why the node is listed, in CamelCase; empty if there is nothing to report
    message: str = ""
    more_messages: tuple[str, ...] = ()  # about its other faults, maintenance windows or slow parts
    faulty_gpus: tuple[int, ...] = ()  # their indices
    allocated_gpus: tuple[int, ...] | None = None  # their indices, where those are known
    paused: bool = False
    cordoned: bool = False  # by someone other than gpugate
    waiting_for: str = ""  # in words, what the node waits for before its next state
    wait_ends: float | None = None  # when the wait ends at the latest, in epoch seconds
    wait_cause: str = ""  # why the wait lasts as long as it does
    next_step: str = ""
    deadline: float | None = None  # for leaving the present state, in epoch seconds
    on_deadline: str = ""  # in words, what happens at the deadline
    tested_at: float | None = None  # when gpugate last tested it, in epoch seconds
    tested_level: Level | None = None
    tested_verdict: Verdict | None = None  # inconclusive if the test passed but left GPUs out
    untested_gpus: tuple[int, ...] = ()  # the indices of the GPUs that the test left out
    acknowledged_by: str = ""
    rma_candidates: tuple[str, ...] = ()  # the UUIDs of the GPUs that meet a criterion for a return
    repeat_offender: str = ""  # why the node counts as a repeat offender; empty if it does not
    unstable_link: str = ""  # describes the NVLink for which the node is on probation
    probation_until: float | None = None
    planned: bool = False  # the node is listed only for present or future maintenance, and nothing is wrong
    maintenance: tuple[WindowStatus, ...] = ()
    obstacle: Obstacle | None = None  # what gpugate has given up on

    @property
    def needs_attention(self) -> bool:
        """Says whether the node counts among the nodes "to look at"."""
        return not (self.planned or _needs_nobody(self.reason, self.unstable_link))

    @property
    def in_maintenance(self) -> bool:
        """Says whether the node is out of service now, and only for maintenance."""
        return self.planned and self.state is not State.HEALTHY


class ModelStatus(Record):
    """The totals of one model of GPU."""

    model: str
    nodes: int
    gpus: Gpus


class PoolStatus(Record):
    """The totals of one pool of nodes."""

    pool: str  # empty for the nodes without a pool
    mode: Mode
    nodes: int
    nodes_to_look_at: int
    nodes_in_maintenance: int
    gpus: Gpus


class Status(Record):
    """All that `gpugate status` says about the fleet."""

    v: Literal[1] = 1
    mode: Mode
    pool_modes: dict[str, Mode]  # of the pools that have nodes and a mode of their own
    warnings: tuple[str, ...]
    gpus: Gpus
    models: tuple[ModelStatus, ...]
    pools: tuple[PoolStatus, ...]
    nodes: tuple[NodeStatus, ...]  # faults first
    never_passed: tuple[NeverPassed, ...] = ()
    domains: tuple[DomainStatus, ...] = ()  # the NVLink domains


def summarise(fleet: Sequence[FleetNode], settings: Settings, warnings: Sequence[str], now: float) -> Status:
    """Builds the fleet's status.

    `warnings` are about the controller. Warnings about the circuit breaker and about checks that have never
    passed are added to them.
    """
    capacities = [member.capacity for member in fleet]
    sizes = Counter(capacity.model for capacity in capacities)
    pools = (member.node.pool for member in fleet)
    never_passed_checks = find_never_passed(fleet)
    shown = never_passed_checks if wants_json() else never_passed_checks[:_MAX_NEVER_PASSED]
    users = budget_users(fleet, now)
    unsorted = (_node_status(member, settings, users.get(member.node.name, ""), now) for member in fleet)
    nodes = tuple(sorted(unsorted, key=_urgency))
    return Status(
        mode=settings.mode,
        pool_modes={pool.name: pool.mode for pool in pools if pool and pool.mode},
        warnings=(*warnings, *_circuit_breaker_warnings(fleet), *map(str, shown)),
        never_passed=tuple(never_passed_checks),
        domains=by_domain(fleet, settings),
        gpus=add(capacity.gpus for capacity in capacities),
        models=tuple(
            ModelStatus(model=model, nodes=sizes[model], gpus=gpus)
            for model, gpus in by_model(capacities).items()
        ),
        pools=tuple(_pools(nodes, settings)),
        nodes=nodes,
    )


def _pools(nodes: Sequence[NodeStatus], settings: Settings) -> Iterator[PoolStatus]:
    """Yields the pools that have nodes, in the order of the settings, and then the nodes without a pool."""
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
    """Returns warnings if the fleet is paused, or if the Lease shows that no controller is at work."""
    warnings = [f"The fleet is paused {pause}. `gpugate resume` ends the pause."] if pause else []
    silence = now - term.renewed
    if not term.seconds or silence > max(term.seconds, _MIN_SILENCE):  # `seconds` is 0 if there is no leader
        warnings.append("No controller is leading: no node is being held or released. Run `gpugate doctor`.")
    # After half of the Lease's duration, the leader has missed three renewals.
    elif silence > max(term.seconds / 2, _MIN_SILENCE):
        warnings.append(
            "The leading controller has fallen silent, so this information may be out of date. "
            f"A standby takes over after {term.seconds:g}s of silence."
        )
    elif term.problems:
        warnings.append(f"The controller cannot do its work: {term.problems[0]}. Run `gpugate doctor`.")
    return warnings


def _circuit_breaker_warnings(fleet: Sequence[FleetNode]) -> list[str]:
    """Returns a warning for each fault that has tripped the circuit breaker."""
    return [
        f"The circuit breaker has tripped for {code}, so this fault starts no drain or repair on "
        f"{some(sorted(nodes))}. After `gpugate resume --fault {code}`, gpugate drains and repairs "
        "these nodes if their mode allows it."
        for code, nodes in distinct(nodes_by_tripped_fault(fleet)).items()
    ]


def _urgency(node: NodeStatus) -> tuple[bool, int, int, bool, float, str]:
    """Returns a sort key that puts the most urgent node first, and among equals the oldest incident."""
    return (
        not node.needs_attention,
        _STATES_BY_URGENCY.index(node.state),
        _STANDINGS_BY_URGENCY.index(node.standing),
        not node.reason,
        node.since or 0,
        node.name,
    )


def _node_status(member: FleetNode, settings: Settings, users_of_budget: str, now: float) -> NodeStatus:
    """Returns one node's row.

    If the node waits for a slot in a budget, `users_of_budget` is a sentence that names the nodes which use
    the slots.
    """
    node, spec = member.node, member.spec
    incident, test = spec.incident, spec.last_test
    causes, maintenance = list_causes(member.view, settings, now), _maintenance(member)
    why = _why(member, causes, maintenance, settings, now)
    return NodeStatus(
        name=node.name,
        model=member.capacity.model,
        pool=node.pool.name if node.pool else "",
        state=State.NEEDS_HUMAN if member.damage and node.held else spec.state,
        standing=supply_of(node, member.record).standing,
        gpus=member.capacity.gpus,
        since=incident.opened if incident else None,
        state_since=state_since(spec) if incident else None,
        reason=why.reason,
        message=why.messages[0],
        more_messages=tuple(why.messages[1:]),
        allocated_gpus=_allocated_gpus(member),
        faulty_gpus=_faulty_gpus(causes),
        paused=member.record.pause is not None,
        cordoned=node.cordoned and names.CORDON not in node.owned,
        waiting_for=spec.waiting_for,
        wait_ends=spec.wait_ends,
        wait_cause=f"{spec.wait_cause} {users_of_budget}".strip(),
        next_step=spec.next_step,
        deadline=spec.deadline,
        on_deadline=spec.on_deadline,
        tested_at=test.at if test else None,
        tested_level=test.level if test else None,
        tested_verdict=test.node_verdict if test else None,
        untested_gpus=test.untested if test else (),
        acknowledged_by=spec.ack.order.by if spec.ack else "",
        rma_candidates=tuple(dict.fromkeys(candidate.gpu for candidate in spec.rma)),
        repeat_offender=spec.offender.why if spec.offender else "",
        unstable_link=str(spec.unstable_link or ""),
        probation_until=spec.probation_until,
        planned=why.planned,
        maintenance=tuple(maintenance),
        obstacle=incident.obstacle if incident else None,
    )


class _Why(NamedTuple):
    """Why a node is listed. It supplies the reason, the messages and `planned` of a `NodeStatus`."""

    reason: str
    messages: Sequence[str]  # at least one; a node with no reason has one empty message
    planned: bool


def _why(
    member: FleetNode,
    causes: Sequence[ShownCause],
    maintenance: Sequence[WindowStatus],
    settings: Settings,
    now: float,
) -> _Why:
    """Returns the most important thing to say about a node. Maintenance that is still to come ranks last."""
    spec, planned = member.spec, is_planned(member.view, causes)
    about_maintenance = [window.message for window in maintenance]
    if member.damage:
        reason, messages = "RecordUnreadable", [member.damage.problem]
    elif planned and spec.state is State.MAINTENANCE and maintenance:
        reason, messages = spec.reason, about_maintenance
    elif causes:
        reason, messages = causes[0].code, [cause.label for cause in causes]
    elif spec.incident:
        reason, messages = spec.reason, [spec.message]
    else:
        reason, *messages = _warning(member, settings, now)
    if not (maintenance and _needs_nobody(reason, spec.unstable_link)):
        return _Why(reason, messages, planned)
    about_maintenance += filter(None, messages)
    windows = open_windows(spec)
    # A maintenance window needs attention if it has a problem. It also does if it is in effect (`near`),
    # because a node that gets this far has not been taken out of service.
    is_on_course = not any(window.problem or window.near for window in windows)
    return _Why("Maintenance" if windows else "AwaitsTurn", about_maintenance, planned=is_on_course)


def _needs_nobody(reason: str, unstable_link: object) -> bool:
    """Says whether there is nothing to report, or only the probation that follows every repair."""
    return not reason or (reason == "Probation" and not unstable_link)


def _faulty_gpus(causes: Sequence[ShownCause]) -> tuple[int, ...]:
    return tuple(sorted({gpu for cause in causes if cause.present for gpu in cause.gpus}))


def _maintenance(member: FleetNode) -> list[WindowStatus]:
    """Returns the node's holds and maintenance windows that have not ended, then the turns that it awaits."""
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
    """Returns the indices of the GPUs that pods have, or None if they are not known.

    The agent reports which pod has which GPU only while the controller needs that. If no GPU or every GPU is
    allocated, the indices follow without a report.
    """
    gpus, record = member.capacity.gpus, member.record
    if gpus.allocated in (0, gpus.total):
        return tuple(range(int(gpus.allocated)))
    used = {gpu for user in record.users if user.ended is None for gpu in user.gpus}
    indices = tuple(index for index, gpu in enumerate(record.gpus) if gpu in used)
    return indices if len(indices) >= math.ceil(gpus.allocated) else None


def _warning(member: FleetNode, settings: Settings, now: float) -> tuple[str, ...]:
    """Says why a node with no fault still needs attention: a reason, and then one or more messages.

    It returns two empty strings if there is nothing to say.
    """
    node, capacity = member.node, member.capacity
    if node.supply.standing is Standing.HELD:
        taint = next(filter(node.has_taint, (names.UNHEALTHY_TAINT, *names.UNVERIFIED_TAINTS)), None)
        mark = f"taint {taint}" if taint else "label of a hold"
        return "Tainted", f"it has the {mark}, but no incident"
    if suspicion := member.spec.intermittent:
        return "EarlierFault" if suspicion.logged else "IntermittentGpu", str(suspicion)
    if slow := slow_parts(member.view):
        return "SlowPart", *slow
    if failures := inconclusive_failures(member.spec):
        return failures[0]
    if unknown := _why_health_is_unknown(member, settings, now):
        return unknown
    if capacity.advertised < capacity.gpus.total:
        offer = f"Kubernetes is offered {capacity.advertised:g} of its {capacity.gpus.total} GPUs"
        return "NotOffered", f"{offer}; restart its device plugin" if node.supply.withdrawn else offer
    return next(iter(track_record(member.view)), ("", ""))


def _why_health_is_unknown(member: FleetNode, settings: Settings, now: float) -> tuple[str, ...] | None:
    """Returns a reason and its messages if the node, its agent or a watch is not reporting properly."""
    supply, watches = member.node.supply, member.watches_not_working
    if not supply.ready:
        return "NodeNotReady", "the node is not ready"
    if not member.record.heartbeat:
        return "NoAgent", "no agent has reported from it"
    if member.record.is_silent(settings.controller.agent_timeout, now):
        return "AgentSilent", "its agent is silent"
    if problems := describe_watch_problems(watches):
        only_doubts = all(watch.in_doubt for watch in watches if watch.needs_attention)
        return "WatchInDoubt" if only_doubts else "WatchBlind", *problems
    if supply.standing is Standing.UNKNOWN:
        return "NotSeen", f"{names.Condition.DEVICE} does not say that its GPUs are healthy"
    return None
