"""`gpugate explain dcgm-health` judges a saved DCGM health report, as the agent would."""

from functools import partial

import click

from cli import options
from cli.files import judge_file, read_settings
from cli.verdicts import finish


@click.command("dcgm-health")
@click.argument("file")
@options.values
@options.output
def command(file: str, values: str | None, output: str) -> None:
    """Judge the output of `dcgmi health -c -j`.

    It is judged by the agent's rules. FILE may hold up to 4 MiB. Give - to read standard input.

    \b
    Example:
      dcgmi health -c -j | gpugate explain dcgm-health -
    """
    from gpugate.hardware.dcgm.health import judge_saved_health

    settings = read_settings(values)
    judge = partial(judge_saved_health, settings=settings.dcgm, xids=settings.agent.kernel_log.xids)
    finish(judge_file(file, judge, limit_mib=4, unreadable="DcgmUnreadable"), output)
