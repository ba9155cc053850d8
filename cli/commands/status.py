"""Defines the command `gpugate status`. The package `cli.status` does its work."""

from contextlib import suppress
from functools import partial

import click

from cli import options
from cli.connection import connect
from cli.requests.targets import no_match, selecting
from cli.status import watch as watching
from cli.status.render import MAX_ROWS, render
from cli.status.summary import Status, fleet_warnings, summarise
from cli.views import fleet, terminal
from cli.views.installation import controller_term, installed_settings
from gpugate.kube.client import ApiError
from monitor.controller.pauses import fleet_state


@click.command()
@click.option("-w", "--watch", is_flag=True, help="Keep the output up to date, until Ctrl-C.")
@click.option(
    "-A", "--all", "all_nodes", is_flag=True, help=f"List every node, instead of at most {MAX_ROWS}."
)
@click.option(
    "-l",
    "--selector",
    default="",
    metavar="LABELS",
    help="Show only the nodes that match this label selector.",
)
@click.option(
    "--by",
    type=click.Choice(["model", "pool", "domain"]),
    default="model",
    show_default=True,
    help="Total the GPUs by model, by pool or by NVLink domain.",
)
@options.namespace
@options.output
@options.kubeconfig
@options.context
def command(
    watch: bool,
    all_nodes: bool,
    selector: str,
    by: str,
    namespace: str,
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Show the state of the fleet's GPU nodes, with faults first."""
    api, console = connect(kubeconfig, context), terminal.open_console()
    settings = installed_settings(api, namespace)
    sources = fleet.sources(api, settings, selector=selector)

    def warnings() -> list[str]:
        return fleet_warnings(controller_term(api, namespace), fleet_state(api, namespace).pause, api.now())

    def show(status: Status) -> None:
        if output == "json":
            terminal.show_json(status)
        else:
            rows = None if all_nodes else MAX_ROWS
            unicode = not console.options.ascii_only
            terminal.show(
                console, render(status, now=api.now(), width=console.width, rows=rows, unicode=unicode, by=by)
            )

    with selecting(selector):
        read_nodes = fleet.follow(api, sources) if watch else partial(fleet.read_once, api, sources)
        nodes = read_nodes()
    if selector and not nodes:
        raise no_match(selector)
    if not watch:
        show(summarise(nodes, settings, warnings(), api.now()))
        return
    warnings()  # a missing right is an error now; later, a failure is only a warning

    def read_status() -> Status:
        try:
            found = warnings()
        except ApiError:
            found = ["The API server does not answer, so this information may be out of date."]
        return summarise(read_nodes(), settings, found, api.now())

    with suppress(KeyboardInterrupt):
        if output == "text" and console.is_terminal and not all_nodes:
            watching.redraw(console, watching.poll(read_status), by)
        else:
            for status in watching.changes(watching.poll(read_status)):
                show(status)
                click.echo()
