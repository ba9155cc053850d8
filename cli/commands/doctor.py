"""`gpugate doctor` examines an installation. Its checks are in `cli/doctor/`."""

import click

from cli import options
from cli.connection import connect
from cli.doctor.examine import Examination
from cli.doctor.monitoring import Prometheus
from cli.doctor.render import render
from cli.files import read_text
from cli.views import terminal


@click.command()
@click.option("--prometheus", metavar="URL", help="Also check that this Prometheus has gpugate's metrics.")
@click.option(
    "--prometheus-token-file", "token_file", metavar="FILE", help="A file with a bearer token for Prometheus."
)
@click.option("--read-only", is_flag=True, help="Change nothing, and so create no pod.")
@options.namespace
@options.output
@options.kubeconfig
@options.context
def command(
    prometheus: str | None,
    token_file: str | None,
    read_only: bool,
    namespace: str,
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Check that the installation works, and say what to fix.

    Unless you give --read-only, this also runs the checks in a real pod, which takes one free GPU for a few
    seconds. It exits with 1 if anything fails.

    \b
    Examples:
      gpugate doctor
      gpugate doctor --read-only --prometheus http://localhost:9090
    """
    token = read_text(token_file, limit_mib=1).strip() if token_file else ""
    source = None if prometheus is None else Prometheus(prometheus, token)
    console = terminal.open_console()
    diagnosis = Examination(connect(kubeconfig, context), namespace, source, read_only=read_only).run()
    if output == "json":
        terminal.show_json(diagnosis)
    else:
        terminal.show(console, render(diagnosis))
    raise SystemExit(0 if diagnosis.ok else 1)
