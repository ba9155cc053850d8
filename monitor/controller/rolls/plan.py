"""Decides whose turn it is in a rolling maintenance. There is no I/O here.

A rolling maintenance (`roll` in the API) takes at most `maxUnavailable` of its nodes out of service at a
time. A node's "turn" is its time out of service, and takes one of those slots. A `part` is what the
GpuMaintenance asks of one node.

The limit rests on `status.roll.turns` alone. A node is held only once its turn is recorded there, and that
turn ends only once the node is back in service. The status is written only to the version of the object from
which it was computed. So neither a restart nor a stale cache can give a slot away twice.

Nodes whose NVLink domain has no room are passed over, but only so that the turns go to nodes that can use
them. The node's own decision, in `node/windows.py`, is what enforces `budgets.perDomain`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from gpugate.api.maintenance import MaintenancePhase, MaintenanceStatus, NodeProgress, Roll, RollPhase, Turn
from gpugate.api.record import to_datetime
from gpugate.config.base import format_duration
from gpugate.kube.events import timestamp
from monitor.controller.cache.read_operators import Maintenance
from monitor.controller.cache.snapshot import NodeMaintenance, NodeSnapshot
from monitor.controller.janitor.chores import UNKNOWN_NODE
from monitor.controller.node.budgets import Shortage
from monitor.controller.node.facts import Facts
from monitor.controller.node.windows import why_ignored

_STUCK = (MaintenancePhase.FAILED, MaintenancePhase.IGNORED)
_MAX_NAMED = 3


def advance(
    maintenance: Maintenance,
    now: float,
    *,
    look: Callable[[str], Facts | None],
    is_held: Callable[[str], bool],
    problem: str = "",
) -> MaintenanceStatus:
    """Returns the next status of a rolling maintenance.

    `look` reads a node from the cache, and `is_held` asks the API server whether a node is held. A non-empty
    `problem` stops the rolling maintenance, and becomes its message.
    """
    roll = _RollUpdate(maintenance, now, look, is_held)
    if not (problem or roll.stuck_nodes() or roll.overdue):
        roll.give_turns()
    phase, message, stopped_by = roll.describe(problem)
    done = sum(turn.ended is not None for node, turn in roll.turns.items() if node in roll.parts)
    status = Roll(
        observed_uid=maintenance.uid,
        phase=phase,
        done=f"{done}/{len(roll.parts)}",
        stopped_by=tuple(stopped_by),
        turns=roll.turns,
    )
    return maintenance.status.replace(message=message, nodes=roll.progress, roll=status)


class _RollUpdate:
    """The next status of a rolling maintenance, while `advance` works it out. Each mapping is by node."""

    def __init__(
        self,
        maintenance: Maintenance,
        now: float,
        look: Callable[[str], Facts | None],
        is_held: Callable[[str], bool],
    ) -> None:
        self._maintenance, self._now = maintenance, now
        self.parts = maintenance.by_node()
        self.turns = _turns_after_returns(maintenance.turns, self.parts, now, is_held)
        self.progress = {node: part.progress for node, part in self.parts.items() if part.progress}
        self._waiting = {node: look(node) for node, part in self.parts.items() if part.awaits_turn}
        for node, facts in self._waiting.items():
            part = self.parts[node]
            self.progress[node] = part.progress_as(*_while_waiting(part, facts, now), now)
        self._in_turn = {node: facts for node in _under_way(self.turns) if (facts := look(node))}
        self.overdue = [node for node, facts in self._in_turn.items() if _is_overdue(self.turns[node], facts)]

    def stuck_nodes(self) -> list[str]:
        """Returns the nodes whose turn cannot end, as they have failed verification or cannot be held."""
        with_progress = (node for node in _under_way(self.turns) if node in self.progress)
        return [node for node in with_progress if self.progress[node].phase in _STUCK]

    def give_turns(self) -> None:
        """Gives the free slots to nodes that may begin. Nodes with the fewest GPUs in use go first."""
        ready = [
            facts for node, facts in self._waiting.items() if facts and _may_begin(self.parts[node], facts)
        ]
        free_slots = (self._maintenance.spec.max_unavailable or 0) - len(_under_way(self.turns))
        for facts in sorted(ready, key=lambda facts: _cost(facts.view)):
            if free_slots > 0 and not _domain_shortage(facts, self._in_turn.values()):
                self._begin_turn(facts)
                free_slots -= 1

    def _begin_turn(self, facts: Facts) -> None:
        node, now = facts.node.name, self._now
        self._in_turn[node] = facts
        self.turns[node] = Turn(began=to_datetime(now))
        part = replace(self.parts[node], start=None, end=None)
        self.progress[node] = part.progress_as(
            MaintenancePhase.PLANNED, "the node is not held for it yet", now
        )

    def describe(self, problem: str) -> tuple[RollPhase, str, list[str]]:
        """Returns the phase, its message, and the nodes that have stopped the rolling maintenance."""
        name, under_way, stuck = self._maintenance.name, _under_way(self.turns), self.stuck_nodes()
        left = {node: self.progress[node] for node in self._waiting if node not in self.turns}
        if not under_way and all(entry.phase is MaintenancePhase.IGNORED for entry in left.values()):
            stuck = sorted(left)
        if problem:
            return RollPhase.STOPPED, problem, stuck
        if stuck:
            return RollPhase.STOPPED, _why_stopped(name, stuck, self.progress), stuck
        if self.overdue:
            timeout = self._in_turn[self.overdue[0]].settings.quarantine.timeout
            return RollPhase.STOPPED, _why_overdue(name, self.overdue, self.progress, timeout), self.overdue
        if why := _why_no_room(name, self.parts, self._waiting.values(), self.turns):
            return RollPhase.STOPPED, why, []
        return *_describe(under_way, left), []


def _turns_after_returns(
    recorded: Mapping[str, Turn],
    parts: Mapping[str, NodeMaintenance],
    now: float,
    is_held: Callable[[str], bool],
) -> dict[str, Turn]:
    """Returns the turns, with those ended whose node is back in service.

    An unfinished turn is dropped if its node is no longer part of the GpuMaintenance.
    """
    turns = {node: turn for node, turn in recorded.items() if turn.ended or node in parts}
    for node in _under_way(turns):
        if parts[node].is_done and not is_held(node):
            turns[node] = turns[node].replace(ended=to_datetime(now))
    return turns


def _under_way(turns: Mapping[str, Turn]) -> list[str]:
    return sorted(node for node, turn in turns.items() if turn.ended is None)


def _while_waiting(part: NodeMaintenance, facts: Facts | None, now: float) -> tuple[MaintenancePhase, str]:
    """Returns the phase and the message of a node that has not had its turn."""
    if part.end is not None and now >= part.end:
        return MaintenancePhase.DONE, "the maintenance's end came before the node's turn"
    if facts is None:
        return MaintenancePhase.IGNORED, UNKNOWN_NODE
    if why := why_ignored(facts):
        return MaintenancePhase.IGNORED, why
    return MaintenancePhase.WAITING, f"it waits for {_obstacle(part, facts) or 'its turn'}"


def _is_overdue(turn: Turn, facts: Facts) -> bool:
    return facts.now >= turn.began.timestamp() + facts.settings.quarantine.timeout


def _domain_shortage(facts: Facts, in_turn: Iterable[Facts] = ()) -> Shortage | None:
    """Returns the budget of the node's NVLink domain if it has no room for the node, and otherwise None.

    The nodes in `in_turn` count against the budget, even if they are not held yet.
    """
    domain = facts.view.domain
    promised = [other.node.name for other in in_turn if other.view.domain == domain] if domain else []
    return facts.fleet.budgets.domain_shortage(domain, facts.node.name, promised=promised)


def _obstacle(part: NodeMaintenance, facts: Facts) -> str:
    """Returns what a node must wait for even if a slot is free, or "" if there is nothing."""
    if part.start is not None and facts.now < part.start:
        return f"the start at {timestamp(part.start)}"
    if facts.paused:
        return f"`{facts.resume_command}`"
    if facts.others_work or facts.node.upgrading:  # that work's reboot would be mistaken for this work
        return "someone else's work on the node to end"
    if shortage := _domain_shortage(facts):
        return f"room in {shortage.name}"
    return ""


def _may_begin(part: NodeMaintenance, facts: Facts) -> bool:
    return facts.may_act and (part.end is None or facts.now < part.end) and not _obstacle(part, facts)


def _cost(view: NodeSnapshot) -> tuple[bool, int, str]:
    """Returns the key that orders the nodes for their turns: by how many of their GPUs are in use.

    A node that is already out of service comes last. It is often idle, but its fault would stop the rolling
    maintenance, which has not caused that fault.
    """
    pods = (pod for pod in view.pods if pod.uses_gpus and not pod.finished)
    in_use = sum(max(1, sum(count for _, count in pod.gpus)) for pod in pods)  # a DRA claim has no count
    return bool(view.spec.incident or view.damage), in_use, view.node.name


def _why_stopped(name: str, stuck: list[str], progress: Mapping[str, NodeProgress]) -> str:
    """Explains that a node has failed or cannot be held, and what an operator can do."""
    first = stuck[0]
    others = f" The same goes for {_some(stuck[1:])}." if stuck[1:] else ""
    if progress[first].phase is MaintenancePhase.FAILED:
        why = f"{first} has failed verification"
        remedy = f"is back in service, as after a repair and `gpugate release {first}`"
    else:
        why, remedy = f"{first} cannot be held ({progress[first].message})", "can be held"
    return (
        f"{why}. The maintenance goes on once that node {remedy}.{others} "
        f"`gpugate hold --continue {name}` goes on without {'them' if stuck[1:] else 'it'}, and "
        f"`gpugate hold --cancel {name}` ends the maintenance"
    )


def _why_overdue(name: str, overdue: list[str], progress: Mapping[str, NodeProgress], timeout: float) -> str:
    """Explains that a node's turn has taken too long, and what an operator can do."""
    first = overdue[0]
    stage = f" ({progress[first].message})" if first in progress else ""
    others = f" The same goes for {_some(overdue[1:])}." if overdue[1:] else ""
    return (
        f"the turn of {first} has not ended within {format_duration(timeout)}{stage}. "
        f"The maintenance goes on once that node is back in service.{others} "
        f"`gpugate hold --continue {name}` ends such a turn with its work undone, and "
        f"`gpugate hold --cancel {name}` ends the maintenance"
    )


