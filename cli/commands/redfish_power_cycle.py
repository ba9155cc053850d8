"""`gpugate redfish-power-cycle` runs in a repair Job."""

from pathlib import Path

import click

from monitor.repair.redfish import power_cycle


@click.command(hidden=True)
@click.option("--node", envvar="GPUGATE_NODE", required=True, help="The node to power-cycle.")
@click.option(
    "--secret-dir",
    envvar="GPUGATE_SECRET_DIR",
    type=click.Path(file_okay=False, exists=True, path_type=Path),
    required=True,
    help="A folder with the files `username`, `password` and optionally `ca.crt`. "
    "A file named after the node holds the BMC's address.",
)
@click.option(
    "--timeout", type=click.FloatRange(1), default=120, help="Seconds that each change of power may take."
)
@click.option("--insecure", is_flag=True, help="Accept any certificate from the BMC.")
def command(node: str, secret_dir: Path, timeout: float, insecure: bool) -> None:
    """Turn a node's machine off and on through its BMC.

    The Job in examples/repair/redfish.yaml runs this.
    """
    click.echo(power_cycle(node, secret_dir, timeout=timeout, insecure=insecure))
