"""A test or a scene that leaves a hold behind fails, and the next one starts clean."""

import pytest

from gpugate.kube.client import MAINTENANCES
from sandbox.holds import LeakedHoldError
from sandbox.incidents import lifecycle
from sandbox.shell import wait_for


@pytest.mark.essential
@pytest.mark.xfail(raises=LeakedHoldError, strict=True, reason="conftest.py must fail a test like this one")
def test_a_test_that_leaves_a_node_held_fails(stage):
    stage.gpugate("hold", "a100", "--reason=never released")

    assert stage.is_held("a100")


def test_a_held_node_and_a_future_window_are_named_and_then_cleaned_up(cluster, stage):
    stage.require_no_holds()
    stage.gpugate("hold", "a100", "--at=+1h", "--reason=firmware")
    with pytest.raises(LeakedHoldError, match=r"the GpuMaintenance window-a100-\w+ has not ended for a100"):
        stage.require_no_holds()
    stage.inject("xid-119", "h100")
    wait_for("the hold", lambda: stage.is_held("h100") and "Xid 119" in lifecycle(cluster, "h100").message)
    with pytest.raises(LeakedHoldError, match=r"h100 is \w+ \(.*Xid 119.*h100 is held"):
        stage.require_no_holds()

    stage.tidy()

    assert not stage.is_held("h100")
    assert list(cluster.api.items(MAINTENANCES)) == []
    assert lifecycle(cluster, "h100").last_incident is None
