"""Judges gpugate's own services for `gpugate doctor`: their images, their versions and the controller."""

from collections.abc import Sequence

from cli.doctor.result import Result, failed, grouped, names_by, ok, skipped, warning
from cli.views.fleet import FleetNode
from cli.views.terminal import counted, some
from gpugate import __version__
from gpugate.api.operator_action import OperatorAction
from gpugate.api.record import Json
from gpugate.config.root import Settings
from gpugate.kube.election import Term

_VERSION_IF_UNSTATED = "0.2.0 or earlier"
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


def judge_images(pods: Sequence[Json], namespace: str) -> Result:
    """Fails if a node cannot pull the image of one of gpugate's own pods."""
    if not pods:
        return skipped("gpugate has no pod here")
    stuck = []
    for pod in pods:
        for status in pod["status"].get("containerStatuses", ()):
            waiting = status["state"].get("waiting", {})
            if waiting.get("reason") in _PULL_FAILURES:
                why = waiting.get("message") or f"{status['image']}: {waiting['reason']}"
                stuck.append((pod["metadata"]["name"], why))
    if not stuck:
        return ok(f"no pull is failing for gpugate's {counted(len(pods), 'pod')}")
    return failed(
        f"an image cannot be pulled for {counted(len(dict(stuck)), 'pod')}",
        grouped(stuck),
        fix="correct images.services, images.checks or images.pullSecrets with `helm upgrade`. To give up, "
        f"run `gpugate retire -n {namespace}` and then `helm uninstall gpugate -n {namespace} --no-hooks`",
    )


def judge_versions(chart: str, leader: Term, fleet: Sequence[FleetNode], *, runner_enabled: bool) -> Result:
    """Warns if the command, the chart and the services are not all of one release.

    Each service's version is the one that the service reports, and not its image's tag, because a node may
    have cached an old image under the same tag.
    """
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
    parts = names_by((part, release or _VERSION_IF_UNSTATED) for part, release in stated)
    if len(parts) == 1:
        return ok(f"every part is {__version__}")
    return warning(
        "gpugate's parts have different versions",
        [f"{release}: {'; '.join(names)}" for release, names in parts.items()],
        fix="wait if an upgrade is under way; otherwise use the command, the chart and both images "
        "of one release, and give each new image a new tag",
    )


def judge_controller(
    term: Term | None, pause: OperatorAction | None, settings: Settings, namespace: str
) -> Result:
    """Judges whether a controller leads and can act.

    `term` is what the Lease says about the leader, or None if no controller leads. `pause` is the pause of
    the whole fleet, if there is one.
    """
    logs = f"`kubectl -n {namespace} logs deployment/gpugate-controller`"
    if term is None:
        return failed("no controller is leading, so no node is held or released", fix=f"see {logs}")
    if term.problems:
        fix = f"put back the chart's roles with `helm upgrade`, and see {logs}"
        return failed("the leader cannot read or change what it needs to", term.problems, fix=fix)
    if term.listing:
        message = f"the leader has just started, and is still reading {', '.join(term.listing)}"
        details = ["It holds faulty nodes once it has read the nodes. All else waits for the pods."]
        return warning(message, details, fix="wait; this can take minutes in a large cluster")
    if term.set_aside:
        fix = "fix or delete those objects; for a newer record, upgrade gpugate again"
        return warning("the leader has set objects aside", term.set_aside, fix=fix)
    if pause:
        return warning(f"the fleet is paused {pause}", fix="gpugate resume")
    return ok(f"{term.pod} is leading, in the mode {settings.mode}")
