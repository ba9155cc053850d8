"""`gpugate retire` is the chart's pre-delete hook."""

import click

from cli import options
from cli.connection import connect
from cli.files import read_settings
from gpugate.api.names import LEFT_CORDONED_ANNOTATION
from gpugate.kube.client import NODES
from gpugate.kube.pods import annotations_of
from gpugate.util.text import printable
from monitor.controller.leftovers import faults_in_conditions, remove_leftovers
from monitor.controller.retire import retire


@click.command()
@options.values
@options.kubeconfig
@options.context
@options.namespace
@click.option(
    "--timeout",
    type=click.FloatRange(1, 3600),
    default=240,
    show_default=True,
    help="Seconds to wait for gpugate to stop.",
)
def command(
    values: str | None, kubeconfig: str | None, context: str | None, namespace: str, timeout: float
) -> None:
    """Stop gpugate, and remove its taints, labels and conditions.

    `helm uninstall` runs this. A faulty node is left cordoned. Run it yourself only if Helm's hook cannot
    start.

    \b
    Example:
      gpugate retire -n gpugate
    """
    api = connect(kubeconfig, context)
    held = retire(api, read_settings(values), namespace, timeout=timeout)
    faults = faults_in_conditions(api)
    for node in sorted({*held, *faults}):
        if note := annotations_of(api.find(f"{NODES}/{node}") or {}).get(LEFT_CORDONED_ANNOTATION):
            line = f"{node} is left cordoned: {note}"
        elif node in faults:
            line = f"{node} is faulty, and gpugate has not cordoned it: {'; '.join(faults[node])}"
        else:
            line = f"{node} is no longer held, but has not been verified."
        click.echo(printable(line))
    # This comes last, so that a failure in an earlier step does not erase the record of a fault.
    remove_leftovers(api, namespace)
    click.echo("gpugate has stopped, and its conditions are removed.")
