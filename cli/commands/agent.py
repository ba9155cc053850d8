"""`gpugate agent` starts the agent, or reads the machine once and prints what it found."""

import os
from pathlib import Path

import click

from cli import options
from cli.files import read_settings
from cli.logs import start_logging
from cli.verdicts import finish
from gpugate.checking.channel import NODE_NAME_VARIABLE
from gpugate.kube.client import Api
from monitor.agent.host import Host
from monitor.agent.once import look_once
from monitor.agent.service import Agent


@click.command("agent")
@options.values
@options.kubeconfig
@click.option("--node", metavar="NAME", help=f"This node's name.  [default: ${NODE_NAME_VARIABLE}]")
@options.host_root
@options.listen
@options.metrics_port
@click.option(
    "--once",
    is_flag=True,
    help="Print this machine's findings once. Exit with 0 if healthy, 86 if unhealthy, 87 if inconclusive.",
)
@options.output
def command(
    values: str | None,
    kubeconfig: str | None,
    node: str | None,
    host_root: Path,
    listen: str,
    metrics_port: int,
    once: bool,
    output: str,
) -> None:
    """Run a node's agent (the chart does this).

    The agent watches the node's GPUs and RDMA ports, and publishes their health as the Node's conditions.
    With --once, it needs no cluster.

    \b
    Example:
      sudo gpugate agent --once
    """
    settings, host = read_settings(values), Host(host_root)
    if once:
        start_logging("error")
        findings, report = look_once(settings, host)
        inventory = report.to_json()
        finish(findings, output, **{key: inventory[key] for key in ("gpus", "ports", "watches")})
    node = node or os.environ.get(NODE_NAME_VARIABLE)
    if not node:
        raise click.UsageError("name the node with --node, or use --once")
    start_logging(settings.log_level)
    Agent(settings, host, Api.connect(kubeconfig), node).serve(listen, metrics_port)
