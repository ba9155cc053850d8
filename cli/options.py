"""Options that several subcommands share."""

from pathlib import Path

import click

DEFAULT_NAMESPACE = "gpugate"


def _at_most_one_file(
    _context: click.Context, _option: click.Parameter, files: tuple[str, ...]
) -> str | None:
    """Refuses a second --values. Click would silently use the last file, whereas Helm merges the files."""
    if len(files) > 1:
        raise click.BadParameter("this command takes only one file; `gpugate validate` merges several")
    return files[0] if files else None


values = click.option(
    "--values",
    metavar="FILE",
    multiple=True,
    callback=_at_most_one_file,
    help="A YAML file of settings, written like the Helm chart's values.",
)
kubeconfig = click.option("--kubeconfig", metavar="FILE", help="The kubeconfig file, as in kubectl.")
context = click.option("--context", metavar="NAME", help="The kubeconfig's context, as in kubectl.")
namespace = click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    default=DEFAULT_NAMESPACE,
    show_default=True,
    help="The namespace in which gpugate is installed.",
)
own_namespace = click.option(
    "--namespace",
    metavar="NAME",
    help="The namespace in which gpugate is installed.  [default: the current one]",
)
host_root = click.option(
    "--host-root",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default="/",
    show_default=True,
    help="Where the node's root folder is mounted.",
)
nodes = click.argument("nodes", metavar="[NODE]...", nargs=-1)
selector = click.option(
    "-l", "--selector", metavar="LABELS", help="Choose the GPU nodes by their labels, as in kubectl."
)
dry_run = click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
reason = click.option("--reason", default="", help="Why you do this. It is recorded with your name.")
listen = click.option(
    "--listen", metavar="ADDRESS", default="0.0.0.0", show_default=True, help="The address to listen on."
)
metrics_port = click.option(
    "--metrics-port",
    type=click.IntRange(1, 65535),
    default=9400,
    show_default=True,
    help="The port of /metrics, /healthz and /readyz.",
)
output = click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="The output's format.",
)
