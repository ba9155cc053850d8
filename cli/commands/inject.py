"""`gpugate inject` applies the webhook's changes to a manifest, with no cluster."""

import time

import click

from cli import options
from cli.files import name_of, read_settings, read_text
from gpugate.util.text import printable
from webhook.documents import format_documents, parse_documents
from webhook.offline import inject


@click.command()
@click.argument("file", metavar="FILE|-")
@options.values
@click.option(
    "-n", "--namespace", default="default", metavar="NAME", help="The namespace of objects that name none."
)
@click.option(
    "-o",
    "--output",
    type=click.Choice(["yaml", "json"]),
    default="yaml",
    show_default=True,
    help="The output's format.",
)
def command(file: str, values: str | None, namespace: str, output: str) -> None:
    """Show how the webhook would add checks to a manifest.

    This needs no cluster. FILE may hold Pods, any workload with a pod template, Lists and several documents.
    Give - to read standard input. Every namespace is treated as opted in. If a check is left out, standard
    error says why.

    \b
    Example:
      gpugate inject job.yaml --values values.yaml
    """
    settings = read_settings(values)
    documents = parse_documents(read_text(file, limit_mib=8), name_of(file))
    for note in inject(documents, settings, namespace=namespace, now=time.time()):
        click.echo(printable(note), err=True)
    click.echo(format_documents(documents, output), nl=False)
