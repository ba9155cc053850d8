"""Whether all parts of gpugate are of one release."""

from collections import defaultdict
from collections.abc import Sequence

from cli.doctor.result import Result, ok, warning
from cli.views.fleet import FleetNode
from cli.views.terminal import some
from gpugate import __version__
from gpugate.kube.election import Term

_UNSTATED = "0.2.0 or earlier"


def judge_versions(chart: str, leader: Term, fleet: Sequence[FleetNode]) -> Result:
    """Goes by what each service says of itself, since a node may have cached an old image under a new tag."""
    parts: dict[str, list[str]] = defaultdict(list)
    parts[__version__].append("this command")
    parts[chart].append("the chart")
    if leader.holder:
        parts[leader.release or _UNSTATED].append("the controller")
    nodes: dict[tuple[str, str], list[str]] = defaultdict(list)
    for member in fleet:
        if member.record.heartbeat:
            nodes["agent", member.record.agent_release].append(member.node.name)
        if member.record.runner:
            nodes["runner", member.record.runner.release].append(member.node.name)
    for (service, release), names in nodes.items():
        parts[release or _UNSTATED].append(f"the {service} on {some(names)}")
    if len(parts) == 1:
        return ok(f"every part is {__version__}")
    return warning(
        "the parts are of different versions",
        [f"{release}: {'; '.join(names)}" for release, names in parts.items()],
        fix="wait if an upgrade is under way; otherwise use the command, the chart and both images "
        "of one release, and give each new image a new tag",
    )
