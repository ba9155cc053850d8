"""Divides a gang into the small groups whose members test each other in `nccl-peers`.

A gang is the pods of one multi-node job. The controller forms the groups, and gives each pod an `Assignment`
in an annotation, which the check reads.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal, TypeVar

from pydantic import Field, IPvAnyAddress, ValidationError

from gpugate.api.record import Record

T = TypeVar("T")

MAX_GROUP_SIZE = 8
# Where the check's container finds its assignment when it runs the check itself, without the runner.
GROUP_FOLDER, GROUP_FILE = "/run/gpugate-group", "group"
# Seconds that are added to a member's wait for its group. The controller may hear of the member this much
# later than the member begins to wait.
ASSIGNMENT_LAG = 5.0

Name = Annotated[str, Field(max_length=253)]


class Member(Record):
    node: Name
    switch: Name = ""  # the network switch that the node is on; empty if that is not known


class Assignment(Record):
    """The value of a pod's annotation. The first member listens, and the others connect to it."""

    v: Literal[1] = 1
    alone: Name = ""  # why the pod has no group; empty if it has one
    members: Annotated[tuple[Member, ...], Field(max_length=MAX_GROUP_SIZE)] = ()
    me: int = Field(0, ge=0)  # this pod's index in `members`
    address: IPvAnyAddress | None = None  # this field and the next are where the first member listens
    port: int = Field(0, ge=0, le=65535)
    secret: Name = ""  # the other members send it to the first, to show that they belong to the group

    @classmethod
    def decode(cls, text: str) -> "Assignment":
        """Reads an annotation. If it is damaged, the result has no group, and `alone` says why."""
        try:
            found = cls.model_validate_json(text)
        except ValidationError:
            found = cls()
        is_complete = found.address and found.me < len(found.members) and len(found.members) > 1
        return found if is_complete or found.alone else cls(alone="its group's annotation cannot be read")


def form_groups(members: Sequence[tuple[T, Member]]) -> list[list[tuple[T, Member]]]:
    """Returns groups of nearly equal size. Each member comes with a value of the caller's, such as its pod.

    A group tests the network in rounds of pairs. The first round pairs its members 0 and 1, 2 and 3, and so
    on. The groups follow three rules:
    1. A node is in a group only once, since two pods of one node would not use the network.
    2. A switch's nodes join a group two at a time, so that a switch's fault can be told from a node's.
    3. The first pairs are across switches, where the group has several.
    """
    seen: Counter[str] = Counter()
    layers: dict[int, list[tuple[T, Member]]] = {}  # every node's first pod, every node's second, and so on
    for value, member in sorted(members, key=_location):
        layers.setdefault(seen[member.node], []).append((value, member))
        seen[member.node] += 1
    return [_interleave_switches(group) for layer in layers.values() for group in _split(layer)]


def _location(entry: tuple[T, Member]) -> tuple[str, str]:
    _, member = entry
    return member.switch, member.node


def _split(layer: list[tuple[T, Member]]) -> list[list[tuple[T, Member]]]:
    """Deals members out to groups two at a time, and takes both from one switch where it can."""
    by_switch: dict[str, list[tuple[T, Member]]] = {}
    for value, member in layer:
        by_switch.setdefault(member.switch, []).append((value, member))
    couples = [nodes[i : i + 2] for nodes in by_switch.values() for i in range(0, len(nodes) - 1, 2)]
    left_over = [nodes[-1] for nodes in by_switch.values() if len(nodes) % 2]
    couples += [left_over[i : i + 2] for i in range(0, len(left_over), 2)]
    count = math.ceil(len(layer) / MAX_GROUP_SIZE)
    return [[entry for couple in couples[i::count] for entry in couple] for i in range(count)]


def _interleave_switches(group: list[tuple[T, Member]]) -> list[tuple[T, Member]]:
    """Orders a group so that neighbours are on different switches where possible."""
    ordered, half = sorted(group, key=_location), (len(group) + 1) // 2
    return [entry for i in range(half) for entry in ordered[i::half]]
