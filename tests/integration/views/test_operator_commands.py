"""`hold`, `release`, `verify` and `ack` against a real controller, with only the operator's role."""

import json
import subprocess
import time

import pytest

from gpugate.api import names
from gpugate.kube.client import GPUNODES, MAINTENANCES, NODES, REQUESTS, Api, ApiError
from sandbox.processes import python
from sandbox.shell import wait_for
from tests.integration.controller.rig import gpu_pod
from tests.integration.views.commands import as_json, gpugate, user_with

CLOUD_MARK = "cloud.google.com/scheduled-maintenance-time"
HOLD_AHEAD = {"maintenance": {"enabled": True, "holdAhead": "2h"}}


@pytest.fixture
def operator(cluster):
    return user_with(cluster, "gpugate-operator")


@pytest.fixture
def in_background(operator):
    """Starts a command as a process of its own, as CliRunner can run only one at a time."""
    started = []

    def start(*arguments):
        command = python("cli", *arguments, f"--kubeconfig={operator}")
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def succeeds(kubeconfig, *arguments):
    result = gpugate(kubeconfig, *arguments)
    assert result.exit_code == 0, result.output
    return result.output


def fails(kubeconfig, *arguments, status=1):
    result = gpugate(kubeconfig, *arguments)
    assert result.exit_code == status, result.output
    return result.output


def hold(kubeconfig, *arguments):
    """Returns the name of the GpuMaintenance, as the command prints it."""
    first = succeeds(kubeconfig, "hold", *arguments).splitlines()[0]
    return first.removeprefix("Created the GpuMaintenance ").removesuffix(".")


def listed(kubeconfig, *nodes):
    holds = as_json(kubeconfig, "hold", "--list", *nodes)["holds"]
    return [(entry["name"], entry["node"], entry["phase"]) for entry in holds if entry["phase"] != "Done"]


def until_there_are(api, collection, count):
    return wait_for(f"{count} objects", lambda: len(found := list(api.items(collection))) == count and found)


def test_a_hold_of_two_nodes_is_released_one_node_at_a_time(cluster, rig, operator):
    rig.start("a", "b")
    with pytest.raises(ApiError, match="forbidden"):
        Api.connect(operator).patch(f"{GPUNODES}/a", {"metadata": {"labels": {"x": "y"}}})

    name = hold(operator, "a", "b", "--reason=fan \x1b[31mnoise")

    assert name.startswith("hold-a-")
    assert [rig.reaches(node, "Maintenance").reason for node in "ab"] == ["HeldByHand"] * 2
    assert listed(operator) == [(name, "a", "Held"), (name, "b", "Held")]
    assert "by gpugate-operator-everywhere: fan  [31mnoise" in succeeds(operator, "hold", "--list", "b")
    assert "2 nodes in maintenance" in succeeds(operator, "status")
    assert "is in maintenance" in succeeds(operator, "why", "a")

    said = succeeds(operator, "release", "a", "--force")
    assert (f"Ended {name} for a: held by " in said, said.splitlines()[-1]) == (True, "a is released.")
    assert (cluster.taints("a"), cluster.taints("b")) == (set(), {names.UNHEALTHY_TAINT})
    wait_for("the list to show it", lambda: listed(operator) == [(name, "b", "Held")])

    assert "is being verified" in succeeds(operator, "release", "b")
    rig.answer_checks("b")
    rig.reaches("b", "Healthy")


def test_a_release_leaves_future_windows_and_says_how_to_cancel_them(cluster, rig, operator):
    rig.start("a", values=HOLD_AHEAD)
    far = hold(operator, "a", "--reason=cables", "--at=+72h", "--until=+73h")
    said = succeeds(operator, "release", "a", "--accept-hardware")
    assert ("a is not held." in said, f"stays. `gpugate hold --cancel {far}`" in said) == (True, True)

    near = hold(operator, "a", "--reason=firmware", "--at=+1h")
    rig.reaches("a", "Maintenance")
    assert listed(operator) == [(near, "a", "Held"), (far, "a", "Planned")]
    succeeds(operator, "hold", "--list")
    succeeds(operator, "why", "a")
    keeps = f"stays, and already keeps a held. `gpugate hold --cancel {near}`"
    assert keeps in fails(operator, "release", "a", "--force")

    manual = hold(operator, "a", "--reason=look")
    said = succeeds(operator, "release", "a")
    assert (f"Ended {manual}" in said, keeps in said, "is being verified" in said) == (True, True, False)
    assert (rig.spec("a").state, cluster.taints("a")) == ("Maintenance", {names.UNHEALTHY_TAINT})

    succeeds(operator, "hold", "--cancel", near)
    wait_for("the window to end", lambda: rig.spec("a").state != "Maintenance")
    assert listed(operator) == [(far, "a", "Planned")]
    for wrong in (near, "../gpunodes/a", ""):
        assert "there is no GpuMaintenance" in fails(operator, "hold", "--cancel", wrong, status=2)
    assert "knows no node 'typo'" in fails(operator, "hold", "--list", "typo", status=2)


