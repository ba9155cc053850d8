"""Prints findings and exits with their verdict, for the commands that judge hardware."""

import json
from collections.abc import Iterator, Sequence
from typing import NoReturn

import click

from gpugate.api import names
from gpugate.api.findings import Finding, Verdict, lines_of, overall, worst_first

EXIT_STATUS = {
    Verdict.HEALTHY: names.EXIT_GO_AHEAD,
    Verdict.UNHEALTHY: names.EXIT_UNHEALTHY,
    Verdict.INCONCLUSIVE: names.EXIT_INCONCLUSIVE,
}


def finish(findings: Sequence[Finding], output: str, **more: object) -> NoReturn:
    """Prints the findings, and exits with the code of their verdict. `more` adds keys to the JSON."""
    verdict = overall(findings)
    if output == "json":
        body = {"verdict": verdict, "findings": [finding.to_json() for finding in findings], **more}
        click.echo(json.dumps(body, indent=2))
    else:
        click.echo("\n".join([f"Verdict: {verdict}", *describe(findings)]))
    raise SystemExit(EXIT_STATUS[verdict])


def describe(findings: Sequence[Finding]) -> Iterator[str]:
    """Yields the findings as indented lines, faults first."""
    for finding in worst_first(findings):
        yield from lines_of(finding, with_remedy=True)
