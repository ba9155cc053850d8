"""`gpugate explain dcgm` judges a saved DCGM diagnosis, as the check `dcgm-diag` would."""

import click

from cli import options
from cli.files import judge_file, read_settings
from cli.verdicts import finish
from gpugate.api.findings import Finding


@click.command("dcgm")
@click.argument("file")
@options.values
@options.output
def command(file: str, values: str | None, output: str) -> None:
    """Judge the output of `dcgmi diag -j`.

    FILE may hold up to 4 MiB. Give - to read standard input.

    \b
    Example:
      dcgmi diag -r 1 -j | gpugate explain dcgm -
    """
    from gpugate.hardware.dcgm.judge import judge_diagnosis
    from gpugate.hardware.dcgm.output import read_diagnosis

    settings = read_settings(values)

    def judge(text: str) -> list[Finding]:
        return judge_diagnosis(read_diagnosis(text), settings.dcgm, {}, settings.agent.kernel_log.xids)

    finish(judge_file(file, judge, limit_mib=4, unreadable="DcgmNotRun"), output)
