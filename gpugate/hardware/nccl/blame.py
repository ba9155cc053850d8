"""Works out the part at fault from all-reduces between pairs of GPUs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

Pair = tuple[int, int]


@dataclass(frozen=True)
class Blame:
    gpus: tuple[int, ...] = ()  # each fails with every partner, of which one at least is sound
    links: tuple[Pair, ...] = ()  # each fails, though both of its ends work with others


def pairs(count: int) -> Iterator[Pair]:
    """Every pair, neighbours first: the first `count` form a ring, which has each GPU twice."""
    for distance in range(1, count // 2 + 1):
        for one in range(count if 2 * distance < count else distance):
            other = (one + distance) % count
            yield min(one, other), max(one, other)


def blame(sound: Mapping[Pair, bool]) -> Blame:
    cleared = {gpu for pair, passed in sound.items() if passed for gpu in pair}
    failed = [pair for pair, passed in sound.items() if not passed]
    gpus = {
        gpu
        for pair in failed
        if cleared.intersection(pair)
        for gpu in set(pair) - cleared
        if sum(gpu in other for other in failed) > 1
    }
    links = [pair for pair in failed if cleared.issuperset(pair) or (cleared and not gpus.intersection(pair))]
    return Blame(tuple(sorted(gpus)), tuple(links))


def settled(sound: Mapping[Pair, bool], count: int) -> bool:
    """Whether further pairs can be spared: the ring failed all round, or GPUs account for every failure."""
    if len(sound) < count:
        return False
    found = blame(sound)
    # On the ring alone, a sound GPU between two bad ones looks like a third.
    return not any(sound.values()) or (len(found.gpus) == 1 and not found.links)
