"""Says how a node with an open incident returns to service, and whether that takes an operator.

`advice.py` puts these steps last, and defines the terms that both modules use.
"""

from collections.abc import Iterator, Sequence

from cli.views.causes import open_windows
from cli.why.explanation import Advice
from gpugate.api.findings import Remedy
from gpugate.api.incident import Obstacle
from gpugate.api.maintenance import Window
from gpugate.api.names import Mode, State
from monitor.controller.node import release, repairs
from monitor.controller.node.context import Context
from monitor.controller.node.gpus import free_gpus, has_gpu_pods


def about_release(ctx: Context) -> Iterator[Advice]:
    """Yields the steps that return a held node to service."""
    windows = [window for window in open_windows(ctx.spec) if window.near]  # `near` means in effect
    if not needs_operator(ctx):
        yield from _about_optional_release(ctx, windows)
        return
    yield _about_required_release(ctx, windows)
    if ctx.cordoned_by_another:
        yield Advice(
            text="Someone other than gpugate cordoned the node. Once their reason is gone too:",
            command=f"kubectl uncordon {ctx.node.name}",
        )


def _about_required_release(ctx: Context, windows: Sequence[Window]) -> Advice:
    """Returns the step without which the node stays held. `windows` are the maintenance windows in effect."""
    name, obstacle = ctx.node.name, ctx.incident.obstacle
    only_lacks_a_test = obstacle in (Obstacle.TEST, Obstacle.REPORTS) and not ctx.observed_problems
    if only_lacks_a_test and not (ctx.awaits_release or windows):
        test = "Test" if free_gpus(ctx.view, ctx.settings) else "Once a GPU is free, test"
        return Advice(
            text=f"gpugate's checks gave no answer. {test} it again:", command=_verify_command(name)
        )
    have = "Then have" if ctx.problems or obstacle else "Have"
    return Advice(
        text=f"{have} it verified and returned to service (--force skips the test):",
        command=release_command(name),
    )


def _about_optional_release(ctx: Context, windows: Sequence[Window]) -> Iterator[Advice]:
    """Yields the advice to release a node that gpugate could also return to service by itself.

    Such a release ends maintenance, shortens a wait, or overrides a transient fault.
    """
    command = release_command(ctx.node.name)
    if any(window.turn or window.drain for window in windows) and has_gpu_pods(ctx.view):
        yield Advice(
            text="Do not begin the work while the node has GPU pods. To follow its drain:",
            command="gpugate hold --list",
        )
    if any(window.turn for window in windows):
        yield Advice(
            text="When the work is done, reboot the node. If it needs no reboot, end its turn:",
            command=command,
        )
    # A release ends a cloud's maintenance window as soon as the window keeps new work off the node. It ends
    # an operator's window only after that window's start time.
    elif any(window.has_begun(ctx.now) or not window.by_operator for window in windows):
        yield Advice(text="When the work is done, have it verified and returned to service:", command=command)
    elif skipped := release.skipped_by_release(ctx.spec, ctx.now):
        yield Advice(text=f"To skip {skipped}:", command=command)
    elif has_only_transient_faults(ctx) and not windows:
        yield Advice(
            text="To return it to service untested, in spite of the fault:", command=f"{command} --force"
        )


def about_unheld_incident(ctx: Context) -> Iterator[Advice]:
    """Yields the steps that close the incident of a node on which gpugate may not act (`opted_out`).

    gpugate does not hold such a node, so there is no hold to lift.
    """
    name = ctx.node.name
    if not ctx.incident.opted_out:
        return
    if ctx.awaits_release or any(policy.cause.needs_proof for policy in ctx.observed_problems):
        yield Advice(text="Then clear its recorded faults:", command=release_command(name))
    if ctx.managed and any(policy.only_a_test_clears for policy in ctx.policies):
        yield Advice(text="Test it again. A pass clears the failed check:", command=_verify_command(name))
    if ctx.problems:
        yield Advice(text="Once it shows no fault, let pods on it again:", command=f"kubectl uncordon {name}")


def needs_operator(ctx: Context) -> bool:
    """Says whether only an operator can return the node to service, whatever it waits for now."""
    incident = ctx.spec.incident
    if incident is None:
        return False
    # An obstacle is what gpugate has given up on. gpugate goes on by itself once a driver upgrade ends, or
    # once a drain ends and a repair is still to come.
    if incident.obstacle is Obstacle.UPGRADE:
        return False
    if incident.obstacle is Obstacle.DRAIN and repairs.next_repair(ctx):
        return False
    if ctx.spec.state is State.DEFERRED:  # Deferred: the node should be held, but is not
        return incident.opted_out
    return ctx.spec.state is State.NEEDS_HUMAN or _gets_no_repair(ctx)


def _gets_no_repair(ctx: Context) -> bool:
    """Says whether a held node has a permanent fault that gpugate will not repair, now or later."""
    incident, problems = ctx.incident, ctx.problems
    if ctx.spec.state is State.VERIFYING and incident.release_ordered:
        problems = ctx.observed_problems  # leave out a failed check, which is being run again
    elif ctx.spec.state not in (State.QUARANTINED, State.DRAINING):
        return False
    causes = (policy.cause for policy in problems)
    if all(cause.remedy is Remedy.WAIT or incident.puts_down_to_fabric(cause) for cause in causes):
        return False
    may_repair = ctx.mode is Mode.REPAIR and not any(policy.forbids_repair for policy in ctx.policies)
    only_breaker_stops_it = may_repair and bool(incident.shared) and any(policy.repair for policy in problems)
    return not (only_breaker_stops_it or repairs.next_repair(ctx))


def has_only_transient_faults(ctx: Context) -> bool:
    """Says whether the node has a problem, and each of its problems can clear by itself."""
    return bool(ctx.problems) and not ctx.has_permanent_problem


def release_command(node: str) -> str:
    return f"gpugate release {node} --reason '...'"


def _verify_command(node: str) -> str:
    return f"gpugate verify {node} --wait"
