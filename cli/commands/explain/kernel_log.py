import click

from cli import options
from cli.files import read_settings, read_text
from cli.verdicts import finish
from gpugate.hardware.kernel_log.saved import judge_saved_log


@click.command("kernel-log")
@click.argument("file", metavar="FILE|-")
@options.values
@options.output
def command(file: str, values: str | None, output: str) -> None:
    """Judge a saved kernel log: dmesg, journalctl or raw /dev/kmsg, up to 64 MiB."""
    settings = read_settings(values).agent.kernel_log
    finish(judge_saved_log(read_text(file, limit_mib=64), settings), output)
