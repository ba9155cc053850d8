"""Odd objects, lost records and missing rights, against a real API server."""

import json

import pytest

from gpugate.api import names
from gpugate.api.gpunode import VERSION
from gpugate.api.incident import Attempt
from gpugate.api.names import Condition
from gpugate.config.root import Settings
from gpugate.kube.client import GPUNODES, NAMESPACES, NODES, Api, ApiError, namespaced
from monitor.controller.cache import read_nodes as read
from monitor.controller.cache.snapshot import NodeSnapshot
from monitor.controller.node.actions import StartRepair
from monitor.controller.node.executor import Executor
from monitor.controller.rights import Right, needed_rights
from monitor.controller.stream import Stream
from sandbox.cluster import NAMESPACE
from sandbox.shell import wait_for
from sandbox.workloads import create_nested_pod
from tests.integration.controller.rig import EVICTABLE, NO_RUNNER, gpu_pod, unready, uuids

NEWER = VERSION + 1
REPAIR = {"mode": "repair"}
BINDING = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/gpugate-controller"
UNVERIFIED = [{"key": names.UNVERIFIED_TAINT, "effect": "NoSchedule"}]


@pytest.fixture(autouse=True)
def default_chart_afterwards(cluster):
    yield
    cluster.apply_chart()


def only(mode):
    """The sandbox's own values have a pool for each of the higher modes."""
    return {"mode": mode, "pools": []}


def controller_check(gpugate):
    return json.loads(gpugate("doctor", "-ojson")[1])["checks"]["controller"]


def condemn(rig, namespace, node):
    pod = rig.create_pod(namespace, f"on-{node}", gpu_pod(node=node, checked=True), running=False)
    rig.fail_check(pod, uuids(node)[:1])
    rig.answer_checks(node, "unhealthy")
    rig.reaches(node, "NeedsHuman")
    rig.api.delete(rig.path(pod), {"gracePeriodSeconds": 0})


def test_a_deeply_nested_pod_is_drained_like_any_other_also_after_a_restart(cluster, rig, namespace, gpugate):
    cluster.apply_chart(REPAIR)
    rig.start("a", values=REPAIR)
    cluster.api.patch(f"{NAMESPACES}/{namespace}", {"metadata": {"annotations": EVICTABLE}})
    pod = create_nested_pod(cluster.api, namespace, "odd", gpu_pod(node="a"))
    rig.crash_and_restart()

    rig.fail("a", "reboot")

    wait_for("its eviction", lambda: rig.is_leaving(pod))
    assert (rig.jobs(), gpugate("status")[0], "odd" in gpugate("why", "a")[1]) == ([], 0, True)
    rig.finish_eviction(pod)
    assert len(wait_for("the Job", rig.jobs)) == 1


def test_no_repair_starts_under_a_pod_that_the_cache_has_not_seen(cluster, rig, namespace):
    rig.start("a").process.stop()
    settings = Settings()
    view = NodeSnapshot(
        read.read_node(cluster.node("a"), settings), read.read_gpunode(cluster.api.get(f"{GPUNODES}/a"))
    )
    applier = Executor(cluster.api, settings, NAMESPACE, view, Stream(lambda event: None))
    start = StartRepair("step", Attempt(repair="reboot", at=0))
    pod = rig.create_pod(namespace, "late", gpu_pod(0, node="a"))

    # The error becomes an Event on the Node, and so names no pod.
    with pytest.raises(ApiError, match=r"^the reboot waits, as a pod is still on the node$"):
        applier.apply(start)
    assert rig.jobs() == []
    cluster.api.delete(rig.path(pod), {"gracePeriodSeconds": 0})
    applier.apply(start)
    assert len(rig.jobs()) == 1


