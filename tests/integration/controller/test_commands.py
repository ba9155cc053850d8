import json

import pytest

from gpugate.api import names
from sandbox.shell import wait_for


def test_a_release_is_recorded_with_who_and_why(cluster, rig, gpugate):
    rig.start("a")
    assert gpugate("release", "a") == (0, "a is not held.\n")
    rig.fail("a", "reboot")
    rig.reaches("a", "NeedsHuman")

    status, output = gpugate(
        "release", "a", "--force", "--accept-hardware", "--reason=swapped \x1b[31mthe GPU"
    )

    assert (status, output.splitlines()[-1]) == (0, "a is released.")
    assert cluster.taints("a") == set()
    assert rig.spec("a").history[-1].message == "released by admin: swapped  [31mthe GPU"
    assert [fault.accepted for fault in rig.spec("a").acknowledged] == [True]


def test_a_plain_release_gives_the_node_back_only_once_it_has_passed(rig, gpugate):
    rig.start("a")
    rig.fail("a", "reset")
    rig.reaches("a", "NeedsHuman")

    status, output = gpugate("release", "a")
    assert (status, "is being verified" in output, rig.reaches("a", "Verifying").reason) == (
        0,
        True,
        "ReleaseOrdered",
    )
    rig.recover("a")
    rig.answer_checks("a")

    assert rig.reaches("a", "Healthy").reason == "Verified"


def test_a_release_with_no_controller_says_so_and_is_carried_out_later(rig, gpugate):
    rig.start("a")
    rig.fail("a", "wait")
    rig.reaches("a", "Quarantined")
    rig.controller.process.kill()

    status, output = gpugate("release", "a", "--force", "--timeout=0.2")

    assert status == 1
    assert "no controller has carried it out" in output
    rig.crash_and_restart()
    assert rig.reaches("a", "Healthy").reason == "Released"


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("release", "nowhere"), "knows no node 'nowhere'"),
        (("release", "a/status"), "knows no node"),
        (("pause", ""), "knows no node"),
        (("verify", "nowhere"), "knows no node"),
        (("verify",), "name some nodes"),
        (("verify", "-l", "pool=none"), "no GPU node has the labels"),
        (("hold", "a", "--reason= "), "say why"),
        (("resume", ".."), "knows no node"),
        (("pause", "-n", "default"), "not installed in the namespace 'default'"),
    ],
)
def test_a_wrong_name_is_a_usage_error(gpugate, arguments, named):
    status, output = gpugate(*arguments)

    assert status == names.EXIT_USAGE
    assert named in output


def test_a_pause_outlives_an_upgrade_of_the_chart_and_each_has_its_own_resume(cluster, rig, gpugate):
    rig.start("a", "b", values={"budgets": {"held": 2}})
    assert gpugate("pause", "--reason=firmware day") == (0, "The fleet is paused.\n")
    assert gpugate("pause") == (0, "The fleet is already paused.\n")
    gpugate("pause", "b")
    cluster.apply_chart()
    wait_for("the pause to be seen", lambda: rig.metric("gpugate_paused"))
    for node in "ab":
        rig.fail(node, "wait")
    rig.crash_and_restart()
    assert cluster.taints("a") == set()

    gpugate("resume")
    rig.reaches("a", "Quarantined")
    assert cluster.taints("b") == set()
    gpugate("resume", "b")
    rig.reaches("b", "Quarantined")
    assert rig.events("gpugate", "ConfigMap", names.STATE_CONFIGMAP) == {
        "Paused": "paused by admin: firmware day",
        "Unpaused": "resumed by admin",
    }


def test_retiring_lifts_every_hold_or_names_those_that_are_left(cluster, rig, gpugate):
    rig.start("a", "b", values={"quarantine": {"cordon": True}})
    cluster.add_node("new", taints=[{"key": names.UNVERIFIED_TAINT, "effect": "NoSchedule"}])
    rig.fail("a", "wait")
    rig.reaches("a", "Quarantined")
    account = cluster.account_kubeconfig("controller")

    status, output = gpugate("retire", "--timeout=1", kubeconfig=account)
    assert status == 1
    assert "Still held: a, new" in output

    rig.controller.process.stop()
    status, output = gpugate("retire", kubeconfig=account)

    assert (
        status,
        "a is left cordoned: gpugate was uninstalled while the node was out of service" in output,
    ) == (
        0,
        True,
    )
    assert (cluster.node("a")["spec"]["unschedulable"], names.UNHEALTHY_TAINT in cluster.taints("a")) == (
        True,
        False,
    )
    assert not any(cluster.node(name)["spec"] for name in ("b", "new"))
    assert [condition["type"] for condition in cluster.node("a")["status"]["conditions"]] == ["Ready"]


def test_retiring_names_a_faulty_node_that_was_never_held(cluster, rig, gpugate):
    rig.start("a", values={"mode": "observe"})
    rig.fail("a", "wait")
    rig.reaches("a", "Deferred")
    rig.controller.process.stop()

    status, output = gpugate("retire", kubeconfig=cluster.account_kubeconfig("controller"))

    assert (status, "a is faulty, and gpugate has not cordoned it: Gpu" in output) == (0, True), output


def test_verify_reports_a_pool_in_one_table_and_exits_with_the_worst_verdict(rig, gpugate):
    rig.start("a", "b")
    status, output = gpugate("verify", "-l", "nvidia.com/gpu.present=true", "--level=burn-in")
    assert (status, "2 nodes: 2 under test" in output) == (0, True)
    rig.answer_checks("a")
    rig.answer_checks("b", "unhealthy")

    status, output = gpugate("verify", "a", "b", "--last", "--wait")
    report = json.loads(gpugate("verify", "a", "--last", "-o", "json")[1])

    assert (status, output.splitlines()[-1]) == (names.EXIT_UNHEALTHY, "2 nodes: 1 unhealthy, 1 healthy")
    assert (report["verdict"], report["nodes"][0]["level"], len(report["nodes"][0]["checks"])) == (
        "healthy",
        "burn-in",
        4,
    )
    assert "burn-in" in gpugate("status")[1]
    wait_for(
        "the gauge",
        lambda: rig.metric(
            'gpugate_node_last_test_timestamp_seconds{level="burn-in",node="a",verdict="healthy"}'
        ),
    )

    rig.reaches("b", "NeedsHuman")
    assert gpugate("ack", "a") == (0, "a has nothing to acknowledge.\n")
    assert gpugate("ack", "b")[0] == 0
    wait_for("the quiet", lambda: rig.metric('gpugate_node_acknowledged{node="b"}'))


def test_a_gpu_to_return_can_be_acknowledged_after_its_node_was_released_by_force(rig, gpugate):
    rig.start("a")
    rig.fail("a", "replace", names.Condition.MEMORY, "RowRemapFailed")
    rig.reaches("a", "NeedsHuman")
    gpugate("release", "a", "--force")
    rig.reaches("a", "Healthy")
    assert rig.spec("a").rma and not rig.spec("a").incident

    assert "a is acknowledged" in gpugate("ack", "a")[1]
    wait_for("the quiet", lambda: rig.metric('gpugate_node_acknowledged{node="a"}'))


def test_a_hold_in_observe_says_that_the_node_still_takes_work(rig, gpugate):
    rig.start("a", values={"mode": "observe"})

    status, output = gpugate("hold", "a", "--reason=noisy fan")

    assert (status, "still takes work" in output, "the mode is observe" in output) == (1, True, True)
