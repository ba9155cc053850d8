"""Runs the benchmarks, prints each figure beside its target, and writes build/bench.json."""

import json
from collections.abc import Callable
from pathlib import Path

import click
from rich.table import Table

from benchmarks import (
    admission,
    agent,
    agent_month,
    busy,
    capacity,
    check_startup,
    controller,
    defects,
    idle,
    notices,
    pairing,
    pipeline,
    report,
)
from benchmarks.targets import TARGETS
from gpugate.util.errors import GpugateError
from sandbox.shell import console, progress

OUTPUT = Path("build/bench.json")


def _controller_and_growth() -> dict[str, float]:
    small, large = controller.measure(idle.FLEET // 10), controller.measure()
    return large | {"controller_growth_ratio": large["controller_cpu_s"] / small["controller_cpu_s"]}


def _busy_and_a_tenth() -> dict[str, float]:
    small, large = busy.measure(idle.FLEET // 10, busy.CHURN // 10), busy.measure()
    return large | {key.replace("busy_", "busy_tenth_"): small[key] for key in small if "busy_" in key}


BENCHMARKS: dict[str, Callable[[], dict[str, float]]] = {
    "admission": admission.measure,
    "checks": check_startup.measure,
    "defects": defects.measure,
    "pairing": pairing.measure,
    "agent": agent.measure,
    "month": agent_month.measure,
    "capacity": capacity.measure,
    "idle": idle.measure,
    "pipeline": pipeline.measure,
    "notices": notices.measure,
    "report": report.measure,
    "controller": _controller_and_growth,
    "busy": _busy_and_a_tenth,
}


def _table(figures: dict[str, float]) -> Table:
    table = Table("Figure", "Measured", "Target", "", box=None)
    for key, value in figures.items():
        if key in TARGETS:
            (words, holds), bound = TARGETS[key]
            met = holds(value, bound)
            judged = (f"{words} {bound}", "met" if met else "MISSED")
            table.add_row(key, f"{value:g}", *judged, style="bold green" if met else "bold red")
        else:
            table.add_row(key, f"{value:g}")
    return table


def _earlier() -> dict[str, float]:
    try:
        return dict(json.loads(OUTPUT.read_text()))
    except (OSError, ValueError, TypeError):
        return {}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS), case_sensitive=False))
def main(names: tuple[str, ...]) -> None:
    """Runs all, or NAMES, whose figures then replace only their own in the file.

    Exits 1 if one could not run. A missed target is shown, and is no error: timings depend on the machine.
    """
    kept, failed = _earlier() if names else {}, []
    figures: dict[str, float] = {}
    OUTPUT.parent.mkdir(exist_ok=True)
    for name in names or BENCHMARKS:
        try:
            with progress(f"Benchmark: {name}"):
                figures |= {key: round(value, 3) for key, value in BENCHMARKS[name]().items()}
        except GpugateError as error:
            console.print(f"{name} failed: {error}", style="red")
            failed.append(name)
        OUTPUT.write_text(json.dumps(kept | figures, indent=2) + "\n")
    console.print(_table(figures))
    if failed:
        raise click.ClickException(f"no figures from: {', '.join(failed)}")


main()
