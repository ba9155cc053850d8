"""A state or a report in which a later release, or damage, has left something unknown."""

import pytest

from gpugate.api.names import Condition
from monitor.agent.state import State


@pytest.mark.parametrize("change", [{"watch": "future"}, {"remedy": "exorcise"}, {"verdict": "dire"}, {}])
@pytest.mark.parametrize("beside", [{"condition": "GpuFutureFault", "code": "New"}, {"code": None}])
def test_no_latch_is_lost_to_it(rig, change, beside):
    rig.inject("xid-119").poll()
    saved = rig.monitor.state(rig.now).to_json()
    [latch] = saved["report"]["findings"]
    saved["report"]["findings"] = [latch | beside | {"latched": False}, latch | change, "text"]

    rig.stop()
    rig.start(State.model_validate(saved))

    assert rig.wait(3600).status(Condition.XID) == "True"
    assert "Xid119" in rig.codes()
    rig.reboot()
    assert rig.poll().status(Condition.XID) == "False"


def test_a_latch_that_an_earlier_release_saved_loses_its_process_name(rig):
    rig.inject("xid-119").poll()
    saved = rig.monitor.state(rig.now).to_json()
    saved["report"]["findings"][0]["evidence"] = (
        "NVRM: Xid (PCI:0000:18:00): 119, pid=7, name=acme, Timeout waiting"
    )

    rig.stop()
    rig.start(State.model_validate(saved))

    [fault] = rig.poll().monitor.faults()
    assert fault.evidence == "NVRM: Xid (PCI:0000:18:00): 119, pid=0, name=[removed], Timeout waiting"
