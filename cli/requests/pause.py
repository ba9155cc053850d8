"""Sets and ends pauses, for `gpugate pause` and `gpugate resume`."""

from cli.requests.targets import Failures, Targets
from cli.views.terminal import say
from gpugate.kube.client import Api
from monitor.controller import pauses


def set_pauses(
    api: Api, namespace: str, targets: Targets, reason: str, *, paused: bool, dry_run: bool
) -> bool:
    """Pauses or resumes the targets, or the whole fleet if none is given. Says whether anything changed."""
    nodes = targets.resolve(api)
    signature, failures = pauses.new_action(api, reason), Failures()

    def set_one(node: str | None) -> bool:
        changed = pauses.is_paused(api, namespace, node) != paused
        if changed:
            pauses.set_pause(api, namespace, node, signature, paused=paused, dry_run=dry_run)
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
            if set_one(node):
                any_changed = True
    failures.raise_any(len(nodes))
    return any_changed
