"""What `gpugate pause` and `gpugate resume` share."""

from cli.requests.failures import Failures
from cli.requests.targets import Targets
from cli.views.terminal import say
from gpugate.kube.client import Api
from monitor.controller import pauses


def set_pauses(
    api: Api, namespace: str, targets: Targets, reason: str, *, paused: bool, dry_run: bool
) -> bool:
    """Pauses or resumes the nodes, or the whole fleet if there are none. Says whether anything changed."""
    nodes = targets.resolve(api)
    order, failures = pauses.new_action(api, reason), Failures()

    def set_one(node: str | None) -> bool:
        changed = pauses.is_paused(api, namespace, node) != paused
        if changed:
            pauses.set_pause(api, namespace, node, order, paused=paused, dry_run=dry_run)
            outcome = f"{'would be' if dry_run else 'is'} {'paused' if paused else 'resumed'}"
        elif paused:
            outcome = "is already paused"
        else:
            outcome = "had no pause of its own" if node else "as a whole was not paused"
        say(f"{node or 'The fleet'} {outcome}.")
        return changed

    if not targets:
        return set_one(None)
    any_changed = False
    for node in nodes:
        with failures.of(node):
            any_changed |= set_one(node)
    failures.raise_any(len(nodes))
    return any_changed
