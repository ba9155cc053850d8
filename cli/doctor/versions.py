"""Whether all parts of gpugate are of one release."""

from collections.abc import Sequence

from cli.doctor.result import Result, names_by, ok, warning
from cli.views.fleet import FleetNode
from cli.views.terminal import some
from gpugate import __version__
from gpugate.kube.election import Term

_UNSTATED = "0.2.0 or earlier"


def judge_versions(chart: str, leader: Term, fleet: Sequence[FleetNode], *, runner_enabled: bool) -> Result:
    """Goes by what each service says of itself, since a node may have cached an old image under a new tag."""
    stated = [("this command", __version__), ("the chart", chart)]
    if leader.holder:
        stated.append(("the controller", leader.release))
    on_nodes = []
    for member in fleet:
        if member.record.heartbeat:
            on_nodes.append((member.node.name, ("agent", member.record.agent_release)))
        # A runner that was turned off leaves its last report behind.
        if member.record.runner and runner_enabled:
            on_nodes.append((member.node.name, ("runner", member.record.runner.release)))
    for (service, release), nodes in names_by(on_nodes).items():
        stated.append((f"the {service} on {some(nodes)}", release))
    parts = names_by((part, release or _UNSTATED) for part, release in stated)
    if len(parts) == 1:
        return ok(f"every part is {__version__}")
    return warning(
        "the parts are of different versions",
        [f"{release}: {'; '.join(names)}" for release, names in parts.items()],
        fix="wait if an upgrade is under way; otherwise use the command, the chart and both images "
        "of one release, and give each new image a new tag",
    )
