"""`gpugate run-recipe` runs in a repair Job, on the node that is being repaired."""

from pathlib import Path

import click

from monitor.repair.evidence import capture
from monitor.repair.recipe import run_recipe


@click.command(hidden=True)
@click.option("--host-root", type=click.Path(path_type=Path), required=True, help="The node's root folder.")
@click.option("--boot-id", required=True, help="Run nothing unless the node still has this boot id.")
@click.option(
    "--retry-for", type=click.FloatRange(0), default=0, help="Seconds in which a failure is retried."
)
@click.option(
    "--driver-root", "driver_roots", multiple=True, help="A folder of the node that may hold the driver."
)
@click.option("--evidence", metavar="NAME", help="First capture the evidence, under this name.")
@click.option(
    "--evidence-timeout", type=click.FloatRange(0), default=120, help="Seconds that the capture may take."
)
@click.argument("recipe", nargs=-1)
def command(
    host_root: Path,
    boot_id: str,
    retry_for: float,
    driver_roots: tuple[str, ...],
    evidence: str | None,
    evidence_timeout: float,
    recipe: tuple[str, ...],
) -> None:
    """Run a repair's command in a chroot of the node.

    The controller's repair Jobs run this.
    """

    def capture_evidence() -> None:
        if evidence:
            click.echo(capture(host_root, evidence, driver_roots, evidence_timeout))

    click.echo(
        run_recipe(
            recipe,
            host_root,
            boot_id=boot_id,
            retry_for=retry_for,
            driver_roots=driver_roots,
            first=capture_evidence,
        )
    )
