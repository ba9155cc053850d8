from contextlib import suppress
from functools import partial

import click

from cli import options
from cli.connection import connect
from cli.requests.targets import no_match, selecting
from cli.status import watch as watching
from cli.status.render import ROWS, render
from cli.status.summary import Status, fleet_warnings, summarise
from cli.views import fleet, terminal
from cli.views.installation import controller_term, installed_settings
from gpugate.kube.client import ApiError
from monitor.controller.pauses import fleet_state


@click.command()
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date, until Ctrl-C.")
@click.option("-A", "--all", "every", is_flag=True, help=f"List every node, not at most {ROWS}.")
@click.option("-l", "--selector", default="", metavar="LABELS", help="Only these nodes, as in kubectl.")
@click.option(
    "--by",
    type=click.Choice(["model", "pool", "domain"]),
    default="model",
    show_default=True,
    help="How to sum up the GPUs.",
)
@options.namespace
@options.output
@options.kubeconfig
@options.context
def command(
    watch: bool,
    every: bool,
    selector: str,
    by: str,
    namespace: str,
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Show the fleet at a glance, faults first."""
    api, console = connect(kubeconfig, context), terminal.open_console()
    settings = installed_settings(api, namespace)
    sources = fleet.sources(api, settings, selector=selector)

    def warnings() -> list[str]:
        return fleet_warnings(controller_term(api, namespace), fleet_state(api, namespace).pause, api.now())

    def show(status: Status) -> None:
        if output == "json":
            terminal.show_json(status)
        else:
            rows, unicode = None if every else ROWS, not console.options.ascii_only
            terminal.show(
                console, render(status, now=api.now(), width=console.width, rows=rows, unicode=unicode, by=by)
            )

    with selecting(selector):
        members = fleet.follow(api, sources) if watch else partial(fleet.read_once, api, sources)
        first = members()
    if selector and not first:
        raise no_match(selector)
    if not watch:
        show(summarise(first, settings, warnings(), api.now()))
        return
    warnings()  # a missing right is an error now; later, a failure is only a warning

    def look() -> Status:
        try:
            found = warnings()
        except ApiError:
            found = ["The API server does not answer: what follows may be out of date."]
        return summarise(members(), settings, found, api.now())

    with suppress(KeyboardInterrupt):
        if output == "text" and console.is_terminal and not every:
            watching.redraw(console, watching.looks(look), by)
        for status in watching.changes(watching.looks(look)):
            show(status)
            click.echo()