def test_damaged_deleted_and_newer_records_keep_their_holds_and_stop_no_other_node(
    cluster, rig, namespace, gpugate
):
    held = ("damaged", "deleted", "newer")
    cluster.apply_chart(only("block"))  # so that the check pods have to pass the admission policy too
    rig.start(
        *held,
        "healthy",
        "other",
        values=NO_RUNNER | {"pools": [], "budgets": {"held": 5}, "quarantine": {"correlation": {"nodes": 9}}},
    )
    for node in held:
        condemn(rig, namespace, node)
    broken = {"state": "Repairing", "incident": {"attempts": [{"rung": "wait", "at": 1}], "heldSince": 1e308}}

    for node, spec in (("damaged", broken), ("healthy", broken), ("newer", {"v": NEWER})):
        cluster.api.patch(f"{GPUNODES}/{node}", {"spec": spec})
    cluster.api.delete(f"{GPUNODES}/deleted")
    newer = cluster.api.get(f"{GPUNODES}/newer")["spec"]
    rig.fail("other", "wait")

    rig.reaches("other", "Quarantined")
    for node in held[:2]:
        wait_for("its Event", lambda node=node: "RecordLost" in rig.events("default", "Node", node))
        assert rig.reaches(node, "NeedsHuman").incident.failed_check.confirmed
    assert [cluster.taints(node) for node in (*held, "healthy")] == [{names.UNHEALTHY_TAINT}] * 3 + [set()]
    assert f"version {NEWER}" in wait_for(
        "its Event", lambda: rig.events("default", "Node", "newer").get("SetAside")
    )
    assert rig.metric('gpugate_set_aside_objects{resource="gpunodes"}') == 1
    assert controller_check(gpugate)["details"][0].startswith(
        f"gpunodes/newer: its record has the version {NEWER}"
    )
    assert f"version {NEWER}" in gpugate("why", "newer")[1]
    assert "--force returns it untested" in gpugate("release", "newer")[1]
    assert gpugate("release", "newer", "--force")[0] == 0
    assert (cluster.taints("newer"), cluster.api.get(f"{GPUNODES}/newer")["spec"]) == (set(), newer)


def test_a_record_that_a_finalizer_keeps_is_taken_over_by_the_nodes_namesake(cluster, rig):
    rig.start("a")
    cluster.api.patch(f"{GPUNODES}/a", {"metadata": {"finalizers": ["example.com/keep"]}})
    try:
        cluster.api.delete(f"{NODES}/a")
        cluster.add_node("a")
        rig.fail("a", "wait", Condition.THERMAL)
        rig.reaches("a", "Quarantined")
        rig.recover("a", Condition.THERMAL)

        assert rig.reaches("a", "Healthy").reason == "Recovered"
    finally:
        cluster.api.patch(f"{GPUNODES}/a", {"metadata": {"finalizers": None}})


@pytest.mark.parametrize("restarted", [False, True])
def test_a_controller_without_its_rights_says_so_and_recovers(cluster, rig, gpugate, restarted):
    rig.start("a")
    cluster.api.delete(BINDING)
    if restarted:
        rig.controller.process.stop()
        rig.start(wait=False)
    rig.fail("a", "wait")

    wait_for(
        "it to be unready",
        lambda: "may not" in unready(rig.controller) and "patch nodes" in unready(rig.controller),
    )
    wait_for(
        "doctor to say so",
        lambda: controller_check(gpugate)["message"] == "the leader cannot read or change what it needs to",
    )
    assert (rig.controller.fetch("/healthz"), rig.metric("gpugate_api_problems") > 0) == ("ok\n", True)
    cluster.apply_chart()
    rig.reaches("a", "Quarantined")
    rig.controller.wait_until_ready()


@pytest.mark.parametrize("mode", list(names.Mode))
def test_each_mode_has_the_rights_that_it_needs_and_not_those_of_a_higher_one(cluster, mode):
    cluster.apply_chart(only(mode))
    api = Api.connect(cluster.account_kubeconfig("controller"))
    needed, highest = (needed_rights(Settings(mode=name), NAMESPACE) for name in (mode, "repair"))

    def is_allowed(right: Right):
        review = {"spec": {"resourceAttributes": right._asdict()}}
        return api.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)["status"][
            "allowed"
        ]

    assert wait_for("the roles", lambda: list(filter(is_allowed, highest)) == needed)


