"""With default values, these ways of passing a bad node, or of blaming a good one, stay closed."""

import pytest

from gpugate.api import names
from gpugate.api.findings import Verdict
from gpugate.api.names import Condition
from gpugate.api.report import Report
from monitor.controller.node import actions
from monitor.runner.devices import Devices
from monitor.runner.node_state import NodeState
from tests.unit.controller.model import GPU, GPUS, HOUR, MINUTE, Model
from tests.unit.controller.test_operators import with_a_wrong_answer
from tests.unit.controller.test_release_rule import ALL_PASS, DCGM, LOCAL, NO_PROOF, OVER_RDMA, fleet


def test_a_failure_outlives_a_record_that_is_deleted_in_observe():
    model = with_a_wrong_answer()
    model.configure(mode="observe")
    model.settle()
    model.delete_record("n0")
    model.wait(HOUR)
    assert model.held() == set()

    model.configure(mode="block")

    assert model.held() == {"n0"}


def test_an_adapter_with_dead_firmware_must_carry_traffic_after_the_reboot():
    model = fleet(LOCAL, OVER_RDMA, DCGM)
    model.fail("n0", "reboot", Condition.RDMA_PORT, "AdapterFirmwareDead", gpu=None)
    model.settle()
    model.recover("n0")
    model.reboot("n0")
    model.wait(3 * MINUTE)

    model.answer("n0", "inconclusive", **NO_PROOF["no traffic"])
    model.wait(2 * MINUTE)
    assert model.held() == {"n0"}
    model.answer("n0", **ALL_PASS)
    assert model.held() == set()


def test_a_verification_in_which_no_cuda_work_ran_is_not_healthy():
    model = Model()
    model.request("n0", "verify")
    model.settle()
    [pod] = model.unfinished_checks("n0")
    model.answer("n0", "inconclusive", code=names.SHARED_GPU, not_run=True, only=names.COMPUTE)
    assert names.COMPUTE in model.runs[pod.step].plan.checks
    assert model.status().verdict is Verdict.INCONCLUSIVE


def test_an_xid_on_three_nodes_trips_the_circuit_breaker_and_still_fails_the_next_pods_check():
    model = Model(100)
    for node in ("n0", "n1", "n2"):
        model.fail(node, "reset", code="Xid119")
        model.wait(20 * MINUTE)
    node_state = NodeState(spec=model.spec("n2"), report=Report(findings=model.views["n2"].record.findings))

    faults = node_state.faults_of(Devices(gpus=GPUS[:1]), evict_after=10 * MINUTE, now=model.now)

    assert [mark.signature for mark in node_state.spec.incident.shared] == ["GpuXidFault/Xid119"]
    assert [fault.code for fault in faults] == ["Xid119"]


@pytest.mark.parametrize("has_a_neighbour", [True, False])
def test_a_confirmation_beside_another_pods_traffic_is_told_not_to_judge_the_speed(has_a_neighbour):
    model = Model()
    model.edit_node("n0", allocatable={GPU: len(GPUS), "rdma/shared": 63})
    if has_a_neighbour:
        model.add_pod("n0", namespace="other", rdma=(("rdma/shared", 1),), may_use_rdma=True)
    model.claim("n0", code="RdmaBandwidthLow", finished=True, failed=True)

    [run] = model.done(actions.RunChecks)

    assert (bool(run.rdma), run.node.adapters_shared) == (True, has_a_neighbour)
