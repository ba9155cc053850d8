"""Turns the steps of `gpugate selftest` into lines of text."""

from collections.abc import Sequence

from cli.selftest.results import Step
from cli.verdicts import describe
from gpugate.api.findings import Verdict
from gpugate.util.text import printable


def step_lines(step: Step) -> list[str]:
    """Returns a step's heading, what it saw, and its findings."""
    result = step.verdict or "not run"
    if step.kind == "search" and step.verdict is Verdict.HEALTHY:
        result = "done"  # a search says nothing about the hardware, whatever it finds
    heading = f"{step.kind:<9}{step.name:<15}{result:<13}"
    if step.verdict:
        allowed = f"of {step.timeout:g} s" if step.timeout else ""
        heading += f"{step.seconds:6.2f} s {allowed:<9}{step.peak_mib:6} MiB"
    lines = [f"at {moment.seconds:.2f} s: {moment.text}" for moment in step.timeline] or list(step.saw)
    if step.busbw is not None:
        minimum = f"the minimum is {step.floor:g}" if step.floor else "no minimum is set"
        lines.append(f"bus bandwidth {step.busbw:.1f} GB/s; {minimum}")
    return [heading.rstrip(), *(printable(f"  {line}") for line in lines), *describe(step.findings)]


def problem_lines(steps: Sequence[Step]) -> list[str]:
    """Returns every finding that did not pass, to be repeated next to the verdict.

    Inconclusive findings are included, because a failure matters even if the machine cannot be blamed for it.
    """
    lines = []
    for step in steps:
        if problems := [finding for finding in step.findings if finding.verdict is not Verdict.HEALTHY]:
            lines += [f"Did not pass: {step.title}", *describe(problems)]
    return ["", *lines]


def summary(steps: Sequence[Step]) -> str:
    """Says how many steps ran, and names those that did not."""
    left_out = [step.title for step in steps if step.verdict is None]
    text = f"{len(steps) - len(left_out)} of {len(steps)} ran"
    return f"{text} (not {', '.join(left_out)})" if left_out else text
