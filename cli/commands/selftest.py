"""`gpugate selftest` runs the steps in `cli/selftest/steps.py`, and prints their results."""

import json
import time
from pathlib import Path

import click

from cli import options
from cli.files import read_settings
from cli.logs import start_logging
from cli.selftest import capture, render
from cli.selftest.libraries import named_copies
from cli.selftest.steps import Selftest
from cli.verdicts import EXIT_STATUS
from gpugate import __version__
from gpugate.api.findings import Verdict, overall
from gpugate.api.record import Json
from gpugate.util.text import printable
from monitor.agent.host import Host


@click.command("selftest")
@options.values
@options.host_root
@click.option(
    "--save",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Save the raw readings in this new folder, with no serial numbers or process names.",
)
@click.option(
    "--nccl",
    metavar="PATH",
    type=click.Path(exists=True, path_type=Path),
    help="libnccl.so.2, or a Python environment that has PyTorch.  [default: search the machine]",
)
@options.output
def command(values: str | None, host_root: Path, save: Path | None, nccl: Path | None, output: str) -> None:
    """Test this machine's GPUs, with no cluster.

    This reads the hardware as the agent does, and runs every check. It changes nothing.

    In a cluster, the runner confines each check to an unprivileged user and to the pod's own GPUs. If you are
    root, the selftest also runs each check confined in that way, and compares the results.

    It exits with 0 if healthy, 86 if unhealthy, and 87 if inconclusive or if there is no GPU.

    \b
    Examples:
      sudo gpugate selftest
      sudo gpugate selftest --save readings
    """
    started = time.monotonic()
    steps = []
    selftest = Selftest(read_settings(values), Host(host_root), named_copies(nccl) if nccl else [])
    if save:
        capture.prepare(save)
    start_logging("error")
    for step in selftest.steps():
        steps.append(step)
        if output == "text":
            click.echo("\n".join(render.step_lines(step)))
    verdict = overall(finding for step in steps for finding in step.findings)
    summary = render.summary(steps)
    if not selftest.has_gpus and verdict is not Verdict.UNHEALTHY:
        verdict, summary = Verdict.INCONCLUSIVE, "no GPU was found, so nothing was tested"
    seconds = round(time.monotonic() - started, 2)
    report: Json = {
        "v": 1,
        "gpugate": __version__,
        "verdict": verdict,
        "summary": summary,
        "seconds": seconds,
        "steps": [step.to_json() for step in steps],
    }
    if output == "json":
        click.echo(json.dumps(report, indent=2))
    else:
        click.echo("\n".join(render.problem_lines(steps)))
        click.echo(f"Verdict: {verdict}; {summary}; it took {seconds:.1f} s")
    if save:
        capture.save(save, selftest, report)
        click.echo(printable(f"The readings are in {save}"), err=True)
    raise SystemExit(EXIT_STATUS[verdict])
