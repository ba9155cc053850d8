"""The fleet's budgets, and what else one node's decision needs to know of the others."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice

from gpugate.core import names
from gpugate.core.incident import FailedCheck, Fault, Lifecycle, Strike
from gpugate.core.names import State
from gpugate.core.settings.controller_budgets import Pool, allowance
from gpugate.core.settings.root import Settings
from monitor.controller.plan.faults import may_be_shared, signature
from monitor.controller.plan.view import Node

FLEET = ""  # the scope of a count that is not a pool's, a namespace's or a signature's
REPLACEMENT_WINDOW = 3600.0


class Kind(StrEnum):
    NODES = "nodes"
    HELD = "held"
    DISRUPTED = "disrupted"
    SUSPECT = "suspect"
    SHARED = "shared"
    STATE = "state"


Tag = tuple[Kind, str]


@dataclass(frozen=True, slots=True)
class Usage:
    """What one node adds to the fleet's counts."""

    tags: frozenset[Tag] = frozenset()
    onsets: tuple[tuple[str, float], ...] = ()  # signature and start of each fault that nodes may share
    strikes: tuple[Strike, ...] = ()


def _scopes(pool: Pool | None) -> list[str]:
    return [FLEET, pool.name] if pool else [FLEET]


def tags_of(node: Node, spec: Lifecycle) -> frozenset[Tag]:
    """A node is held as soon as either its record or its label says so, and until neither does."""
    incident = spec.incident
    holding = incident is not None and incident.held_since is not None
    kinds = [Kind.NODES]
    if holding or names.HELD_LABEL in node.labels:
        kinds.append(Kind.HELD)
    if spec.state in (State.DRAINING, State.REPAIRING):
        kinds.append(Kind.DISRUPTED)
    tags = {(kind, scope) for kind in kinds for scope in _scopes(node.pool)}
    if incident and incident.shared:
        tags.add((Kind.SHARED, incident.shared.signature))
    if holding and incident and (claim := incident.failed_check) and not (claim.confirmed or incident.faults):
        tags |= {(Kind.SUSPECT, FLEET), (Kind.SUSPECT, claim.namespace)}
    return frozenset(tags)


def usage_of(node: Node, spec: Lifecycle, faults: tuple[Fault, ...], settings: Settings) -> Usage:
    failed = spec.incident.failed_check if spec.incident else None
    causes: list[Fault | FailedCheck] = [*faults, *([failed] if failed else [])]
    onsets = {signature(cause): cause.since for cause in causes if may_be_shared(cause, settings)}
    return Usage(tags_of(node, spec) | {(Kind.STATE, spec.state)}, tuple(onsets.items()), spec.strikes)


class Fleet:
    """Counts are kept up as nodes change, so that no question costs a pass over the fleet."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._usage: dict[str, Usage] = {}
        self._onsets: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._strikes: dict[str, tuple[Strike, ...]] = {}
        self.counts: Counter[Tag] = Counter()
        self.replacements: dict[str, float] = {}  # by step

    def usage(self, node: str) -> Usage:
        return self._usage.get(node, Usage())

    def put(self, node: str, usage: Usage) -> None:
        """An empty usage forgets the node."""
        old = self._usage.pop(node, Usage())
        for tag in old.tags ^ usage.tags:
            self.counts[tag] += 1 if tag in usage.tags else -1
        for name, _ in old.onsets:
            del self._onsets[name][node]
        for name, since in usage.onsets:
            self._onsets[name][node] = since
        self._strikes.pop(node, None)
        if usage.strikes:
            self._strikes[node] = usage.strikes
        if usage.tags:
            self._usage[node] = usage

    def limit(self, kind: Kind, pool: Pool | None) -> int:
        """Of the budget `held` or `disrupted`."""
        stated = (pool and getattr(pool.budgets, kind)) or getattr(self._settings.budgets, kind)
        return allowance(stated, self.counts[Kind.NODES, pool.name if pool else FLEET])

    def spent(self, kind: Kind, node: Node) -> str | None:
        """Names the budget that has no room for this node, if there is one."""
        for pool in (None, node.pool):
            if self.others((kind, pool.name if pool else FLEET), node) >= self.limit(kind, pool):
                return f"budgets.{kind} of " + (f"the pool {pool.name}" if pool else "the fleet")
        return None

    def suspects_spent(self, node: Node, namespace: str) -> str | None:
        confirm, nodes = self._settings.confirm, self.counts[Kind.NODES, FLEET]
        if self.others((Kind.SUSPECT, FLEET), node) >= allowance(confirm.max_suspect, nodes):
            return "confirm.maxSuspect"
        if self.others((Kind.SUSPECT, namespace), node) >= allowance(
            confirm.max_suspect_per_namespace, nodes
        ):
            return "confirm.maxSuspectPerNamespace"
        return None

    def others(self, tag: Tag, node: Node) -> int:
        return self.counts[tag] - (tag in self.usage(node.name).tags)

    def trusts(self, namespace: str, workload: str, now: float) -> bool:
        confirm = self._settings.confirm
        strikes = [
            strike
            for each in self._strikes.values()
            for strike in each
            if strike.namespace == namespace and now < strike.at + confirm.window
        ]
        own = sum(strike.workload == workload for strike in strikes)
        return len(strikes) < confirm.namespace_strikes and own < confirm.workload_strikes

    def sharing(self, name: str) -> Mapping[str, float]:
        """The nodes that have the fault with this signature, and since when."""
        return self._onsets.get(name, {})

    def is_widespread(self, fault: Fault | FailedCheck) -> bool:
        rule = self._settings.quarantine.correlation
        onsets = self.sharing(signature(fault)).values()
        near: Iterator[float] = (since for since in onsets if abs(since - fault.since) <= rule.window)
        return len(list(islice(near, rule.nodes))) == rule.nodes

    def next_replacement(self, step: str) -> float:
        """The earliest time at which the hourly cap allows this one."""
        others = sorted(at for name, at in self.replacements.items() if name != step)
        cap = self._settings.repair.replace.per_hour
        return others[-cap] + REPLACEMENT_WINDOW if len(others) >= cap else 0
