"""Says what gpugate will do next with a node, for the section "What happens next" of `gpugate why`."""

from collections.abc import Iterator, Sequence

from cli.views.causes import ShownCause
from cli.views.terminal import describe_future_time
from cli.why.explanation import Waiting
from cli.why.node_facts import NodeFacts
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.transitions import Wait
from gpugate.fleet.supply import Standing


def recorded_wait(spec: GpuNodeSpec) -> Waiting | None:
    """Returns what the controller has recorded that the node waits for, if anything."""
    if spec.wait is None:
        return None
    return Waiting(
        what=spec.wait,
        text=spec.waiting_for,
        ends=spec.wait_ends,
        cause=spec.wait_cause,
        deadline=spec.deadline,
        on_deadline=spec.on_deadline,
    )


def next_steps(facts: NodeFacts, causes: Sequence[ShownCause], now: float) -> Iterator[str]:
    """Yields sentences about the plan that the controller has recorded. No plan is worked out here."""
    spec = facts.spec
    if not (spec.incident or causes or facts.damage or spec.intermittent):
        return
    yield from facts.warnings
    if facts.damage and facts.damage.newer:
        yield f"gpugate only maintains the node's hold, because {facts.damage.problem}."
    elif facts.pause:
        yield f"Nothing, until {_resume_commands(facts)}: it is paused {facts.pause}."
        if causes and facts.node.supply.standing is not Standing.HELD and facts.context(now).may_act:
            yield "To keep new pods off the node during the pause, use `gpugate hold`."
    elif spec.incident or not (causes or facts.damage):
        yield from _recorded_plan(spec, facts.budget_users, now)
    elif causes and all(cause.waived for cause in causes):
        yield "Nothing: it was released in spite of this fault."
    else:
        yield "The controller has yet to act on it."


def _resume_commands(facts: NodeFacts) -> str:
    """Names the commands that end the fleet's pause and the node's own, whichever of them are set."""
    commands = []
    if facts.fleet.pause:
        commands.append("`gpugate resume`")
    if facts.record.pause:
        commands.append(f"`gpugate resume {facts.node.name}`")
    return " and ".join(commands)


def _recorded_plan(spec: GpuNodeSpec, budget_users: str, now: float) -> Iterator[str]:
    """Yields the sentences about the node's wait, its next step and its deadline."""
    if spec.waiting_for and spec.wait is not Wait.HUMAN:  # the advice says what a person must do
        yield f"The node is waiting for {spec.waiting_for}. {spec.wait_cause}".rstrip()
    if budget_users:
        yield budget_users
    if spec.wait_ends is not None and spec.wait_ends > now:
        yield f"The wait ends {describe_future_time(spec.wait_ends, now)} at the latest."
    if spec.next_step:
        yield spec.next_step
    if spec.deadline is not None and spec.deadline > now:
        yield f"If it is still {spec.state} {describe_future_time(spec.deadline, now)}, {spec.on_deadline}."
