"""Commands on many nodes, and rolling maintenance, against a real API server and a real controller."""

import pytest

from gpugate.api import names
from gpugate.api.maintenance import MaintenanceStatus
from gpugate.kube.client import MAINTENANCES, NODES, REQUESTS, ApiError
from monitor.controller import pauses, statuses
from sandbox.cluster import NAMESPACE
from sandbox.holds import watching_holds
from sandbox.shell import wait_for
from tests.integration.controller.rig import gpu_pod
from tests.integration.views.commands import as_json, user_with
from tests.integration.views.test_operator_commands import fails, hold, listed, succeeds

POOL = "-lpool=a"


@pytest.fixture
def operator(cluster):
    return user_with(cluster, "gpugate-operator")


def put_in_pool(cluster, *nodes):
    for node in nodes:
        cluster.api.patch(f"{NODES}/{node}", {"metadata": {"labels": {"pool": "a"}}})


def status_of(cluster, name):
    return cluster.api.get(f"{MAINTENANCES}/{name}").get("status", {})


def reboot_and_test(rig, roll, node, verdict="healthy"):
    wait_for(f"{node} to be drained", lambda: rig.progress(roll).get(node) == "Drained")
    rig.report(node, boot_id="second-boot")
    rig.answer_checks(node, verdict)


def test_each_command_takes_a_selector_and_a_dry_run_changes_nothing(cluster, rig, operator):
    cluster.add_node("cpu", gpus=0)
    rig.start("a", "b", "other")
    put_in_pool(cluster, "a", "b", "cpu")
    admin, api = cluster.kubeconfig, cluster.api

    for command in ("hold", "release", "ack", "pause", "resume"):
        assert "no GPU node has the labels" in fails(admin, command, "-lpool=typo", "--reason=x", status=2)
        assert "cannot read the selector" in fails(admin, command, "-lpool in (", "--reason=x", status=2)
        assert "knows no node 'typo'" in fails(admin, command, "a", "typo", "--reason=x", status=2)
    said = succeeds(operator, "hold", POOL, "--drain", "--reason=x", "--dry-run", "-n", NAMESPACE)
    assert said.splitlines()[:2] == ["a would be held and drained.", "b would be held and drained."]
    assert succeeds(admin, "pause", POOL, "--dry-run") == "a would be paused.\nb would be paused.\n"
    assert succeeds(admin, "pause", "--dry-run") == "The fleet would be paused.\n"
    for target in ((), ("a",)):
        assert "you do not have the right to" in fails(operator, "pause", *target, "--dry-run")
    assert not any(pauses.is_paused(api, NAMESPACE, node) for node in ("a", "b", None))
    assert list(api.items(MAINTENANCES)) == []

    name = hold(operator, POOL, "--reason=fans")
    assert "b would be acknowledged" in succeeds(operator, "ack", POOL, "--dry-run")
    assert f"That would end {name} for b." in succeeds(operator, "release", POOL, "--dry-run")
    assert "Would delete" in succeeds(operator, "hold", "--cancel", name, "--dry-run")
    assert list(api.items(REQUESTS)) == []
    assert listed(operator, POOL) == [(name, "a", "Held"), (name, "b", "Held")]

    assert succeeds(admin, "pause", POOL) == "a is paused.\nb is paused.\n"
    assert succeeds(admin, "resume", POOL, "--dry-run") == "a would be resumed.\nb would be resumed.\n"
    assert succeeds(admin, "resume", "a", "b", "other").count("is resumed") == 2
    wait_for("the thaw", lambda: not any(rig.spec(node).frozen_at for node in "ab"))
    assert succeeds(operator, "ack", POOL).count("is acknowledged") == 2
    assert succeeds(operator, "release", POOL, "--force").count("is released") == 2
    assert cluster.taints("a") == cluster.taints("b") == set()


def test_a_node_that_cannot_be_released_does_not_keep_the_others_held(cluster, rig, operator):
    rig.start("a", "b", values={"maintenance": {"holdAhead": "2h"}})
    hold(operator, "a", "--reason=firmware", "--at=+1h")
    rig.reaches("a", "Maintenance")
    hold(operator, "b", "--reason=fans")

    said = fails(operator, "release", "a", "b", "--force")

    assert ("b is released." in said, "It failed on 1 of 2 nodes: a" in said) == (True, True)
    assert (cluster.taints("a"), cluster.taints("b")) == ({names.UNHEALTHY_TAINT}, set())


