import os
import sys
import threading
from pathlib import Path

import pytest

from sandbox.hardware.hostengine.server import Hostengine
from sandbox.hardware.machine import Machine


@pytest.fixture
def new_machine(tmp_path):
    def make(model="h100", name="node", **more):
        return Machine.create(tmp_path / name, model=model, **more)

    return make


@pytest.fixture
def machine(new_machine):
    return new_machine()


@pytest.fixture
def new_engine():
    engines = []

    def start(machine):
        engine = Hostengine(machine, ("127.0.0.1", 0))
        engine.address = f"127.0.0.1:{engine.server_address[1]}"
        threading.Thread(target=engine.serve_forever, args=(0.01,), daemon=True).start()
        engines.append(engine)
        return engine

    yield start
    for engine in engines:
        engine.shutdown()
        engine.server_close()


@pytest.fixture
def engine(machine, new_engine):
    return new_engine(machine)


@pytest.fixture(autouse=True)
def this_python_first(monkeypatch):
    """The `dcgmi` stand-in starts many times, and a version manager's `python3` is slow to."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
