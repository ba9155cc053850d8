"""`gpugate preflight` with options. Without options, `cli/__main__.py` runs it without click, for speed."""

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
    help="The sysfs folder that has the RDMA ports' rates.",
)
@click.pass_obj
def command(
    load_libraries: Callable[[str], None] | None, check: str, result_file: Path | None, rdma_dir: Path
) -> None:
    """Run one check in a GPU pod (the webhook adds this).

    It tests the pod's GPUs, or waits while the node's runner tests them. The settings come from the variable
    GPUGATE_REQUEST.

    It exits with 0 to let the pod go ahead, and with 86 if the hardware is unhealthy. It exits with 87 if the
    result is inconclusive and the settings block such a pod.
    """
    if load_libraries:  # set only in the bundle `gpugate-selftest`, which must find the libraries
        load_libraries(check)
    run_and_exit(check, result_file, rdma_dir)
