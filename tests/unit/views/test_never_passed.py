"""`status`, `doctor` and `why` agree about a check that has never passed on a type of node."""

from cli.doctor.nodes import judge_baselines
from gpugate.api.baselines import NodeType, PendingTest
from gpugate.api.gpunode import GpuNodeSpec
from tests.unit.views.fleets import fleet_of
from tests.unit.views.objects import NOW, gpunode, node
from tests.unit.views.test_status import shown, status_of
from tests.unit.views.test_why import about_node, told

H100 = NodeType(model="H100", gpus=8, driver="590.1")


def failing(name, message, seen=NOW, **fields):
    test = "nccl-loopback.256mib.8gpu.local.runner"
    entry = PendingTest(
        check="nccl-loopback", test=test, code="CudaFailed", message=message, seen=seen, **fields
    )
    return node(name), gpunode(name, spec=GpuNodeSpec(node_type=H100, pending_tests=(entry,)))


def test_a_type_is_shown_once_with_its_nodes_and_its_last_error():
    nodes = failing("a", "error 801", NOW - 60), failing("b", "error 999")

    status, diagnosis = status_of(*nodes), judge_baselines(fleet_of(*nodes))

    [entry] = status.to_json()["neverPassed"]
    assert (entry["nodes"], entry["message"], entry["nodeType"]["driver"]) == (
        ["a", "b"],
        "error 999",
        "590.1",
    )
    assert (diagnosis.outcome, diagnosis.details) == ("warning", status.warnings)
    assert "8 x H100, driver 590.1" in status.warnings[0]
    assert shown(status).count(" Untested ") == 2


def test_why_gives_the_error_and_does_not_call_the_node_healthy():
    account = about_node(failing("n1", "error 999"))

    assert account.verdict == "inconclusive"
    assert ("error 999" in told(account), "gpugate hold n1" in told(account)) == (True, True)


def test_once_the_type_has_passed_the_node_only_awaits_its_retest():
    waiting, answered = (
        failing("a", "x", has_baseline=True),
        failing("b", "x", has_baseline=True, answered=True),
    )

    assert [entry.reason for entry in status_of(waiting, answered).nodes] == ["AwaitsRetest", ""]
    assert judge_baselines(fleet_of(waiting, answered)).outcome == "ok"


def test_the_gpus_of_a_node_with_no_verdict_are_not_counted_as_healthy():
    status = status_of(
        failing("untested", "x"),
        failing("waiting", "x", has_baseline=True),
        failing("answered", "x", has_baseline=True, answered=True),
    )

    assert (status.gpus.healthy, status.gpus.unknown, status.gpus.free) == (8, 16, 24)
    assert [entry.standing for entry in status.nodes] == ["unknown", "unknown", "healthy"]
