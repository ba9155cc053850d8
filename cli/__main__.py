"""The entry point of the `gpugate` program."""

import sys

from gpugate.api.checks import CHECKS
from gpugate.api.names import EXIT_USAGE
from gpugate.util.errors import InputError


def start() -> None:
    """Runs the command line.

    `gpugate preflight CHECK`, which a check's container runs, is handled without click. Every GPU pod waits
    for that command, and importing click would take nearly half of the command's time.
    """
    match sys.argv[1:]:
        case ["preflight", check] if check in CHECKS:
            from preflight.container import run_and_exit

            try:
                run_and_exit(check)
            except InputError as error:
                print(f"Error: {error}", file=sys.stderr)
                sys.exit(EXIT_USAGE)
        case _:
            from cli.main import main

            main(prog_name="gpugate" if __name__ == "__main__" else None)


if __name__ == "__main__":
    start()
