"""`gpugate controller` starts the controller."""

import click

from cli import options
from cli.files import read_settings
from cli.logs import start_logging
from gpugate.kube.client import Api
from monitor.controller.service import Controller


@click.command()
@options.values
@options.kubeconfig
@options.own_namespace
@options.listen
@options.metrics_port
def command(
    values: str | None, kubeconfig: str | None, namespace: str | None, listen: str, metrics_port: int
) -> None:
    """Run the controller (the chart does this).

    The controller takes faulty nodes out of service, drains and repairs them, and returns them to service.
    """
    settings = read_settings(values)
    start_logging(settings.log_level)
    api = Api.connect(kubeconfig)
    Controller(api, settings, namespace or api.namespace).serve(listen, metrics_port)
