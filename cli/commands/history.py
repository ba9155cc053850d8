"""Defines the command `gpugate history`. The package `cli.history` does its work."""

import click
from rich.console import Console

from cli import options
from cli.connection import connect
from cli.history import timeline
from cli.history.coverage import coverage_of
from cli.history.find import find_subject
from cli.history.fleet import FleetHistory, summarise
from cli.history.incidents import IncidentList, list_incidents
from cli.history.period import read_period
from cli.history.render import render_fleet, render_incidents
from cli.history.roster import read_roster
from cli.history.spreadsheet import fleet_csv, incidents_csv
from cli.views import terminal
from cli.views.installation import if_allowed, installed_settings
from gpugate.config.root import Settings
from gpugate.kube.client import Api
from gpugate.util.errors import InputError
from gpugate.util.text import printable


@click.command()
@click.argument("subject", required=False, metavar="[NODE|SERIAL]")
@click.option(
    "--since", metavar="TIME", help="The start of the report, such as 30d, 2027-01-05 or 2027-01-05T22:00Z."
)
@click.option("--until", metavar="TIME", help="The end of the report, written like --since.  [default: now]")
@click.option(
    "-l",
    "--selector",
    default="",
    metavar="LABELS",
    help="Report only on the nodes that match this label selector.",
)
@click.option("--incidents", is_flag=True, help="List each incident, instead of the totals.")
@click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json", "csv"]),
    default="text",
    show_default=True,
    help="The output's format.",
)
@options.namespace
@options.kubeconfig
@options.context
def command(
    subject: str | None,
    since: str | None,
    until: str | None,
    selector: str,
    incidents: bool,
    output: str,
    namespace: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Show what has happened to a node or a GPU, or report on the whole fleet.

    Name a node, or a GPU by its serial number or UUID, to see its timeline. With no name, the command reports
    the fleet's availability, incidents and repairs.
    """
    if subject is not None and output == "csv":
        raise InputError("only the fleet's report has -o csv; use -o json for a node or a GPU")
    if subject is not None and (since is not None or until is not None or selector or incidents):
        raise InputError(
            "--since, --until, -l and --incidents are for the fleet's report; "
            "to report on one node, use -l kubernetes.io/hostname=NODE"
        )
    api, console = connect(kubeconfig, context), terminal.open_console()
    if subject is not None:
        _show_timeline(console, timeline.timeline_of(find_subject(api, subject)), output)
        return
    # Check the options now, so that a mistake shows before the long lists are read.
    read_period(since, until, api.now())
    keep_for, roster = _settings(api, namespace).history.keep_for, read_roster(api, selector.strip())
    now = api.now()
    coverage = coverage_of(roster, *read_period(since, until, now), kept_since=now - keep_for)
    if output == "csv":  # CSV has no place for warnings, so they go to standard error
        for warning in coverage.warnings:
            click.echo(printable(warning), err=True)
    if incidents:
        _show_incidents(console, list_incidents(roster.nodes, coverage), output)
    else:
        _show_report(console, summarise(roster.nodes, coverage), output)


def _show_timeline(console: Console, found: timeline.Timeline, output: str) -> None:
    if output == "json":
        terminal.show_json(found)
    else:
        terminal.show(console, timeline.render(found))


def _show_incidents(console: Console, listing: IncidentList, output: str) -> None:
    if output == "csv":
        click.echo(incidents_csv(listing), nl=False)
    elif output == "json":
        terminal.show_json(listing)
    else:
        terminal.show(console, render_incidents(listing, console.width))


def _show_report(console: Console, report: FleetHistory, output: str) -> None:
    if output == "csv":
        click.echo(fleet_csv(report), nl=False)
    elif output == "json":
        terminal.show_json(report)
    else:
        terminal.show(console, render_fleet(report, console.width))


def _settings(api: Api, namespace: str) -> Settings:
    """Returns the installed settings, or the defaults if the settings cannot be read.

    The history outlives an uninstall, and a user may be allowed to read the history but not the settings.
    """
    try:
        return if_allowed(lambda: installed_settings(api, namespace)) or Settings()
    except InputError:
        return Settings()
