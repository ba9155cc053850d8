"""Turns what a soak did and saw into figures, and says which of them are failures."""

import statistics
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpugate.api.names import State

SERVICES = ("webhook", "controller", "agent")
VICTIMS = (*SERVICES, "runner", "kubelet", "apiserver")
NEVER = float("inf")
TO_CATCH, TO_HEAL = 90, 180  # after an outage, Kubernetes' own parts take up to a minute to come back
TO_EVICT = 1.0  # the time that gpugate has to evict a pod once a fault holds its node
EVICT_AFTER = 3.0  # the soak's `drain.evictAfter`
RECONNECTING = 5.0  # an API server that has just started refuses watches for a while
WARM_UP, SHORTEST_LIFE = 90.0, 170.0
LONG_LIFE = 20 * 60.0  # the agent's memory rises in a few steps, and is flat only after 45 minutes
# An allocator takes memory in steps of about 1 MB. A webhook's worker takes 3 MB at its first admissions.
MAX_GROWTH_MB = {"webhook": 5, "controller": 3, "agent": 3}
_CAUSES = ("as_the_hold_began", "though_evicted", "on_suspect_node", "under_a_passing_fault", "avoidably")
_MUST_HAPPEN = (
    "faults_injected",
    "workloads_started",
    "workloads_turned_back",
    "fleet_faults",
    "odd_objects",
    "gangs_tested",
)
_MUST_BE_ZERO = (
    "faults_missed",
    "released_too_soon",
    "never_healed",
    "needless_repairs",
    "false_quarantines",
    "workloads_scheduled_onto_held_node",
    "started_avoidably",
    "jobs_harmed",
)


@dataclass
class Hold:
    node: str
    began: float
    ended: float = NEVER
    states: dict[str, float] = field(default_factory=dict)  # when each was first seen

    def covers(self, node: str, moment: float) -> bool:
        return node == self.node and self.began < moment < self.ended

    def answers(self, fault: "Fault") -> bool:
        """Says whether the hold began during this fault, on its node."""
        return self.node == fault.node and fault.began < self.began < fault.healed

    @property
    def proven(self) -> float:
        """When the hold first rested on more than an unconfirmed failure in a user's pod."""
        if State.SUSPECT not in self.states:
            return self.began
        return min((at for state, at in self.states.items() if state != State.SUSPECT), default=NEVER)


@dataclass
class Fault:
    name: str
    node: str
    began: float
    cleared: float | None = None  # if it went by itself
    healed: float = NEVER
    everywhere: bool = False  # every node got it at once


class Harm(NamedTuple):
    """A pod was evicted, failed a check, or lost a container that had begun its work."""

    pod: str
    node: str
    at: float
    how: str
    was_running: bool


class TimelineEntry(NamedTuple):
    pod: str
    node: str
    at: float


class Life(NamedTuple):
    """The life of one container.

    A controller that loses the Lease begins a new life in the same container.
    """

    service: str
    pod: str
    started: str = ""
    term: int = 0


Samples = Sequence[tuple[float, float]]  # the time and the MB of each
Memory = Mapping[Life, Samples]


def fault_figures(faults: Sequence[Fault], holds: Sequence[Hold]) -> dict[str, float]:
    """Returns how many faults were caught, how fast, and how many holds were wrong."""
    first = [(fault, next((hold for hold in holds if hold.answers(fault)), None)) for fault in faults]
    caught = [(fault, hold) for fault, hold in first if hold and hold.began < _due(fault)]
    delays = [hold.began - fault.began for fault, hold in caught] or [0]
    return {
        "faults_injected": len(faults),
        "faults_caught": len(caught),
        "faults_missed": len(faults) - len(caught),
        "median_catch_s": statistics.median(delays),
        "slowest_catch_s": max(delays),
        "released_too_soon": sum(_ended_too_soon(hold, fault) for fault, hold in caught),
        "never_healed": sum(fault.healed == NEVER for fault in faults),
        "needless_repairs": sum(bool(f.cleared) and State.REPAIRING in hold.states for f, hold in caught),
        "false_quarantines": sum(not any(map(hold.answers, faults)) for hold in holds),
    }


def without_cause(harms: Collection[Harm], faults: Sequence[Fault]) -> list[Harm]:
    """Returns the harms that no fault of the pod's own node explains.

    A fault that every node has is no reason to end a running job.
    """

    def explains(fault: Fault, harm: Harm) -> bool:
        during = fault.node == harm.node and fault.began < harm.at < fault.healed + TO_EVICT
        return during and not (fault.everywhere and harm.was_running)

    return [harm for harm in harms if not any(explains(fault, harm) for fault in faults)]


def _due(fault: Fault) -> float:
    return min(fault.began + TO_CATCH, fault.cleared or NEVER)


def _ended_too_soon(hold: Hold, fault: Fault) -> bool:
    if fault.cleared:
        return hold.ended < fault.cleared
    return hold.ended < NEVER and State.REPAIRING not in hold.states