@pytest.mark.parametrize(
    ("mode", "name", "change", "refusal"),
    [
        ("block", "p", {"hostPID": True}, "may not use the node's namespaces"),
        ("block", "p", {"serviceAccountName": "gpugate-agent"}, "the default ServiceAccount"),
        ("block", "p", {"volumes": [{"name": "v", "hostPath": {"path": "/"}}]}, "or files"),
        (
            "drain",
            "p",
            {"initContainers": [{"name": "i", "image": "x", "securityContext": {"privileged": True}}]},
            "privileged",
        ),
        ("observe", "p", {"hostNetwork": True}, "may not use the node's namespaces"),
    ],
)
def test_short_of_repair_the_controller_cannot_create_a_pod_that_owns_its_node(
    cluster, mode, name, change, refusal
):
    cluster.apply_chart(only(mode))
    api, pods = Api.connect(cluster.account_kubeconfig("controller")), namespaced(NAMESPACE, "pods")

    def answer(name, change):
        try:
            api.create(pods, {"metadata": {"name": name}, "spec": gpu_pod() | change}, {"dryRun": "All"})
        except ApiError as error:
            return str(error)
        return "created"

    wait_for("the policy", lambda: refusal in answer(name, change))
    assert answer("gpugate-check-1", {}) == "created"


@pytest.mark.parametrize("how", ["observe", "uninstall"])
def test_all_that_repair_did_is_undone_with_the_rights_of_observe(cluster, rig, gpugate, namespace, how):
    values = REPAIR | {"quarantine": {"cordon": True}, "budgets": {"held": 3}}
    cluster.apply_chart(values)
    rig.start("repairing", "newer", values=values)
    cluster.add_node("new", taints=UNVERIFIED)
    rig.fail("repairing", "reboot")
    rig.fail("newer", "wait", code="Other")
    rig.reaches("newer", "Quarantined")
    cluster.api.patch(f"{GPUNODES}/newer", {"spec": {"v": NEWER}})
    wait_for("the Job", rig.jobs)
    pod = rig.own_pod("new")
    rig.controller.process.stop()

    cluster.apply_chart(only("observe"))
    if how == "observe":
        rig.start(values=only("observe"))
    else:
        assert gpugate("retire", kubeconfig=cluster.account_kubeconfig("controller"))[0] == 0

    # With gpugate gone, only a cordon keeps jobs off a node that is known to be faulty.
    left = {"unschedulable": True} if how == "uninstall" else {}
    wait_for(
        "no mark of gpugate's to be left",
        lambda: [cluster.node(name)["spec"] for name in ("repairing", "newer", "new")] == [left, left, {}],
    )
    wait_for("its Job and its pod to go", lambda: not rig.jobs() and rig.is_leaving(pod))


def test_a_tripped_breaker_outlives_a_restart_and_is_resumed_by_its_code(cluster, rig, gpugate, namespace):
    nodes, values = ("a", "b", "c"), {"mode": "drain", "budgets": {"held": 3, "disrupted": 3}}
    rig.start(*nodes, values=values)
    for node in nodes[:2]:
        rig.fail(node, "reboot")
        rig.reaches(node, "NeedsHuman")
    pod = rig.create_pod(namespace, "busy", gpu_pod(node="c"))
    rig.fail("c", "reboot")
    wait_for("the circuit breaker", lambda: rig.spec("c").wait == "Brake")
    rig.crash_and_restart()

    gauge = 'gpugate_braked_nodes{fault="Xid79",shared="no driver version, pool or model"}'
    wait_for("the gauge", lambda: rig.metric(gauge) == 3)
    advice = "`gpugate resume --fault Xid79`, gpugate drains and repairs these nodes if their mode allows it"
    assert advice in " ".join(gpugate("status")[1].split())
    assert gpugate("resume", "--fault=Xid48") == (
        2,
        "Error: there is nothing to resume, as the circuit breaker is not tripped for 'Xid48'; "
        "these faults can be resumed: Xid79\n",
    )
    assert not rig.is_leaving(pod)
    assert gpugate("resume", "--fault=xid-79")[0] == 0
    wait_for("the eviction", lambda: rig.is_leaving(pod))