def _why_no_room(
    name: str,
    parts: Mapping[str, NodeMaintenance],
    waiting: Iterable[Facts | None],
    turns: Mapping[str, Turn],
) -> str:
    """Returns why the maintenance has stopped, if a full NVLink domain has blocked all turns for too long."""
    if _under_way(turns):
        return ""
    last_turn = max((turn.ended.timestamp() for turn in turns.values() if turn.ended), default=0)
    for facts in filter(None, waiting):
        part, timeout = parts[facts.node.name], facts.settings.quarantine.timeout
        is_late = facts.now >= max(last_turn, part.created, part.start or 0) + timeout
        is_wanted = facts.may_act and not facts.paused and (part.end is None or facts.now < part.end)
        if is_late and is_wanted and (shortage := _domain_shortage(facts)):
            return (
                f"no node has had a turn for {format_duration(timeout)}, and there is no room in "
                f"{shortage.name}. The maintenance goes on once these nodes are back in service: "
                f"{_some(list(shortage.taken_by))}. `gpugate hold --cancel {name}` ends the maintenance"
            )
    return ""


def _describe(under_way: list[str], left: Mapping[str, NodeProgress]) -> tuple[RollPhase, str]:
    """Describes a rolling maintenance that has not stopped. `left` has the nodes that have had no turn."""
    if under_way:
        return RollPhase.ROLLING, f"it is the turn of {_some(under_way)}"
    if waiting := [entry for entry in left.values() if entry.phase is MaintenancePhase.WAITING]:
        return RollPhase.WAITING, waiting[0].message
    if left:
        return RollPhase.EXPIRED, f"its end came before the turn of {_some(sorted(left))}"
    return RollPhase.COMPLETE, "every node that is not skipped has had its turn"


def _some(nodes: list[str]) -> str:
    rest = len(nodes) - _MAX_NAMED
    return ", ".join(nodes[:_MAX_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
