from collections.abc import Callable
from pathlib import Path

import click

from gpugate.api.checks import CHECKS
from preflight.container import RDMA_FOLDER, TERMINATION_LOG, run_and_exit


@click.command("preflight")
@click.argument("check", type=click.Choice(CHECKS))
@click.option(
    "--result-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"Write the result here.  [default: {TERMINATION_LOG}, in a pod]",
)
@click.option(
    "--rdma-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=RDMA_FOLDER,
    show_default=True,
    help="Where the RDMA ports' rates are read.",
)
@click.pass_obj
def command(
    load_libraries: Callable[[str], None] | None, check: str, result_file: Path | None, rdma_dir: Path
) -> None:
    """Check this pod's GPUs, with the settings in GPUGATE_REQUEST, or wait while the node's runner does.

    Exits 0 to let the pod go ahead, 86 if unhealthy, 87 if inconclusive where that is set to block.
    """
    if load_libraries:  # only the bundle has to look for them
        load_libraries(check)
    run_and_exit(check, result_file, rdma_dir)