def start_figures(
    starts: Sequence[TimelineEntry],
    scheduled: Collection[TimelineEntry],
    told_to_end: Mapping[str, float],
    holds: Sequence[Hold],
    faults: Sequence[Fault],
    outages: Sequence[tuple[float, float]],
) -> dict[str, float]:
    """Returns the figures about pods' starts. The `started_` ones sort the starts on a held node by cause."""
    held = [(start, hold) for start in starts for hold in holds if hold.covers(start.node, start.at)]
    started = {start.pod for start in starts}
    causes = Counter(
        _cause(start, told_to_end.get(start.pod, NEVER), hold, faults, outages) for start, hold in held
    )
    return {
        "workloads_started": len(starts),
        "workloads_turned_back": sum(
            hold.covers(node, told_to_end[pod])
            and told_to_end[pod] < hold.states.get(State.DRAINING, NEVER) - 1
            for pod, node, _ in scheduled
            if pod in told_to_end and pod not in started
            for hold in holds
        ),
        # The API cuts this time to a whole second, all of which must be in the hold.
        "workloads_scheduled_onto_held_node": sum(
            hold.covers(node, at) and hold.covers(node, at + 1) for _, node, at in scheduled for hold in holds
        ),
        "workloads_started_on_held_node": len(held),
        **{f"started_{cause}": causes[cause] for cause in _CAUSES},
        "latest_start_in_hold_s": max((start.at - hold.began for start, hold in held), default=0),
    }


def _cause(
    start: TimelineEntry,
    told_to_end: float,
    hold: Hold,
    faults: Sequence[Fault],
    outages: Sequence[tuple[float, float]],
) -> str:
    """Returns why a pod could start on a held node.

    Only the kubelet can stop a start, and it cannot once it has begun one, or while the API server is down.
    """
    if start.at <= hold.began + TO_EVICT:
        return "as_the_hold_began"
    transient = next((fault for fault in faults if fault.cleared and hold.answers(fault)), None)
    due = (_drain_due(hold, transient) if transient else hold.proven) + TO_EVICT
    if transient and start.at <= due:
        return "under_a_passing_fault"
    due = max([due, *(back + RECONNECTING for began, back in outages if began < due)])
    if told_to_end < min(start.at, due):
        return "though_evicted"
    return "on_suspect_node" if start.at <= hold.proven + TO_EVICT else "avoidably"


def _drain_due(hold: Hold, transient: Fault) -> float:
    """Returns when the drain for a transient fault was due.

    None is due for a fault that every node has, that ends in time, or that spares some pods.
    """
    due = hold.began + EVICT_AFTER
    owed = not transient.everywhere and transient.name != "port-down" and due < (transient.cleared or NEVER)
    return min(hold.states.get(State.DRAINING, NEVER), due if owed else NEVER)


def memory_figures(memory: Memory) -> dict[str, float]:
    """Returns each service's size, which is its largest container's, and its growth within one life."""
    figures: dict[str, float] = {}
    growths = []
    for service in SERVICES:
        lives = [samples for life, samples in memory.items() if life.service == service]
        if not lives:
            continue
        began = min(samples[0][0] for samples in lives)
        ended = max(samples[-1][0] for samples in lives)
        last_lives = [samples for samples in lives if samples[-1][0] == ended]
        figures[f"{service}_mb_at_start"] = max(_peak(samples, began + WARM_UP) for samples in lives)
        figures[f"{service}_mb_at_end"] = max(map(_last, last_lives))
        long = [samples for samples in lives if samples[-1][0] - samples[0][0] >= SHORTEST_LIFE]
        if grown := [_last(samples) - _peak(samples, _warm_at(samples)) for samples in long]:
            figures[f"{service}_growth_mb"] = max(grown)
            growths += grown
    return figures | {"containers_compared": len(growths), "largest_growth_mb": max(growths, default=0)}


def _warm_at(samples: Samples) -> float:
    """Returns the time from which growth counts. A long life is judged by its second half."""
    began, ended = samples[0][0], samples[-1][0]
    return (began + ended) / 2 if ended - began > LONG_LIFE else began + WARM_UP


def _peak(samples: Samples, until: float) -> float:
    """Returns the median of the three largest samples. The agent's NVML reader is gone during a reset."""
    return statistics.median(sorted(mb for at, mb in samples if at <= until)[-3:] or [0])


def _last(samples: Samples) -> float:
    """Returns the median of the last three samples. A child process, such as `dcgmi`, comes and goes."""
    return statistics.median(mb for _, mb in samples[-3:])


def targets() -> dict[str, str]:
    """Returns, in words, all that `failures` judges by."""
    return {
        **dict.fromkeys(_MUST_BE_ZERO, "0"),
        **dict.fromkeys((*_MUST_HAPPEN, *(f"{victim}_kills" for victim in VICTIMS)), "at least 1"),
        **{f"{service}_growth_mb": f"at most {most}" for service, most in MAX_GROWTH_MB.items()},
    }


def failures(figures: Mapping[str, float]) -> list[str]:
    """Returns why the run has failed, if it has. It also fails if it did too little to show anything."""
    found = [f"{key} is {figures[key]:g}" for key in _MUST_BE_ZERO if figures[key]]
    found += [f"{key} is 0" for key in _MUST_HAPPEN if not figures[key]]
    found += [f"the {victim} was never killed" for victim in VICTIMS if not figures[f"{victim}_kills"]]
    for service in SERVICES:
        if (growth := figures.get(f"{service}_growth_mb")) is None:
            found.append(f"no {service} lived long enough to show whether it grows")
        elif growth > MAX_GROWTH_MB[service]:
            found.append(f"a container of the {service} grew by {growth:g} MB")
    return found
