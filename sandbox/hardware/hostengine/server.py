"""The engine's behaviour: one diagnostic at a time, stopping, watches, and versions.

State: dcgm.version, dcgm.down (all, or diag: lost after discovery), dcgm.busy, dcgm.hang, dcgm.seconds (a
diagnostic's length), and those that `reports` reads.
"""

import json
import select
import socket
import socketserver
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from gpugate.api.record import Json
from sandbox.hardware.hostengine import reports
from sandbox.hardware.hostengine.reports import State, Version
from sandbox.hardware.machine import Machine

_FLAGS_SINCE = {"-t": (3, 3, 8), "--enable-heartbeat": (4, 4, 2)}
_MESSAGE_VERSIONS = ((3, 3, 8), (4, 0, 0), (4, 1, 1), (4, 2, 3))  # the releases that changed the run message


class Run(NamedTuple):
    level: int
    gpus: list[int]


class Hostengine(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, machine: Machine, address: tuple[str, int]) -> None:
        super().__init__(address, _Client)
        self.machine = machine
        self.running = threading.Lock()
        self.runs: list[Run] = []
        self.refusals = 0
        self.watched_boot = ""  # watches die with the engine, and so with a reboot
        self.xids: set[tuple[int, int]] = set()  # by GPU; no reset erases one


def _version(text: str) -> Version:
    return tuple(int(part) for part in text.split("."))


def _answer(status: int, text: str) -> Json:
    return {"status": status % 256, "text": text}


class _Client(socketserver.StreamRequestHandler):
    """Answers one call of the `dcgmi` stand-in."""

    server: Hostengine
    connection: socket.socket
    rbufsize = 0  # so that `select` sees a stop request

    def handle(self) -> None:
        if line := self.rfile.readline():
            request = json.loads(line)
            self.arguments: list[str] = request["arguments"]
            self.client = _version(request["version"])
            answer = self._respond(self.server.machine.state())
            with suppress(OSError):
                self.wfile.write(json.dumps(answer).encode() + b"\n")

    def _option(self, flag: str, otherwise: str = "") -> str:
        return self.arguments[self.arguments.index(flag) + 1] if flag in self.arguments else otherwise

    def _respond(self, state: State) -> Json:
        command = self.arguments[0]
        if state.get("dcgm.down") in ("all", command):
            return {"refused": True}
        if state.get("dcgm.hang") == command:
            while self.connection.recv(64):
                pass
        if command == "discovery":
            return _answer(0, reports.discovery(state))
        if command == "health":
            return self._health(state)
        return self._diag(state) if command == "diag" else _answer(1, f"PARSE ERROR: {command}")

    def _health(self, state: State) -> Json:
        boot = self.server.machine.boot_id_file.read_text()
        if _version(state.get("dcgm.version", "4.6.0")) < (4,) <= self.client:
            return _answer(-3, "Error: Unable to check health watches. Return: API version mismatch.")
        if "-s" in self.arguments:
            if self.server.watched_boot != boot:
                self.server.xids.clear()
            self.server.watched_boot = boot
            return _answer(0, "Health monitor systems set successfully.")
        if self.server.watched_boot != boot:
            return _answer(-3, "Error: Health watches not enabled. Please enable watches.")
        latest = {gpu: state.get(f"gpu.{gpu}.xid") for gpu in range(int(state["gpus"]))}
        self.server.xids |= {(gpu, int(xid)) for gpu, xid in latest.items() if xid}
        return _answer(0, reports.health(state, self.server.xids))

    def _refuse(self, status: int, reason: str) -> Json:
        return _answer(status, reports.runtime_error(self.client, status, reason))

    def _version_error(self, engine: Version) -> Json | None:
        """Returns the error of a client that is too old for its flags, or too new for the engine."""
        for flag, since in _FLAGS_SINCE.items():
            if flag in self.arguments and self.client < since:
                return _answer(1, f"PARSE ERROR: Argument: {flag}")
        if any(engine < change <= self.client for change in _MESSAGE_VERSIONS):
            return self._refuse(-12, "API version mismatch")
        return None

    def _diag(self, state: State) -> Json:
        engine = _version(state.get("dcgm.version", "4.6.0"))
        if error := self._version_error(engine):
            return error
        known = {str(number): gpu for number, gpu in reports.dcgm_ids(state).items()}
        if self.client >= (4,):
            known |= {state[f"gpu.{gpu}.uuid"]: gpu for gpu in known.values()}
        chosen = self._option("-i").split(",") if "-i" in self.arguments else list(known)
        if not set(chosen) <= known.keys():
            return self._refuse(-1, "Bad parameter passed to function")
        if any(reports.of_gpu(state, gpu, "mig") == "1" for gpu in known.values()):
            return self._refuse(-30, "GPU 0's MIG configuration is incompatible with the diagnostic")
        if state.get("dcgm.busy") or not self.server.running.acquire(blocking=False):
            self.server.refusals += 1
            if engine >= (4, 3):
                return self._refuse(
                    -34, "The requested operation could not be completed: the resource is in use"
                )
            return self._refuse(-39, "A diag instance is already running")
        try:
            run = Run(int(self._option("-r", "1")), sorted({known[name] for name in chosen}))
            self.server.runs.append(run)
            if error := self._work(float(state.get("dcgm.seconds", 0))):
                return error
            return _answer(*reports.diag(state, self.client, run.level, run.gpus))
        finally:
            self.server.running.release()

    def _work(self, seconds: float) -> Json | None:
        """Takes the diagnostic's time, and returns an error if it was stopped or has timed out.

        A client that vanishes stops the diagnostic only if it sent heartbeats.
        """
        limit = float(self._option("-t", "inf"))
        end = time.monotonic() + min(seconds, limit)
        if select.select([self.connection], [], [], min(seconds, limit))[0]:
            if self.connection.recv(64) or "--enable-heartbeat" in self.arguments:
                return self._refuse(-53, "The diagnostic was killed")
            time.sleep(max(0, end - time.monotonic()))
        return self._refuse(-11, "Timeout") if limit < seconds else None
