"""Works out the part at fault from all-reduces between pairs of GPUs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

Pair = tuple[int, int]


@dataclass(frozen=True)
class Blame:
    """The parts at fault. GPUs are given by their position in the pod's list."""

    gpus: tuple[int, ...] = ()  # these GPUs fail with every partner, at least one of which is healthy
    links: tuple[Pair, ...] = ()  # failed pairs that no bad GPU explains; empty if no pair has passed


def pairs(count: int) -> Iterator[Pair]:
    """Yields every pair, neighbours first. The first `count` pairs form a ring, which has each GPU twice."""
    for distance in range(1, count // 2 + 1):
        for one in range(count if 2 * distance < count else distance):
            other = (one + distance) % count
            yield min(one, other), max(one, other)


def blame(healthy: Mapping[Pair, bool]) -> Blame:
    """Returns the GPUs and links that explain the failed pairs. `healthy` has each tested pair's result."""
    cleared = {gpu for pair, passed in healthy.items() if passed for gpu in pair}
    failed = [pair for pair, passed in healthy.items() if not passed]
    gpus = _bad_gpus(failed, cleared)
    links = [pair for pair in failed if cleared.issuperset(pair) or (cleared and not gpus.intersection(pair))]
    return Blame(tuple(sorted(gpus)), tuple(links))


def _bad_gpus(failed: list[Pair], cleared: set[int]) -> set[int]:
    """Returns the GPUs that never passed, and failed at least twice, once with a GPU that has passed."""
    failures = Counter(gpu for pair in failed for gpu in pair)
    failed_with_cleared = {gpu for pair in failed if cleared.intersection(pair) for gpu in pair}
    return {gpu for gpu in failed_with_cleared - cleared if failures[gpu] > 1}


def settled(healthy: Mapping[Pair, bool], count: int) -> bool:
    """Says whether no more pairs need testing: the whole ring failed, or one GPU explains every failure."""
    if len(healthy) < count:
        return False
    found = blame(healthy)
    # Several blamed GPUs settle nothing: on the ring alone, a healthy GPU between two bad ones looks bad.
    return not any(healthy.values()) or (len(found.gpus) == 1 and not found.links)
