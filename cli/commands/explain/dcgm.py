import click

from cli import options
from cli.files import read_settings, read_text
from cli.verdicts import finish


@click.command("dcgm")
@click.argument("file")
@options.values
@options.output
def command(file: str, values: str | None, output: str) -> None:
    """Judge the output of `dcgmi diag -j`, from FILE or from - (up to 4 MiB)."""
    from gpugate.hardware.dcgm.judge import judge_diagnosis
    from gpugate.hardware.dcgm.output import read_diagnosis

    settings = read_settings(values).dcgm
    finish(judge_diagnosis(read_diagnosis(read_text(file, limit_mib=4)), settings, {}), output)
