"""`gpugate explain kernel-log` judges a saved kernel log, as the agent would."""

from functools import partial

import click

from cli import options
from cli.files import judge_file, read_settings
from cli.verdicts import finish
from gpugate.hardware.kernel_log.saved import NOT_A_LOG, judge_saved_log


@click.command("kernel-log")
@click.argument("file", metavar="FILE|-")
@options.values
@options.output
def command(file: str, values: str | None, output: str) -> None:
    """Judge a saved kernel log.

    The log may come from dmesg, journalctl, syslog or another tool. FILE may hold up to 64 MiB. Give - to
    read standard input.

    \b
    Example:
      dmesg | gpugate explain kernel-log -
    """
    settings = read_settings(values).agent.kernel_log
    judge = partial(judge_saved_log, settings=settings)
    finish(judge_file(file, judge, limit_mib=64, unreadable=NOT_A_LOG), output)
