"""`gpugate explain rdma` judges the RDMA ports in a sysfs folder."""

import math
from pathlib import Path

import click

from cli import options
from cli.files import read_settings
from cli.verdicts import finish
from gpugate.hardware.rdma.judge import judge_copy
from gpugate.hardware.rdma.reader import read_ports
from gpugate.util.errors import InputError


@click.command("rdma")
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--min-rate", metavar="GBPS", type=click.FloatRange(0), help="The minimum rate of a data port, in Gb/s."
)
@click.option(
    "--min-ports", metavar="N", type=click.IntRange(0), help="The minimum number of active data ports."
)
@options.values
@options.output
def command(
    folder: Path, min_rate: float | None, min_ports: int | None, values: str | None, output: str
) -> None:
    """Judge the RDMA ports in /sys/class/infiniband, or a copy.

    \b
    Example:
      gpugate explain rdma /sys/class/infiniband --min-ports 8
    """
    if min_rate is not None and not math.isfinite(min_rate):
        raise click.BadParameter(f"{min_rate} is not a rate", param_hint="--min-rate")
    given = {"min_rate_gbps": min_rate, "min_active_ports": min_ports}
    settings = read_settings(values).agent.rdma.model_copy(
        update={key: value for key, value in given.items() if value is not None}
    )
    try:
        ports = read_ports(folder)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
    finish(judge_copy(ports, settings), output)
