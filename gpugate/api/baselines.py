"""Baselines: which tests have been seen to pass on which type of node.

A failure that gpugate only infers, such as a low speed, counts against a node only where the same test has a
baseline. The controller keeps all baselines in one ConfigMap, which the runners read.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from pydantic import Field, ValidationError

from gpugate.api.record import Json, Record, Time

_TEST_NAME = r"^([a-z-]{1,24})\.([a-z0-9-]{1,32})\.([0-9]{1,2})gpu\.(local|rdma)\.(pod|runner)$"
TestName = Annotated[str, Field(pattern=_TEST_NAME)]
IDLE = "idle"  # the `Test.level` of the test that no other process is using a GPU
SPEED = "gbps"  # the suffix of a `Test.level` that has a minimum bandwidth, as in `256mib-243gbps`


class Test(NamedTuple):
    """Identifies a test: two runs are the same test if these fields are equal. Records store it as text."""

    check: str
    level: str  # how the check was set up, such as `deep`, or the size of an all-reduce
    gpus: int  # how many GPUs took part
    rdma: bool
    in_pod: bool  # True if the test ran in a pod; False if the node's runner ran it

    def __str__(self) -> str:
        path, place = "rdma" if self.rdma else "local", "pod" if self.in_pod else "runner"
        return f"{self.check}.{self.level}.{self.gpus}gpu.{path}.{place}"

    @classmethod
    def parse(cls, name: str) -> "Test | None":
        """Reads a stored name. Returns None if it is not the name of a test."""
        if not (found := re.fullmatch(_TEST_NAME, name)):
            return None
        check, level, gpus, path, place = found.groups()
        return cls(check, level, int(gpus), path == "rdma", place == "pod")

    @property
    def subject(self) -> str:
        """A key for what the test examines. It ignores the size, minimum bandwidth and number of GPUs."""
        aspect = "speed" if self.level.endswith(SPEED) else "result"
        return str(self._replace(level=aspect, gpus=0))

    def has_passed_anywhere(self, baselines: Iterable[str]) -> bool:
        """Says whether the test has a baseline in a pod or in the runner, with any number of GPUs."""
        others = filter(None, map(Test.parse, baselines))
        return any(other._replace(gpus=self.gpus, in_pod=self.in_pod) == self for other in others)

    def describe(self) -> str:
        """Returns the test in words, such as `nccl-loopback (256mib, 8 GPUs, in the runner)`."""
        details = [self.level, "1 GPU" if self.gpus == 1 else f"{self.gpus} GPUs"]
        if self.rdma:
            details.append("over RDMA")
        details.append("in a pod" if self.in_pod else "in the runner")
        return f"{self.check} ({', '.join(details)})"


class NodeType(Record):
    """The traits that make up a type of node. Nodes of one type share their baselines."""

    model: str
    gpus: int  # how many GPUs the node should have
    driver: str
    instance_type: str = ""
    os_image: str = ""
    adapters: str = ""  # the models of its RDMA adapters

    @property
    def id(self) -> str:
        """A short name that can be part of a ConfigMap's key. Stored baselines depend on it."""
        traits = (self.model, str(self.gpus), self.driver, self.instance_type, self.os_image, self.adapters)
        return hashlib.sha256("\n".join(traits).encode()).hexdigest()[:12]

    @property
    def driver_version(self) -> list[int]:
        return [int(number) for number in re.findall(r"[0-9]+", self.driver)]

    def __str__(self) -> str:
        traits = (f"{self.gpus} x {self.model}", f"driver {self.driver}", self.instance_type, self.os_image)
        return ", ".join(filter(None, (*traits, self.adapters)))