def test_a_hold_with_an_end_ends_by_itself(rig, operator):
    rig.start("a")

    assert "a is held until " in succeeds(operator, "hold", "a", "--reason=look", "--until=+5s")

    rig.reaches("a", "Maintenance")
    assert rig.reaches("a", "Verifying").reason == "MaintenanceOver"


def test_two_racing_holds_both_apply(cluster, rig, stage, in_background):
    rig.start("a")
    pod = rig.create_pod(stage.namespace(opted_in=False), "train", gpu_pod(node="a"))
    rig.controller.process.kill()
    racing = [
        in_background("hold", "a", "--reason=one", "--drain"),
        in_background("hold", "a", "--reason=two"),
    ]
    until_there_are(cluster.api, MAINTENANCES, 2)

    rig.crash_and_restart()

    assert [process.wait(40) for process in racing] == [0, 0]
    assert len(rig.reaches("a", "Maintenance").maintenance) == 2
    rig.finish_eviction(pod)


def test_a_release_ends_a_hold_that_the_controller_has_not_seen(cluster, rig, stage, operator, in_background):
    rig.start("a")
    pod = rig.create_pod(stage.namespace(opted_in=False), "train", gpu_pod(node="a"))
    rig.controller.process.kill()
    holding = in_background("hold", "a", "--reason=oops", "--drain")
    [unseen] = until_there_are(cluster.api, MAINTENANCES, 1)
    assert listed(operator) == [(unseen["metadata"]["name"], "a", "Pending")]
    releasing = in_background("release", "a", "--timeout=60")
    until_there_are(cluster.api, REQUESTS, 1)

    rig.crash_and_restart()

    said, errors = releasing.communicate(timeout=40)
    assert (releasing.returncode, f"Ended {unseen['metadata']['name']}" in said) == (0, True), said + errors
    assert (holding.wait(40), "ended" in holding.stderr.read()) == (1, True)
    assert (rig.spec("a").state, cluster.taints("a"), rig.is_leaving(pod)) == ("Healthy", set(), False)


def test_a_hold_that_is_ignored_says_how_to_cancel_it(cluster, rig, operator):
    rig.start("a", "b")
    rig.manage("b", False)

    said = fails(operator, "hold", "a", "b", "--reason=fans")

    [(name, *_), ignored] = listed(operator)
    assert ignored == (name, "b", "Ignored")
    for words in ("a is held.", "b still takes work", f"`gpugate hold --cancel {name}`"):
        assert words in said


def test_a_hold_returns_once_the_node_has_its_taint_also_in_a_paused_fleet(cluster, rig, operator):
    rig.start("a")
    succeeds(cluster.kubeconfig, "pause")
    wait_for("the pause to be seen", lambda: rig.metric("gpugate_paused"))

    succeeds(operator, "hold", "a", "--reason=fans")

    assert cluster.taints("a") == {names.UNHEALTHY_TAINT}


def test_a_clouds_window_is_listed_and_released_but_cannot_be_cancelled(cluster, rig, operator):
    rig.start("a", values=HOLD_AHEAD)
    cluster.api.patch(f"{NODES}/a", {"metadata": {"labels": {CLOUD_MARK: str(int(time.time()) + 3600)}}})
    rig.reaches("a", "Maintenance")

    assert listed(operator) == [(CLOUD_MARK, "a", "Held")]
    assert "only the cloud can cancel" in fails(operator, "hold", "--cancel", CLOUD_MARK, status=2)
    assert f"Ended {CLOUD_MARK}" in succeeds(operator, "release", "a", "--force")
    assert (cluster.taints("a"), listed(operator)) == (set(), [])


