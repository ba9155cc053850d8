"""`gpugate sandbox up` starts a cluster in the background, and says how to use it."""

import shlex
import sys
from pathlib import Path

import click

from cli import options, sandboxing
from cli.files import read_settings
from sandbox import background, tiers
from sandbox.paths import run_dir
from sandbox.programs import tools_dir


@click.command("up")
@sandboxing.tier
@click.option(
    "--nodes",
    type=int,
    default=tiers.DEFAULT_NODES,
    metavar="N",
    show_default=True,
    help=f"How many GPU nodes: up to {tiers.MAX_NODES['full']}, "
    f"or {tiers.MAX_NODES['control-plane']} on the control-plane tier.",
)
@click.option("--chart-defaults", is_flag=True, help="Keep the chart's real waits and budgets.")
@options.values
def command(tier: str | None, nodes: int, chart_defaults: bool, values: str | None) -> None:
    """Start the cluster, install gpugate, and leave it running.

    \b
    Example:
      gpugate sandbox up --values values.yaml
    """
    given = read_settings(values).model_dump(mode="json", exclude_unset=True)
    background.up(tiers.new_cluster(tier, nodes=nodes, chart_defaults=chart_defaults), given)
    programs = shlex.quote(f"{Path(sys.executable).parent}:{tools_dir()}")
    click.echo(f"""
The sandbox is up. In any shell of this user:

  export KUBECONFIG={shlex.quote(str(run_dir() / "kubeconfig"))}
  export PATH={programs}:"$PATH"
  kubectl get nodes,gpunodes
  gpugate sandbox faults
  gpugate sandbox inject overheat h100
  gpugate status
  gpugate sandbox clear overheat h100
  gpugate sandbox down""")
