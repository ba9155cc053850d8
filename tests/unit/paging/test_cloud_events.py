"""What a receiver of CloudEvents gets, as the official SDK reads it."""

from cloudevents.core.bindings.http import HTTPMessage, from_http_event

from tests.unit.controller.model import GPUS, MINUTE
from tests.unit.paging.fleet import SERIALS, Fleet


def test_every_transition_arrives_with_the_details_of_its_incident(server):
    fleet = Fleet(
        clusterName="eu-1",
        metrics={"alerts": {"runbookUrl": "/wiki/gpu"}},
        notifications={"receivers": [{"name": "events", "url": f"{server.url}/events"}]},
    )
    fleet.fail("n0", "reset", code="Xid119", gpu=GPUS[2])
    fleet.tell_pod("n0", "train")
    fleet.wait(MINUTE)
    incident = fleet.spec().incident.id
    fleet.request("n0", "acknowledge")
    fleet.wait(1)
    fleet.recover("n0")
    fleet.release("n0")
    fleet.wait(MINUTE)
    fleet.hold("n0")
    changes = fleet.spec().history

    events = [from_http_event(HTTPMessage(headers, body)) for headers, body in server.got["/events"]]
    assert [event.get_type() for event in events] == [
        f"io.gpugate.node.{change.reason}" for change in changes
    ]
    assert [int(event.get_time().timestamp()) for event in events] == [int(change.at) for change in changes]
    assert len({event.get_id() for event in events}) == len(events)
    assert {(event.get_source(), event.get_subject()) for event in events} == {("gpugate", "n0")}
    data = {event.get_data()["reason"]: event.get_data() for event in events}
    assert data["RepairNotAllowed"] == {
        "node": "n0",
        "state": "NeedsHuman",
        "reason": "RepairNotAllowed",
        "message": changes[1].message,
        "cluster": "eu-1",
        "incident": incident,
        "faults": [{"code": "Xid119", "gpus": [GPUS[2]], "serials": [SERIALS[2]]}],
        "workloads": ["team/job/train"],
        "runbook": "/wiki/gpu#gpugatenodeneedshuman",
    }
    assert {data[reason]["incident"] for reason in ("FaultFound", "Acknowledged", "Released")} == {incident}
    assert (data["HeldByHand"]["faults"], data["HeldByHand"]["workloads"]) == ([], [])