def test_a_late_release_is_refused_with_the_fault_that_came_after_it(cluster, rig, in_background):
    rig.start("a")
    rig.fail("a", "wait", names.Condition.THERMAL, "ThermalSlowdown")
    rig.reaches("a", "Quarantined")
    rig.controller.process.kill()
    releasing = in_background("release", "a", "--force", "--timeout=60")
    until_there_are(cluster.api, REQUESTS, 1)
    rig.fail("a", "reboot", names.Condition.THERMAL, "HardwareSlowdown")

    rig.crash_and_restart()

    _, errors = releasing.communicate(timeout=40)
    refusal = "a is not released, as it does not cover the fault GpuThermalFault/HardwareSlowdown/"
    assert (releasing.returncode, refusal in errors) == (1, True), errors
    assert cluster.taints("a") == {names.UNHEALTHY_TAINT}


def test_another_tools_fault_is_released_even_where_the_settings_cannot_be_read(cluster, rig, operator):
    rig.start("a", values={"quarantine": {"conditions": [{"type": "FabricHealthy", "status": "False"}]}})
    rig.set_condition("a", "FabricHealthy", "False")
    rig.reaches("a", "Quarantined")

    assert "is acknowledged" in succeeds(operator, "ack", "a", "-n", "default")
    succeeds(operator, "release", "a", "--force", "-n", "default")

    assert cluster.taints("a") == set()


def test_each_verification_reports_its_own_run(cluster, rig, operator, in_background):
    rig.start("a")
    deep = in_background("verify", "a", "--level=deep", "--wait", "-ojson")
    first = rig.own_pod("a")
    quick = in_background("verify", "a", "--level=quick", "--wait", "-ojson")
    until_there_are(cluster.api, REQUESTS, 2)

    rig.answer_checks("a")
    wait_for("the second run", lambda: rig.own_pod("a")["metadata"]["uid"] != first["metadata"]["uid"])
    rig.answer_checks("a", "unhealthy")

    reports = [json.loads(process.communicate(timeout=40)[0])["nodes"][0] for process in (deep, quick)]
    assert [(node["level"], node["verdict"]) for node in reports] == [
        ("deep", "healthy"),
        ("quick", "unhealthy"),
    ]
    assert (deep.returncode, quick.returncode) == (0, names.EXIT_UNHEALTHY)


def test_an_old_pass_does_not_answer_a_test_that_could_not_run(rig, stage, operator):
    rig.start("a")
    succeeds(operator, "verify", "a")
    rig.answer_checks("a")
    succeeds(operator, "verify", "a", "--last", "--wait")
    rig.create_pod(stage.namespace(opted_in=False), "train", gpu_pod(8, node="a"))
    wait_for("the pod to be seen", lambda: rig.metric('gpugate_fleet_gpus_allocated{model="unknown"}') == 8)

    assert "no GPU is free" in fails(operator, "verify", "a", "--wait", status=names.EXIT_INCONCLUSIVE)
    assert "no GPU is free" in fails(
        operator, "verify", "a", "--last", "--wait", status=names.EXIT_INCONCLUSIVE
    )


def test_a_verification_whose_request_is_deleted_is_inconclusive(cluster, rig, in_background):
    rig.start("a")
    verifying = in_background("verify", "a", "--wait")
    rig.own_pod("a")
    [request] = until_there_are(cluster.api, REQUESTS, 1)

    cluster.api.delete(f"{REQUESTS}/{request['metadata']['name']}")

    said, _ = verifying.communicate(timeout=40)
    assert (verifying.returncode, "was deleted" in said) == (names.EXIT_INCONCLUSIVE, True)


def test_the_requests_of_a_network_test_share_one_group(cluster, rig, operator):
    rig.start("a", "b", values={"checks": {"ncclPeers": {"enabled": True}}})

    succeeds(operator, "verify", "a", "b", "--peers")

    first, second = (request["spec"]["peers"] for request in cluster.api.items(REQUESTS))
    assert (first == second, first["size"]) == (True, 2)


def test_a_viewer_can_list_holds_and_learns_which_right_the_other_commands_need(cluster, rig):
    rig.start("a")
    viewer, name = user_with(cluster, "gpugate-viewer"), hold(cluster.kubeconfig, "a", "--reason=fans")

    assert listed(viewer) == [(name, "a", "Held")]
    for arguments, right in [
        (["hold", "a", "--reason=x"], "create gpumaintenances"),
        (["hold", "--cancel", name], "delete gpumaintenances"),
        (["release", "a"], "create gpurequests"),
        (["verify", "a"], "create gpurequests"),
        (["ack", "a"], "create gpurequests"),
    ]:
        assert f"you do not have the right to {right}.gpugate.io" in fails(viewer, *arguments)
