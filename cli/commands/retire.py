import click

from cli import options
from cli.files import read_settings
from gpugate.kube.client import Api
from monitor.controller.retire import retire


@click.command()
@options.values
@options.kubeconfig
@options.context
@options.namespace
@click.option("--timeout", type=click.FloatRange(1, 3600), default=240, show_default=True, help="Seconds.")
def command(
    values: str | None, kubeconfig: str | None, context: str | None, namespace: str, timeout: float
) -> None:
    """Stop the controller and lift every hold. `helm uninstall` runs this."""
    held = retire(Api.connect(kubeconfig, context), read_settings(values), namespace, timeout=timeout)
    for node in held:
        click.echo(f"{node} is no longer held, but has not been verified.")
    click.echo("No node is held.")
