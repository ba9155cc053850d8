"""`gpugate evidence` runs in the agent's pod, on behalf of `gpugate report`."""

import sys
import tempfile
from pathlib import Path

import click

from cli import options
from cli.files import read_settings
from monitor.repair.evidence import FOLDER, write_archive


@click.command(hidden=True)
@options.values
@options.host_root
def command(values: str | None, host_root: Path) -> None:
    """Write an archive of the node's evidence to standard output.

    `gpugate report` runs this in the agent's pod.
    """
    roots = read_settings(values).agent.nvml.driver_roots
    with tempfile.TemporaryDirectory(dir=(host_root / FOLDER).parent) as scratch:
        write_archive(host_root, roots, Path(scratch), sys.stdout.buffer)
