"""Runs `gpugate preflight` as a container would: its own process, on a simulated machine's GPUs."""

import json
import os
import uuid
from dataclasses import dataclass

from gpugate.api.result import CheckResult
from gpugate.checking.channel import REQUEST_VARIABLE
from sandbox.paths import cache_dir
from tests.unit.checks.fork_server import fork_gpugate

NO_ENGINE = "127.0.0.1:1"
COMPILE_ONCE = {"PYTHONPYCACHEPREFIX": str(cache_dir() / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}


@dataclass
class Ended:
    status: int
    result: CheckResult
    log: str

    @property
    def outcome(self):
        return self.status, self.result.verdict, self.result.code


class Container:
    """`given` are the machine's GPUs that it gets. Further keywords go into the request."""

    def __init__(self, machine, check, given=None, *, env=None, dcgm=None, constants=None, **request):
        given = list(range(len(machine.uuids())) if given is None else given)
        request = {"gpus": len(given), "dcgm": {"addresses": [NO_ENGINE], **(dcgm or {})}, **request}
        self.result_file = machine.root / f"result-{uuid.uuid4()}"
        options = ["--result-file", str(self.result_file), "--rdma-dir", str(machine.sysfs.infiniband)]
        env = {
            **os.environ,
            **machine.environment(given),
            REQUEST_VARIABLE: json.dumps(request),
            **(env or {}),
        }
        self.process, self.output = fork_gpugate(["preflight", check, *options], env, constants or {})

    def wait(self):
        with self.output:
            log = self.output.read()
        self.process.join()
        assert "Traceback" not in log
        return Ended(self.process.exitcode, CheckResult.decode(self.result_file.read_text()), log)


def run(machine, check, given=None, **more):
    return Container(machine, check, given, **more).wait()
