"""What a real API server does with gpugate's four kinds."""

import pytest

from gpugate.api import names
from gpugate.api.maintenance import MaintenanceSpec, MaintenanceStatus, NodeProgress
from gpugate.api.record import to_datetime
from gpugate.api.request import PeerGroup, RequestSpec, RequestStatus, SeenFault
from gpugate.api.runs import CheckSummary, LastTest
from gpugate.kube.client import GPUNODES, HISTORIES, MAINTENANCES, REQUESTS, ApiError

KINDS = {
    GPUNODES: "GpuNode",
    HISTORIES: "GpuHistory",
    MAINTENANCES: "GpuMaintenance",
    REQUESTS: "GpuRequest",
}
HOLD = {"nodes": ["n0"], "reason": "fans"}
RELEASE = {"node": "n0", "action": "release"}
VERIFY = {"node": "n0", "action": "verify"}


def create(api, collection, spec, name="one"):
    body = {"apiVersion": names.API_VERSION, "kind": KINDS[collection], "metadata": {"name": name}}
    return api.create(collection, body if spec is None else body | {"spec": spec})


def test_a_maintenance_keeps_every_field_of_its_model(cluster):
    start = to_datetime(2e9)
    spec = MaintenanceSpec(
        nodes=("a", "b"), reason="fans", requested_by="al", start=start, end=to_datetime(3e9), drain=True
    )
    progress = NodeProgress(phase="Held", message="held", observed_uid="u", observed_start=start)
    status = MaintenanceStatus(nodes={"a": progress})
    create(cluster.api, MAINTENANCES, spec.to_json())
    stored = cluster.api.patch(f"{MAINTENANCES}/one/status", {"status": status.to_json()})
    assert (stored["spec"], stored["status"]) == (spec.to_json(), status.to_json())
    row = cluster.kubectl("get", "gpumaintenances", "--no-headers").split()
    assert row[:6] == ["one", '["a","b"]', "2033-05-18T03:33:20Z", "2065-01-24T05:20:00Z", "true", "fans"]


def test_a_request_keeps_every_field_of_its_model(cluster):
    spec = RequestSpec(
        node="a",
        action="verify",
        incident="17",
        faults=(SeenFault(name="Xid79", last_seen=1800000000.123456),),
        peers=PeerGroup(name="rack-1", size=2),
    )
    checks = (CheckSummary(check="nvml", verdict="healthy"), CheckSummary(check="dcgm-diag"))
    test = LastTest(at=5.5, level="deep", purpose="onDemand", verdict="healthy", checks=checks, untested=(1,))
    status = RequestStatus(phase="Done", finished_at=to_datetime(2e9), verdict="healthy", test=test)
    create(cluster.api, REQUESTS, spec.to_json())
    stored = cluster.api.patch(f"{REQUESTS}/one/status", {"status": status.to_json()})
    assert (stored["spec"], stored["status"]) == (spec.to_json(), status.to_json())
    row = cluster.kubectl("get", "gpurequests", "--no-headers").split()
    assert row[:5] == ["one", "a", "verify", "Done", "healthy"]


