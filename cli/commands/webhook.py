"""`gpugate webhook` starts the admission webhook."""

import os
import shutil
import tempfile
from pathlib import Path

import click

from cli import options
from cli.files import read_settings
from cli.logs import start_logging
from gpugate.kube.client import Api


@click.command()
@options.values
@options.kubeconfig
@click.option("--namespace", metavar="NAME", help="Where gpugate is installed.  [default: the pod's own]")
@options.listen
@click.option("--port", type=click.IntRange(1, 65535), help="The port of /mutate.  [default: webhook.port]")
@options.metrics_port
def command(
    values: str | None,
    kubeconfig: str | None,
    namespace: str | None,
    listen: str,
    port: int | None,
    metrics_port: int,
) -> None:
    """Run the admission webhook (the chart does this).

    The webhook adds the checks to GPU pods, as init containers.
    """
    settings = read_settings(values)
    start_logging(settings.log_level)
    namespace = namespace or Api.connect(kubeconfig).namespace
    main_pid, scratch = os.getpid(), tempfile.mkdtemp(prefix="gpugate-webhook-")
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = scratch  # prometheus_client reads this when it is imported
    try:
        from webhook.server import serve

        serve(
            settings,
            lambda: Api.connect(kubeconfig),
            namespace=namespace,
            listen=listen,
            port=port or settings.webhook.port,
            metrics_port=metrics_port,
            scratch=Path(scratch),
        )
    finally:
        if os.getpid() == main_pid:  # a forked worker that exits passes through here too
            shutil.rmtree(scratch)
