"""The command line of the bundle, the single file `gpugate-selftest`.

It has only the commands that need no cluster.
"""

import sys
from pathlib import Path

import click

from cli.main import Root
from gpugate import __version__
from gpugate.api.checks import BUILT_IN

_COMMANDS = ["explain", "preflight", "selftest"]
_OWN_OPTIONS = ("-h", "--help", "--version")


class _BundleRoot(Root):
    """The bundle's root command group. It runs `selftest` if the user names no command."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in _OWN_OPTIONS):
            args = ["selftest", *args]
        return super().parse_args(ctx, args)


@click.group(
    cls=_BundleRoot, package="cli.commands", context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="gpugate")
@click.pass_context
def _group(context: click.Context) -> None:
    """Test this machine's GPUs.

    If you name no command, this runs `selftest`, and takes the options of `selftest`.
    """
    context.obj = _load_libraries  # `preflight` calls this before it runs its check


def _load_libraries(check: str) -> None:
    """Loads the driver and NCCL for `preflight`. In a pod, the runtime and the image provide them."""
    from cli.selftest.libraries import SEARCH_TIMEOUT, Libraries, find_libraries
    from gpugate.config.root import Settings
    from gpugate.util.text import printable
    from monitor.agent.host import Host
    from preflight.worker import Worker, WorkerFailed

    host = Host(Path("/"))
    driver = host.find_driver(Settings().agent.nvml.driver_roots)
    libraries = Libraries(driver[1] if driver else None)  # driver[1] is the path of the NVML library
    if BUILT_IN[check].fabric:  # only a check that uses the interconnect needs NCCL
        try:
            with Worker() as worker:
                libraries = worker.call(find_libraries, host.root, libraries.nvml, [], timeout=SEARCH_TIMEOUT)
        except WorkerFailed as error:
            libraries.notes.append(f"the search for NCCL failed: {error}")
    for note in libraries.notes:
        print(printable(note), file=sys.stderr)
    libraries.load()


def main() -> None:
    _group(prog_name="gpugate-selftest")
