"""Writes the last lines of a check's log: the findings, the verdict, and what happens next.

The readers are pod owners who run `kubectl logs`. They know their own job, but may not know the cluster.
"""

from collections.abc import Sequence

from gpugate.api import names
from gpugate.api.findings import Finding, Verdict, lines_of, worst_first
from gpugate.api.result import CheckResult
from gpugate.checking.request import CheckRequest

_MAX_FINDINGS = 16


def summary_lines(
    findings: Sequence[Finding], result: CheckResult, request: CheckRequest, status: int
) -> list[str]:
    """Returns the lines for a check that ends with the exit status `status`."""
    ordered = worst_first(findings)
    lines = [line for finding in ordered[:_MAX_FINDINGS] for line in lines_of(finding, with_remedy=False)]
    if len(ordered) > _MAX_FINDINGS:
        lines.append(f"  and {len(ordered) - _MAX_FINDINGS} more")
    lines.append(f"Verdict: {'not run' if result.not_run else result.verdict} ({result.seconds:.1f} s)")
    if result.verdict is Verdict.UNHEALTHY:
        lines.append("Whose problem: the node's, not your job's.")
    elif result.no_baseline:
        lines.append(
            "Whose problem: not your job's. It is either the node's or gpugate's own, and gpugate tells "
            "the cluster's operators."
        )
    elif result.verdict is Verdict.INCONCLUSIVE and not result.not_run:
        lines.append(
            "Whose problem: no fault was found, but some tests did not run. The lines above say what to fix."
        )
    return [*lines, f"Next: {_what_follows(result.verdict, request, status)}"]


def _what_follows(verdict: Verdict, request: CheckRequest, status: int) -> str:
    if request.verifying:
        return "gpugate's controller acts on this result."
    if status == names.EXIT_UNHEALTHY:
        return (
            "this pod does not start here. gpugate holds the node until it has passed a test, unless a "
            "pause or one of its limits prevents that. A pod of a Job or a Deployment is replaced; "
            "a bare pod must be created again."
        )
    if status == names.EXIT_INCONCLUSIVE:
        return "this pod does not start without a verdict (onInconclusive: block). The node is not blamed."
    if verdict is Verdict.UNHEALTHY:
        return "the pod starts anyway, because gpugate only observes here."
    return "the pod goes ahead."
