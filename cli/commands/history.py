import click

from cli import options
from cli.connection import connect
from cli.history import fleet, timeline
from cli.history.find import find_subject, read_histories
from cli.views import terminal
from gpugate.util.errors import InputError


@click.command()
@click.argument("subject", required=False, metavar="[NODE|SERIAL]")
@click.option("-o", "--output", type=click.Choice(["text", "json", "csv"]), default="text", show_default=True)
@options.kubeconfig
@options.context
def command(subject: str | None, output: str, kubeconfig: str | None, context: str | None) -> None:
    """Show what has happened to a node or a GPU, or sum up the fleet. A GPU's UUID works too."""
    if subject is not None and output == "csv":
        raise InputError("only the fleet's summary has -o csv; use -o json for a node or a GPU")
    api, console = connect(kubeconfig, context), terminal.open_console()
    if subject is not None:
        story = timeline.timeline_of(find_subject(api, subject))
        terminal.show_json(story) if output == "json" else terminal.show(console, timeline.render(story))
        return
    summary = fleet.summarise(read_histories(api), api.now())
    if output == "csv":
        click.echo(fleet.as_csv(summary), nl=False)
    elif output == "json":
        terminal.show_json(summary)
    else:
        terminal.show(console, fleet.render(summary))
