"""`gpugate explain nccl` judges a saved run of NVIDIA's nccl-tests."""

import math
from functools import partial

import click

from cli import options
from cli.files import judge_file
from cli.verdicts import finish
from gpugate.util.errors import InputError


@click.command("nccl")
@click.argument("file")
@click.option(
    "--min-busbw",
    type=float,
    metavar="GBPS",
    help="The minimum bus bandwidth, in GB/s.  "
    "[default: chosen by the GPUs' model and number, and the message size]",
)
@options.output
def command(file: str, min_busbw: float | None, output: str) -> None:
    """Judge the output of all_reduce_perf.

    FILE may hold up to 32 MiB. Give - to read standard input.

    \b
    Example:
      gpugate explain nccl all_reduce.txt --min-busbw 300
    """
    from gpugate.hardware.nccl.perf import judge_output

    if min_busbw is not None and not 0 <= min_busbw < math.inf:
        raise InputError(f"--min-busbw must be a number of GB/s, 0 or more, not {min_busbw}")
    judge = partial(judge_output, min_busbw=min_busbw)
    finish(judge_file(file, judge, limit_mib=32, unreadable="NcclNotRun"), output)
