"""Finds the checks that have failed on a type of node and have never passed there.

A *baseline* is a pass of the same test on the same type of node. Without a baseline, a failure is
inconclusive, so the check protects no pod on that type of node. `status`, `why` and `doctor` all say so.
"""

from collections import defaultdict
from collections.abc import Iterable

from cli.views.fleet import FleetNode
from cli.views.terminal import some
from gpugate.api.baselines import NodeType, PendingTest, awaiting_retest, never_passed
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.record import Record
from gpugate.hardware.failures import NO_BASELINE


class NeverPassed(Record):
    """One check that has no baseline on one type of node. It is part of the JSON of `gpugate status`."""

    node_type: NodeType
    check: str
    test: str  # the check's test that failed last; empty if the check could not run at all
    nodes: tuple[str, ...]  # the nodes on which the check has failed
    code: str  # the code and the message are those of the latest failure
    message: str

    def __str__(self) -> str:
        failed = PendingTest(check=self.check, test=self.test, seen=0).describe()
        return (
            f"{failed} has never passed on this type of node: {self.node_type}. "
            f"It failed on {some(self.nodes)}, last with {self.code}: {self.message}"
        )


def inconclusive_failures(spec: GpuNodeSpec) -> list[tuple[str, str]]:
    """Returns a reason and a message for each failure on the node that has no verdict yet."""
    failures = []
    for test in never_passed(spec.pending_tests):
        message = f"{test.describe()} has never passed on this type of node: {_error(test)}"
        failures.append(("Untested", message))
    for test in awaiting_retest(spec.pending_tests):
        message = f"{test.describe()} failed, and is repeated once its GPUs are free: {_error(test)}"
        failures.append(("AwaitsRetest", message))
    return failures


def _error(entry: PendingTest) -> str:
    """Returns a failure's message without its note about the missing baseline."""
    return entry.message.removesuffix(f"; {NO_BASELINE}")


def find_never_passed(fleet: Iterable[FleetNode]) -> list[NeverPassed]:
    """Returns one entry for each type and check, the latest failure first."""
    failures: dict[tuple[NodeType, str], list[tuple[PendingTest, str]]] = defaultdict(list)
    for member in fleet:
        for entry in never_passed(member.spec.pending_tests):
            if member.spec.node_type:
                failures[member.spec.node_type, entry.check].append((entry, member.node.name))
    found = []
    for (node_type, check), seen in failures.items():
        last = max((entry for entry, _ in seen), key=lambda entry: entry.seen)
        nodes = tuple(sorted({node for _, node in seen}))
        summary = NeverPassed(
            node_type=node_type,
            check=check,
            test=last.test,
            nodes=nodes,
            code=last.code,
            message=_error(last),
        )
        found.append((last.seen, summary))
    return [summary for _, summary in sorted(found, key=lambda pair: -pair[0])]
