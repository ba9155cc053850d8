"""`gpugate validate`. Operators run it, and so does the chart's hook before each install and upgrade."""

import click

from cli.files import name_of, read_settings
from cli.name_rules import CHART_RULES
from gpugate.checking.policy import RESTART_RISK, restart_risks
from gpugate.util.text import printable


@click.command()
@click.option(
    "--values",
    metavar="FILE",
    required=True,
    multiple=True,
    help="The chart's values, or - for standard input. Several are merged as in Helm.",
)
def command(values: tuple[str, ...]) -> None:
    """Check a values file as Helm and the services would. This needs no cluster.

    The exit code is 0 if the values are valid. Otherwise it is 2, and the command names
    each wrong value and suggests the closest valid one.
    """
    paths = [path or "-" for path in values]
    settings = read_settings(*paths, strict=True, more_rules=CHART_RULES)
    click.echo(printable(f"{' with '.join(map(name_of, paths))} is valid; the mode is {settings.mode}", 4000))
    if risks := restart_risks(settings):
        click.echo(printable(f"Warning: {RESTART_RISK}: {'; '.join(risks)}", 4000), err=True)
