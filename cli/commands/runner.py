"""`gpugate runner` starts the runner."""

import os
import tempfile
from pathlib import Path

import click

from cli import options
from cli.files import read_settings
from cli.logs import start_logging
from gpugate.checking.channel import NODE_NAME_VARIABLE
from gpugate.kube.client import Api
from monitor.agent.host import Host
from monitor.runner.service import Runner


@click.command("runner")
@options.values
@options.kubeconfig
@options.own_namespace
@click.option("--node", metavar="NAME", help=f"This node's name.  [default: ${NODE_NAME_VARIABLE}]")
@options.host_root
@options.listen
@options.metrics_port
def command(
    values: str | None,
    kubeconfig: str | None,
    namespace: str | None,
    node: str | None,
    host_root: Path,
    listen: str,
    metrics_port: int,
) -> None:
    """Run a node's runner (the chart does this).

    The runner runs the checks for the node's pods, each on that pod's own GPUs. It needs root and the host's
    PID namespace.
    """
    settings = read_settings(values)
    node = node or os.environ.get(NODE_NAME_VARIABLE)
    if not node:
        raise click.UsageError("name the node with --node")
    start_logging(settings.log_level)
    api = Api.connect(kubeconfig)
    with tempfile.TemporaryDirectory(prefix="gpugate-driver-") as scratch:
        runner = Runner(settings, Host(host_root), api, namespace or api.namespace, node, Path(scratch))
        runner.serve(listen, metrics_port)
