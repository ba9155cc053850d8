"""Commands that must change nothing: a dry run, and a roll that an outdated CRD would turn into a hold."""

from gpugate.kube.client import JSON_PATCH, MAINTENANCES
from monitor.controller import pauses
from sandbox.cluster import NAMESPACE
from sandbox.shell import wait_for
from tests.integration.views.test_crds import CRDS, until_judged
from tests.integration.views.test_operator_commands import fails, succeeds


def test_a_dry_run_of_resume_names_the_nodes_and_leaves_the_breaker_tripped(cluster, rig):
    nodes, admin = ("a", "b", "c"), cluster.kubeconfig
    rig.start(*nodes, values={"mode": "drain"})
    for node in nodes:
        rig.fail(node, "reboot")

    def stopped_nodes():
        return [node for node in nodes if (incident := rig.spec(node).incident) and incident.shared]

    wait_for("the circuit breaker", lambda: len(stopped_nodes()) == 3)
    resume = ("resume", "-n", NAMESPACE, "--fault")

    said = succeeds(admin, *resume, "xid-79", "--dry-run")

    assert said == "The circuit breaker would be reset for Xid79, on 3 nodes: a, b, c.\n"
    assert (pauses.fleet_state(cluster.api, NAMESPACE).resumed, len(stopped_nodes())) == ({}, 3)
    assert "can be resumed: Xid79" in fails(admin, *resume, "Xid48", "--dry-run", status=2)
    assert succeeds(admin, *resume, "Xid79") == said.replace("would be reset", "is reset")
    wait_for("the fault to be resumed", lambda: not stopped_nodes())


def test_a_roll_is_refused_if_the_crd_would_drop_its_limit(cluster, rig):
    rig.start("a", "b")
    admin, path = cluster.kubeconfig, f"{CRDS}/gpumaintenances.gpugate.io"
    roll = ("hold", "a", "b", "--drain", "--max-unavailable=1", "--reason=firmware")
    present = cluster.api.get(path)["spec"]
    spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec"
    rules = present["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"][
        "x-kubernetes-validations"
    ]
    older = [
        {"op": "remove", "path": f"{spec}/properties/maxUnavailable"},
        {
            "op": "replace",
            "path": f"{spec}/x-kubernetes-validations",
            "value": [rule for rule in rules if "maxUnavailable" not in rule["rule"]],
        },
    ]
    cluster.api.patch(path, older, JSON_PATCH)
    try:
        until_judged(cluster.api, "failed")
        for dry_run in ((), ("--dry-run",)):
            assert "does not know maxUnavailable" in fails(admin, *roll, *dry_run)
        assert list(cluster.api.items(MAINTENANCES)) == []
    finally:
        cluster.api.patch(path, {"spec": present})
        until_judged(cluster.api, "ok")
    assert "1 at a time" in succeeds(admin, *roll, "--dry-run")
