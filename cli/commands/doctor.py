import click

from cli import options
from cli.connection import connect
from cli.doctor.examine import Examination
from cli.doctor.monitoring import Prometheus
from cli.doctor.render import render
from cli.files import read_text
from cli.views import terminal


@click.command()
@click.option("--prometheus", metavar="URL", help="Also prove that this Prometheus has gpugate's metrics.")
@click.option("--prometheus-token-file", "token_file", metavar="FILE", help="A bearer token for it.")
@click.option("--read-only", is_flag=True, help="Change nothing: leave out the pod that takes one GPU.")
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
    """Prove that the installation works, and say how to fix what does not. Exits with 1 on a failure."""
    token = read_text(token_file, limit_mib=1).strip() if token_file else ""
    source = None if prometheus is None else Prometheus(prometheus, token)
    console = terminal.open_console()
    diagnosis = Examination(connect(kubeconfig, context), namespace, source, read_only=read_only).run()
    if output == "json":
        terminal.show_json(diagnosis)
    else:
        terminal.show(console, render(diagnosis))
    raise SystemExit(0 if diagnosis.ok else 1)