class PendingTest(Record):
    """A result on one node that could not be judged, or trusted, because its test had no baseline.

    It is either a failure, or a pass in a user's pod. Only gpugate's test pod can turn a pass into a
    baseline.
    """

    check: str
    test: str = ""  # the test's name; empty if the check could not run at all
    code: str = ""  # the failure's code; empty for a pass
    message: str = ""
    gpus: tuple[str, ...] = ()
    settings_of: str = ""  # the namespace whose overrides the check ran with; empty for the chart's settings
    seen: Time  # when the latest check with this result ended, by the node's clock
    in_own_pod: bool = False  # the test failed in gpugate's test pod, so no user forged the result
    has_baseline: bool = False  # the test has gained a baseline since this result
    answered: bool = False  # another run of gpugate's test pod would add nothing
    refuted: bool = False  # the test pod has passed the test on the same GPUs
    runs: int = 0  # how many times the test pod has run to settle this result
    free_gpus: int = 0  # how many GPUs were free for the latest of those runs
    next_run: Time = 0  # the earliest time for the test pod's next run

    @property
    def subject(self) -> str:
        """What the test examines. A node keeps only the latest pending test of each subject."""
        test = Test.parse(self.test)
        return test.subject if test else self.check

    def describe(self) -> str:
        test = Test.parse(self.test)
        return test.describe() if test else self.check


def awaiting_retest(pending: Iterable[PendingTest]) -> list[PendingTest]:
    """Returns the failures that now have a baseline, and that gpugate's test pod has yet to judge."""
    return [
        entry for entry in pending if entry.code and entry.test and entry.has_baseline and not entry.answered
    ]


def never_passed(pending: Iterable[PendingTest]) -> list[PendingTest]:
    """Returns the pending tests that have failed, and have never passed on the node's type."""
    return [entry for entry in pending if entry.code and not entry.has_baseline]


@dataclass(frozen=True)
class Baselines:
    """The content of the ConfigMap.

    The key `TYPE` describes a type, and `TYPE.TEST` holds the time of that test's first pass. With one key
    for each baseline, two writers cannot undo each other's work.
    """

    tests: Mapping[str, frozenset[str]] = field(default_factory=dict)  # the tests' names, by type id
    types: Mapping[str, NodeType] = field(default_factory=dict)  # by type id
    last_gain: Mapping[str, int] = field(default_factory=dict)  # when each type last gained a baseline

    @classmethod
    def read(cls, configmap: Json) -> "Baselines":
        """Reads the ConfigMap, and skips any key that it cannot read."""
        tests: defaultdict[str, set[str]] = defaultdict(set)
        types: dict[str, NodeType] = {}
        last_gain: dict[str, int] = {}
        for key, value in configmap.get("data", {}).items():
            type_id, _, test = key.partition(".")
            with suppress(ValidationError, ValueError):
                if not test:
                    types[type_id] = NodeType.model_validate_json(value)
                elif Test.parse(test):
                    tests[type_id].add(test)
                    last_gain[type_id] = max(int(value), last_gain.get(type_id, 0))
        return cls({type_id: frozenset(names) for type_id, names in tests.items()}, types, last_gain)

    def of(self, node_type: NodeType | None) -> frozenset[str]:
        """Returns the names of the tests that have passed on this type."""
        return self.tests.get(node_type.id, frozenset()) if node_type else frozenset()

    def under_drivers_up_to(self, node_type: NodeType | None) -> frozenset[str]:
        """Returns the tests that have passed on this type, or on the same type with an earlier driver."""
        earlier = [
            other
            for other in self.types.values()
            if node_type
            and other.replace(driver=node_type.driver) == node_type
            and other.driver_version < node_type.driver_version
        ]
        return self.of(node_type).union(*map(self.of, earlier))

    def keys_of(self, type_id: str) -> list[str]:
        """Returns the ConfigMap's keys that belong to one type of node."""
        return [type_id, *(f"{type_id}.{test}" for test in self.tests.get(type_id, ()))]


def new_entries(node_type: NodeType, tests: Iterable[str], now: float) -> dict[str, str]:
    """Returns what to add to the ConfigMap's data for these new baselines."""
    entries = {f"{node_type.id}.{test}": str(int(now)) for test in tests}
    return {node_type.id: node_type.model_dump_json(), **entries}
