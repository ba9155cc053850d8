"""Runs `gpugate preflight` in a fork of a process that has done the imports.

Starting Python and importing a check takes about a second of CPU time, and the tests start hundreds of
checks. The fork server loads none of NVIDIA's libraries, so each fork can load its own machine's stand-ins.
"""

import ctypes
import importlib
import multiprocessing
import os
import sys
from pathlib import Path
from unittest.mock import patch

import cli.commands.preflight
import cli.main  # noqa: F401
import preflight.execute  # noqa: F401
from cli.__main__ import start
from gpugate.api.checks import BUILT_IN
from gpugate.api.findings import Finding
from gpugate.api.result import CheckResult
from gpugate.checking.request import CheckRequest
from preflight.outcome import CheckOutcome

for check in BUILT_IN.values():
    importlib.import_module(f"preflight.{check.key}")
for model in (CheckRequest, CheckResult, Finding, CheckOutcome):
    model.model_rebuild()

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "pytest"])  # multiprocessing imports pytest's script in each fork


def fork_gpugate(arguments, env, constants):
    """Starts `gpugate` with these arguments. Returns its process, and a file of all that it prints.

    `constants` has new values for module attributes, by their dotted names. Tests shorten waits with it.
    """
    reader, writer = _CONTEXT.Pipe(duplex=False)
    with reader, writer:
        process = _CONTEXT.Process(
            target=_run, args=(arguments, env, constants, os.sched_getaffinity(0), writer)
        )
        process.start()
        return process, os.fdopen(os.dup(reader.fileno()))


def _run(arguments, env, constants, cpus, output):
    os.dup2(output.fileno(), 1)
    os.dup2(output.fileno(), 2)
    os.sched_setaffinity(0, cpus)
    os.environ.clear()
    os.environ.update(env)
    # The loader reads LD_LIBRARY_PATH only when a program starts, but it finds a loaded library by its name.
    for library in Path(env["LD_LIBRARY_PATH"]).glob("lib*.so*"):
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL if str(library) == env["LD_PRELOAD"] else 0)
    for name, value in constants.items():
        patch(name, value).start()
    sys.argv = ["gpugate", *arguments]
    start()
