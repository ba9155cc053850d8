"""What a check's container does. Every pod waits for it, so it imports little unless it tests by itself."""

import gc
import json
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

from gpugate.api import names
from gpugate.checking import channel
from preflight.ending import Ending, inconclusive, say
from preflight.waiter import Answer, RunnerLost, consult_runner

TERMINATION_LOG = Path("/dev/termination-log")
RDMA_FOLDER = Path("/sys/class/infiniband")
_REPLAYED = "This pod's GPUs have already failed this check, in a way that a second try could miss."


def run_and_exit(check: str, result_file: Path | None = None, rdma_folder: Path = RDMA_FOLDER) -> NoReturn:
    """Runs a check, or waits while the node's runner does, and ends the process with the check's status."""
    # Every pod waits for this short-lived process, so it skips the work that only a long life repays:
    # collecting cycles, searching for pydantic's plugins, and tearing the interpreter down.
    gc.disable()
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"
    if result_file is None and TERMINATION_LOG.exists():
        result_file = TERMINATION_LOG
    os._exit(_run(check, result_file, rdma_folder))


def _run(check: str, result_file: Path | None, rdma_folder: Path) -> int:
    """Returns the exit status."""
    # This stays if the container is killed, as for lack of memory.
    _leave(inconclusive(check, channel.KILLED, "the check was killed before it finished"), result_file)
    node = os.environ.get(channel.NODE_NAME_VARIABLE)
    say(
        f"gpugate is checking this pod's GPUs before it starts: {check}"
        + (f" on node {node}" if node else "")
    )
    folder = Path(named) if (named := os.environ.get(channel.FOLDER_VARIABLE)) else None
    # The connection stays open to the end, which tells the runner that the GPUs are in use.
    with ExitStack() as connection:
        answer = _recall(folder, check) or _ask(folder, check, connection)
        ending = answer if isinstance(answer, Ending) else _test(check, rdma_folder, answer)
    _leave(ending.result, result_file)
    _remember(folder, check, ending)
    for line in ending.account:
        say(line)
    return ending.status


def _ask(folder: Path | None, check: str, connection: ExitStack) -> Answer:
    if folder is None or not (role := os.environ.get(channel.RUNNER_VARIABLE)):
        return {}
    try:
        return consult_runner(folder, check, connection, needed=role == channel.RUNS_IT)
    except RunnerLost as lost:
        if role != channel.RUNS_IT and lost.code == channel.RUNNER_UNAVAILABLE:
            return {}
        from preflight.entrypoint import not_tested

        return not_tested(check, lost.code, str(lost))


def _test(check: str, rdma_folder: Path, of_the_node: dict[str, object]) -> Ending:
    from preflight.entrypoint import run_check

    return run_check(check, rdma_folder, of_the_node)


def _recall(folder: Path | None, check: str) -> Ending | None:
    with suppress(OSError, ValueError, TypeError):
        if folder:
            first = Ending(*json.loads((folder / f"{check}.failed").read_text()))
            return first._replace(account=[_REPLAYED, *first.account])
    return None


def _remember(folder: Path | None, check: str, ending: Ending) -> None:
    if not folder or ending.status != names.EXIT_UNHEALTHY:
        return
    result = json.loads(ending.result)
    if result["code"].endswith(names.REPLAYED_CODES) and not result.get("known"):
        with suppress(OSError), (folder / f"{check}.failed").open("x") as file:
            json.dump(ending, file)


def _leave(result: str, path: Path | None) -> None:
    try:
        if path:
            path.write_text(result)
    except OSError as error:
        say(f"cannot write the result to {path}: {error.strerror}")
