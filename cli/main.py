"""The root of the command line. It finds the subcommands, and turns errors into messages and exit codes."""

from typing import Any

import click

from cli.lazy import LazyGroup
from gpugate import __version__
from gpugate.api.names import EXIT_USAGE
from gpugate.util.errors import GpugateError, InputError
from gpugate.util.text import printable

_MAX_LINE_LENGTH = 4000


class _BadInput(click.ClickException):
    exit_code = EXIT_USAGE


class Root(LazyGroup):
    """A group that prints gpugate's errors without a traceback. The exit code is 2 for bad input, else 1."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GpugateError as error:
            message = "\n".join(printable(line, _MAX_LINE_LENGTH) for line in str(error).splitlines())
            if isinstance(error, InputError):
                raise _BadInput(message) from error
            raise click.ClickException(message) from error
        except MemoryError:
            pass  # the error is raised below, after the traceback has released the memory that it holds
        raise _BadInput("out of memory: the input is too large for this process's limit")


@click.group(cls=Root, package="cli.commands", context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gpugate")
def main() -> None:
    """gpugate keeps Kubernetes workloads off bad GPUs.

    \b
    Start here:
      gpugate demo        watch it work, on a local cluster with simulated GPUs
      gpugate doctor      check that an installation works
      gpugate status      see the health of the fleet
      gpugate why NODE    see why a node is out of service, and what to do

    `gpugate COMMAND --help` explains a command, and gives examples.
    """