def test_a_roll_keeps_its_limit_across_restarts_stops_at_a_failure_and_is_continued(
    cluster, rig, stage, operator
):
    rig.start(*"abcde", values={"budgets": {"held": 2}})
    put_in_pool(cluster, *"abcde")
    pod = rig.create_pod(stage.namespace(opted_in=False), "train", gpu_pod(node="a"))
    wait_for("the pod to be seen", lambda: rig.metric('gpugate_fleet_gpus_allocated{model="unknown"}') == 1)

    with watching_holds(cluster) as seen:
        name = hold(operator, POOL, "--drain", "--max-unavailable=2", "--reason=firmware")
        rig.crash_and_restart()
        reboot_and_test(rig, name, "b", "unhealthy")
        assert f"gpugate hold --continue {name}" in fails(operator, "hold", "--follow", name)
        reboot_and_test(rig, name, "c")
        rig.crash_and_restart()
        wait_for("c to be done", lambda: status_of(cluster, name)["roll"]["done"] == "1/5")
        assert rig.progress(name) == {"b": "Failed", "c": "Done"} | dict.fromkeys("ade", "Waiting")
        assert "still waits for its turn" in succeeds(operator, "release", "d")
    assert (max(map(len, seen)), set().union(*seen), rig.is_leaving(pod)) == (2, {"b", "c"}, False)
    [roll] = as_json(operator, "hold", "--list")["rolls"]
    assert (roll["phase"], roll["done"], roll["nodes"], roll["stoppedBy"]) == ("Stopped", 1, 5, ["b"])
    assert rig.metric(f'gpugate_roll_stopped{{maintenance="{name}",node="b"}}') == 1
    assert f"{name} is Stopped (1/5 done, 2 at a time)" in succeeds(operator, "hold", "--list")
    assert "Stopped" in cluster.kubectl("get", "gpumaintenances")
    assert "would go on without" in succeeds(operator, "hold", "--continue", name, "--dry-run")
    assert "skip" not in cluster.api.get(f"{MAINTENANCES}/{name}")["spec"]

    with watching_holds(cluster) as seen:
        succeeds(operator, "hold", "--continue", name)
        assert "no node has stopped the rolling" in fails(operator, "hold", "--continue", name)
        reboot_and_test(rig, name, "d")
        rig.finish_eviction(pod)
        reboot_and_test(rig, name, "a")
        succeeds(operator, "release", "e", "--force")
        assert "is Complete (4/4 done" in succeeds(operator, "hold", "--follow", name)
    assert (max(len(held - {"b"}) for held in seen), rig.spec("b").state) == (2, "NeedsHuman")
    wait_for("the Event", lambda: "RollComplete" in rig.events("default", "GpuMaintenance", name))


def test_a_selector_in_git_chooses_its_nodes_once_and_deleting_the_roll_ends_it(cluster, rig, operator):
    rig.start("a", "b", "late")
    put_in_pool(cluster, "a", "b")
    for name, selector, words in (
        ("typo", {"pool": "typo"}, "no GPU node has the labels pool=typo"),
        ("odd", {"no such": "key"}, "the selector is not valid"),
        ("negated", {"pool!": "b"}, "no GPU node has the labels"),
    ):
        rig.create(MAINTENANCES, name, {"selector": selector, "reason": "fans"})
        assert words in wait_for("its message", lambda name=name: status_of(cluster, name).get("message"))
        assert f"{name}: {words}" in succeeds(operator, "hold", "--list")
    cluster.api.patch(f"{MAINTENANCES}/typo", {"spec": {"selector": {"pool": "a"}, "skip": ["a"]}})
    wait_for("the hold", lambda: rig.progress("typo") == {"b": "Held"})

    rig.create(MAINTENANCES, "roll", {"selector": {"pool": "a"}, "reason": "firmware", "maxUnavailable": 1})
    wait_for("the first turn", lambda: rig.progress("roll") == {"a": "Drained", "b": "Waiting"})
    put_in_pool(cluster, "late")
    cluster.api.patch(f"{NODES}/a", {"metadata": {"labels": {"pool": None}}})
    cluster.api.patch(f"{MAINTENANCES}/roll", {"spec": {"maxUnavailable": 3}})
    wait_for("the second turn", lambda: rig.progress("roll") == {"a": "Drained", "b": "Drained"})

    assert "remove it there too" in succeeds(operator, "hold", "--cancel", "roll")
    rig.answer_checks("a")
    rig.reaches("a", "Healthy")
    assert (rig.spec("b").state, rig.spec("late").history) == ("Maintenance", ())


def test_turns_that_were_computed_from_an_older_version_are_refused(cluster, rig):
    seen = rig.create(MAINTENANCES, "roll", {"nodes": ["a"], "reason": "firmware", "maxUnavailable": 1})
    version = seen["metadata"]["resourceVersion"]
    statuses.replace_maintenance_status(cluster.api, "roll", version, MaintenanceStatus(message="first"))

    with pytest.raises(ApiError) as refusal:
        statuses.replace_maintenance_status(cluster.api, "roll", version, MaintenanceStatus(message="late"))

    assert (refusal.value.status, status_of(cluster, "roll")["message"]) == (409, "first")
