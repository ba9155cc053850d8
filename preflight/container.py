"""The main function of a check's init container.

The container usually asks the node's runner to run the check, and passes the answer on. Otherwise it runs the
check itself. Every GPU pod waits for this container, so the checks are imported only in the second case.
"""

import gc
import json
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

from gpugate.api import names
from gpugate.checking import channel
from preflight.output import ContainerExit, inconclusive, say
from preflight.runner_client import Answer, RunnerLost, consult_runner

TERMINATION_LOG = Path("/dev/termination-log")
RDMA_FOLDER = Path("/sys/class/infiniband")
_REPLAYED = "This pod's GPUs have already failed this check, in a way that a second try could miss."


def run_and_exit(check: str, result_file: Path | None = None, rdma_folder: Path = RDMA_FOLDER) -> NoReturn:
    """Runs a check, or waits while the node's runner does, and ends the process with the check's status."""
    # Every pod waits for this short-lived process, so skip the work that only pays off in a long one: garbage
    # collection, the search for pydantic's plugins, and the interpreter's shutdown.
    gc.disable()
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"
    if result_file is None and TERMINATION_LOG.exists():
        result_file = TERMINATION_LOG
    os._exit(_run(check, result_file, rdma_folder))


def _run(check: str, result_file: Path | None, rdma_folder: Path) -> int:
    """Gets the check's result, writes it to the file and the log, and returns the exit status."""
    # This result stays if the container is killed, for example for lack of memory.
    _write_result(inconclusive(check, channel.KILLED, "the check was killed before it finished"), result_file)
    node = os.environ.get(channel.NODE_NAME_VARIABLE)
    say(
        f"gpugate is checking this pod's GPUs before it starts: {check}"
        + (f" on node {node}" if node else "")
    )
    folder_name = os.environ.get(channel.FOLDER_VARIABLE)
    folder = Path(folder_name) if folder_name else None
    # The connection stays open to the end, which tells the runner that the GPUs are in use.
    with ExitStack() as connection:
        answer = _saved_failure(folder, check) or _ask_runner(folder, check, connection)
        ended = answer if isinstance(answer, ContainerExit) else _test_here(check, rdma_folder, answer)
    _write_result(ended.result, result_file)
    _save_failure(folder, check, ended)
    for line in ended.summary:
        say(line)
    return ended.status


def _ask_runner(folder: Path | None, check: str, connection: ExitStack) -> Answer:
    """Returns the runner's answer. An empty dict means that the container must run the check itself."""
    role = os.environ.get(channel.RUNNER_VARIABLE)
    if folder is None or not role:
        return {}
    try:
        return consult_runner(folder, check, connection, needed=role == channel.RUNS_IT)
    except RunnerLost as lost:
        if role != channel.RUNS_IT and lost.code == channel.RUNNER_UNAVAILABLE:
            return {}
        from preflight.execute import not_tested

        return not_tested(check, lost.code, str(lost))


def _test_here(check: str, rdma_folder: Path, node_facts: dict[str, object]) -> ContainerExit:
    from preflight.execute import run_check

    return run_check(check, rdma_folder, node_facts)


def _saved_failure(folder: Path | None, check: str) -> ContainerExit | None:
    """Returns the failure that `_save_failure` kept before the container was restarted, if there is one."""
    with suppress(OSError, ValueError, TypeError):
        if folder:
            saved = ContainerExit(*json.loads((folder / f"{check}.failed").read_text()))
            return saved._replace(summary=[_REPLAYED, *saved.summary])
    return None


def _save_failure(folder: Path | None, check: str, ended: ContainerExit) -> None:
    """Saves an intermittent kind of failure in the pod's emptyDir, so that a restart cannot pass by luck."""
    if not folder or ended.status != names.EXIT_UNHEALTHY:
        return
    result = json.loads(ended.result)
    if result["code"].endswith(names.REPLAYED_CODES) and not result.get("known"):
        with suppress(OSError), (folder / f"{check}.failed").open("x") as file:
            json.dump(ended, file)


def _write_result(result: str, path: Path | None) -> None:
    try:
        if path:
            path.write_text(result)
    except OSError as error:
        say(f"cannot write the result to {path}: {error.strerror}")
