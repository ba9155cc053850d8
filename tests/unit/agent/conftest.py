import os
import sys
import threading
from pathlib import Path

import pytest

from sandbox.hardware.hostengine.server import Hostengine
from sandbox.hardware.machine import Machine
from tests.unit.agent.rig import Rig


@pytest.fixture
def new_machine(tmp_path):
    def make(**hardware):
        return Machine.create(tmp_path / "node", **({"gpus": 4, "ports": 4} | hardware))

    return make


@pytest.fixture
def new_rig(new_machine):
    """Takes a machine or its hardware, and the agent's settings. The rig has not polled yet."""
    rigs = []

    def make(machine=None, *, agent=None, dcgm=None, **hardware):
        rigs.append(Rig(machine or new_machine(**hardware), {"agent": agent or {}, "dcgm": dcgm or {}}))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.stop()


@pytest.fixture
def engine(new_machine, monkeypatch):
    """A running DCGM hostengine on a new machine, whose `dcgmi` is on the PATH."""
    machine = new_machine()
    # That `dcgmi` is a Python script, and a version manager's `python3` takes several times as long to start.
    folders = [str(machine.programs), str(Path(sys.executable).parent)]
    monkeypatch.setenv("PATH", os.pathsep.join(folders), prepend=os.pathsep)
    with Hostengine(machine, ("127.0.0.1", 0)) as engine:
        threading.Thread(target=engine.serve_forever, args=[0.01], daemon=True).start()
        yield engine
        engine.shutdown()


@pytest.fixture
def watched(engine, new_rig):
    """Takes the agent's settings, and returns a rig that has polled the hostengine once."""
    dcgm = {"addresses": [f"127.0.0.1:{engine.server_address[1]}"], "healthWarmUp": 0}
    return lambda **agent: new_rig(engine.machine, dcgm=dcgm, agent=agent).poll()


@pytest.fixture
def rig(new_rig):
    return new_rig().poll()
