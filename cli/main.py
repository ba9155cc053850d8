"""The root of the command line."""

from typing import Any

import click

from cli.lazy import LazyGroup
from gpugate import __version__
from gpugate.api.names import EXIT_USAGE
from gpugate.util.errors import GpugateError, InputError
from gpugate.util.text import printable


class Root(LazyGroup):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GpugateError as error:
            failure = click.ClickException("\n".join(printable(x, 4000) for x in str(error).splitlines()))
            if isinstance(error, InputError):
                failure.exit_code = EXIT_USAGE  # type: ignore[misc]
            raise failure from error
        except MemoryError:
            pass  # the message is built below, once the traceback has let go of the memory
        failure = click.ClickException("out of memory: the input is too large for this process's limit")
        failure.exit_code = EXIT_USAGE  # type: ignore[misc]
        raise failure


@click.group(cls=Root, package="cli.commands", context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gpugate")
def main() -> None:
    """Keeps Kubernetes workloads off bad GPUs."""
