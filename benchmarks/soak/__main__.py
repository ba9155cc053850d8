"""Runs a soak on the full tier, prints its figures, and writes build/soak.json."""

import json
import time
from pathlib import Path

import click

from benchmarks.soak.run import Soak
from benchmarks.soak.verdict import EVICT_AFTER, TO_CATCH, TO_HEAL, failures, targets
from gpugate.util.errors import GpugateError
from sandbox.paths import log_dir
from sandbox.shell import console
from sandbox.tiers.full import FullCluster

OUTPUT, EVIDENCE = Path("build/soak.json"), Path("build/soak-evidence.json")
VALUES = {
    "mode": "repair",
    # The verdict does not know which GPUs a pod has, so it holds a drain to account for the whole node.
    "drain": {"evictAfter": EVICT_AFTER, "scope": "node"},
    "budgets": {"held": "100%"},  # or the real fault would leave no room for a false one to show
    # Two nodes are the whole fleet. The circuit breaker would wait for a person,
    # so only the correlation is on.
    "quarantine": {"correlation": {"delay": "3s", "nodes": 2, "window": "10s", "share": 3}},
    "webhook": {"failurePolicy": "Fail"},  # or a pod would slip by unchecked while the webhook is down
}
_BEYOND_THE_FAULTS, _TEAR_DOWN = 8 * 60, 60


def _report(soak: Soak) -> list[str]:
    figures = soak.figures()
    OUTPUT.parent.mkdir(exist_ok=True)
    OUTPUT.write_text(json.dumps(figures, indent=2) + "\n")
    EVIDENCE.write_text(json.dumps(soak.evidence()) + "\n")
    for key, value in figures.items():
        console.print(f"{key:<36}{value:<10g}{targets().get(key, '')}")
    return failures(figures)


def _soak(seed: int, minutes: float) -> list[str]:
    deadline = time.time() + 60 * minutes + _BEYOND_THE_FAULTS - _TEAR_DOWN
    with FullCluster() as cluster:
        cluster.install(VALUES)
        seconds = min(60 * minutes, deadline - TO_CATCH - TO_HEAL - time.time())
        if seconds < 60 * minutes:
            console.print(f"The start was slow, which leaves {max(seconds, 0) / 60:.0f} minutes for faults.")
        soak = Soak(cluster, seed)
        try:
            soak.run(seconds, deadline)
        finally:
            failed = _report(soak)
            cluster.save_state()
    return failed


@click.command()
@click.option("--seed", type=int, default=1, show_default=True)
@click.option(
    "--minutes",
    type=click.FloatRange(1, 600),
    default=12,
    show_default=True,
    help="How long new faults keep coming. Under 9 is too short to judge memory.",
)
def main(seed: int, minutes: float) -> None:
    """Runs the soak. Exits 1 if gpugate failed, or if the run was too short to tell."""
    try:
        failed = _soak(seed, minutes)
    except GpugateError as error:
        raise click.ClickException(str(error)) from error
    if failed:
        raise click.ClickException(f"the soak failed: {'; '.join(failed)}. See {EVIDENCE} and {log_dir()}.")
    console.print("The soak passed.", style="bold green")


main()