@pytest.mark.parametrize(
    ("collection", "spec", "complaint"),
    [
        (MAINTENANCES, None, "spec: Required"),
        (MAINTENANCES, {"nodes": ["n0"]}, "spec.reason: Required"),
        (MAINTENANCES, HOLD | {"nodes": []}, "spec.nodes"),
        (MAINTENANCES, HOLD | {"nodes": [""]}, r"spec.nodes\[0\]"),
        (MAINTENANCES, HOLD | {"start": "tomorrow"}, "spec.start"),
        (MAINTENANCES, HOLD | {"start": "2030-01-01T10:00:00"}, "spec.start"),
        (MAINTENANCES, HOLD | {"drain": "no"}, "spec.drain"),
        (
            MAINTENANCES,
            HOLD | {"start": "2030-01-01T10:00:00Z", "end": "2030-01-01T11:00:00+01:00"},
            "end must be after start",
        ),
        (MAINTENANCES, {"reason": "fans"}, "either nodes or a selector"),
        (MAINTENANCES, HOLD | {"selector": {"pool": "a"}}, "either nodes or a selector"),
        (MAINTENANCES, {"reason": "fans", "selector": {}}, "spec.selector"),
        (MAINTENANCES, HOLD | {"maxUnavailable": 0}, "spec.maxUnavailable"),
        (REQUESTS, VERIFY | {"force": True}, "force is only for a release"),
        (REQUESTS, VERIFY | {"acceptHardware": True}, "acceptHardware is only for a release"),
        (REQUESTS, VERIFY | {"maintenance": ["fans"]}, "maintenance is only for a release"),
        (REQUESTS, RELEASE | {"action": "acknowledge", "force": True}, "force is only for a release"),
        (REQUESTS, RELEASE | {"level": "quick"}, "level is only for a verification"),
        (REQUESTS, RELEASE | {"peers": {"name": "rack", "size": 2}}, "peers is only for a verification"),
        (REQUESTS, None, "spec: Required"),
        (REQUESTS, {"node": "n0"}, "spec.action: Required"),
        (REQUESTS, RELEASE | {"action": "free"}, "spec.action"),
        (REQUESTS, RELEASE | {"force": "false"}, "spec.force"),
        (REQUESTS, RELEASE | {"level": "endless"}, "spec.level"),
        (REQUESTS, RELEASE | {"faults": ["Xid79"]}, r"spec.faults\[0\]"),
        (REQUESTS, RELEASE | {"peers": {"name": "rack", "size": 1}}, "spec.peers.size"),
    ],
)
def test_a_malformed_object_is_refused(cluster, collection, spec, complaint):
    with pytest.raises(ApiError, match=complaint) as refusal:
        create(cluster.api, collection, spec)
    assert refusal.value.status == 422


def test_a_request_cannot_be_changed_but_a_maintenance_can(cluster):
    create(cluster.api, REQUESTS, RELEASE)
    with pytest.raises(ApiError, match="spec is immutable"):
        cluster.api.patch(f"{REQUESTS}/one", {"spec": {"force": True}})
    create(cluster.api, MAINTENANCES, HOLD)
    assert cluster.api.patch(f"{MAINTENANCES}/one", {"spec": {"drain": True}})["spec"]["drain"]


def test_a_roll_can_change_its_pace_but_cannot_become_a_hold_of_all_its_nodes(cluster):
    create(cluster.api, MAINTENANCES, HOLD | {"maxUnavailable": 1}, "roll")
    create(cluster.api, MAINTENANCES, HOLD, "hold")
    cluster.api.patch(f"{MAINTENANCES}/roll", {"spec": {"maxUnavailable": 2}})
    for name, limit in (("roll", None), ("hold", 1)):
        with pytest.raises(ApiError, match="not added or removed"):
            cluster.api.patch(f"{MAINTENANCES}/{name}", {"spec": {"maxUnavailable": limit}})


@pytest.mark.parametrize("collection", [GPUNODES, HISTORIES])
@pytest.mark.parametrize(
    "content",
    [
        {"v": 99, "state": "Levitating", "new": {"a": [1]}, "incident": {"causes": [{"kind": "x", "y": 1}]}},
        {"v": "x", "since": "noon", "incident": [1], "history": {"a": 1}, "entries": 7, "gpus": "many"},
        {"incident": {"causes": [None, 3, {"part": None}]}, "episodes": [{"faults": [[]]}], "run": None},
    ],
    ids=["newer", "wrong types", "nulls"],
)
def test_a_newer_or_damaged_record_is_neither_refused_nor_pruned(cluster, collection, content):
    created = create(cluster.api, collection, content)
    assert cluster.api.get(f"{collection}/one")["spec"] == content
    if collection == GPUNODES:
        assert (
            cluster.api.replace(f"{GPUNODES}/one/status", created | {"status": content})["status"] == content
        )


def test_kubectl_explains_each_kind(cluster):
    for field, words in (
        ("gpumaintenances.spec.end", "Without an end"),
        ("gpurequests.spec.force", "untested"),
        ("gpunodes.spec.incident.failedCheck", "check"),
        ("gpuhistories.spec.entries", "reason"),
    ):
        assert words in cluster.kubectl("explain", field)
