import pytest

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
def rig(new_rig):
    return new_rig().poll()
