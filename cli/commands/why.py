"""Defines the command `gpugate why`. The package `cli.why` does its work."""

import click

from cli import options
from cli.connection import connect
from cli.options import DEFAULT_NAMESPACE
from cli.views import terminal
from cli.why.kinds import NODE
from cli.why.read_node import read_and_explain_node
from cli.why.read_workload import parse_subject, read_and_explain_workload
from cli.why.render import render


@click.command()
@click.argument("subject", nargs=-1, required=True, metavar="NODE|GPU-UUID|pod/NAME|job/NAME")
@click.option(
    "-n",
    "--namespace",
    help="The workload's namespace (default: the context's). "
    f"For a node or a GPU, gpugate's namespace (default: {DEFAULT_NAMESPACE}).",
)
@options.output
@options.kubeconfig
@options.context
def command(
    subject: tuple[str, ...], namespace: str | None, output: str, kubeconfig: str | None, context: str | None
) -> None:
    """Explain a node, a GPU or a workload: what is wrong, what happens next, what you can do.

    A workload can be any owner of pods, such as deployment/NAME or jobset/NAME. If it has failed, the answer
    says whether the hardware was the cause. To ask about a workload, you need rights only in its namespace.
    """
    kind, name = parse_subject(subject)
    api, console = connect(kubeconfig, context), terminal.open_console()
    if NODE.has_name(kind):
        explanation = read_and_explain_node(api, name, namespace or DEFAULT_NAMESPACE, api.now())
    else:
        explanation = read_and_explain_workload(api, kind, name, namespace or api.namespace)
    if output == "json":
        terminal.show_json(explanation)
    else:
        terminal.show(console, render(explanation, api.now()))
