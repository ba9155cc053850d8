"""The history and its receivers, against a real API server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gpugate.api import names
from gpugate.api.history import History, open_history
from gpugate.kube.client import GPUNODES, HISTORIES, NODES
from sandbox.shell import wait_for
from tests.integration.controller.rig import gpu_pod, uuids

NO_DELAY = {"quarantine": {"correlation": {"delay": 0}}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.got.setdefault(self.path, []).append((self.server.status, body))
        if self.path == "/hangs":
            self.server.over.wait()
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.status, server.over = {}, 200, threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


def test_each_entry_arrives_in_order_across_an_outage_and_a_change_of_leader(rig, server):
    url = f"http://127.0.0.1:{server.server_port}"
    receivers = [
        {"name": "events", "url": f"{url}/events"},
        {"name": "chat", "url": f"{url}/chat", "format": "slack", "states": ["NeedsHuman"]},
        {"name": "hangs", "url": f"{url}/hangs"},
    ]
    server.status = 503
    rig.start("a", values={"notifications": {"receivers": receivers}, **NO_DELAY})
    rig.fail("a", "none")
    rig.reaches("a", "NeedsHuman")
    wait_for("a first try", lambda: server.got.get("/events"))
    wait_for("the backlog", lambda: rig.metric('gpugate_notifications_backlog{receiver="events"}') == 2)

    rig.controller.process.kill()
    server.status = 200
    rig.crash_and_restart()
    wait_for("the backlog to go", lambda: server.got["/events"][-1][1]["data"]["state"] == "NeedsHuman")
    taken = [body for status, body in server.got["/events"] if status == 200]
    assert [event["data"]["reason"] for event in taken] == rig.reasons("a")
    assert taken[0] == server.got["/events"][0][1]
    [said] = wait_for(
        "the chat", lambda: [body for status, body in server.got.get("/chat", ()) if status == 200]
    )
    assert said["text"].startswith("gpugate: a is NeedsHuman")
    assert rig.metric('gpugate_notifications_backlog{receiver="hangs"}') == 2


def test_the_on_call_gets_one_page_and_one_all_clear_whatever_an_operator_does(rig, server, gpugate):
    url = f"http://127.0.0.1:{server.server_port}/on-call"
    receivers = [
        {"name": "on-call", "url": url, "states": ["NeedsHuman"]},
        {"name": "chat", "url": f"{url}/chat", "format": "slack"},
    ]
    rig.start("a", "b", values={"notifications": {"receivers": receivers}, **NO_DELAY})

    def chat():
        return [body["text"].split(" (")[0] for _, body in server.got.get("/on-call/chat", ())]

    def pages():
        return [(body["subject"], body["data"]["state"]) for _, body in server.got.get("/on-call", ())]

    assert gpugate("hold", "b", "--drain", "--reason=fan noise")[0] == 0
    rig.reaches("b", "Maintenance")
    rig.fail("a", "none")
    rig.reaches("a", "NeedsHuman")
    incident = rig.spec("a").incident.id
    wait_for("the record of the page", lambda: rig.api.get(f"{HISTORIES}/a")["spec"].get("paged"))
    labels = f'fault="Xid79",incident="{incident}",node="a",serial=""'
    assert rig.metric(f"gpugate_incident_needs_human{{{labels}}}") == 1
    assert gpugate("hold", "a", "--reason=looking into it")[0] == 0
    assert gpugate("ack", "a")[0] == 0
    rig.recover("a")
    gpugate("release", "a", "--force")
    rig.reaches("a", "Healthy")

    wait_for("the all-clear", lambda: ("a", "Healthy") in pages())
    assert pages() == [("a", "NeedsHuman"), ("a", "Healthy")]
    assert "Acknowledged" in rig.reasons("a")
    wait_for("the end of the page", lambda: not rig.api.get(f"{HISTORIES}/a")["spec"].get("paged"))
    assert chat() == ["gpugate: a is NeedsHuman", "gpugate: a is Healthy"]
    details = {
        (body["data"]["incident"], body["data"]["faults"][0]["code"]) for _, body in server.got["/on-call"]
    }
    assert details == {(incident, "Xid79")}


def test_a_shared_fault_is_one_page_and_one_resolution_across_a_change_of_leader(rig, server):
    receiver = {"name": "chat", "url": f"http://127.0.0.1:{server.server_port}/chat", "format": "slack"}
    values = {"notifications": {"receivers": [receiver]}, "budgets": {"held": 3}}
    rig.start(*"abc", values=values | {"quarantine": {"correlation": {"delay": 10}}})

    def covered():
        return [node for node in "abc" if rig.api.get(f"{HISTORIES}/{node}")["spec"].get("paged")]

    for node in "abc":
        rig.fail(node, "wait", names.Condition.THERMAL, "ThermalSlowdown")
    wait_for("the page to cover each node", lambda: len(covered()) == 3)
    rig.crash_and_restart()
    for node in "abc":
        rig.recover(node, names.Condition.THERMAL)
    wait_for("the page to end", lambda: not covered())

    page, resolution = (body["text"] for _, body in server.got["/chat"])
    assert page.startswith("gpugate: 3 nodes have the same fault (ThermalSlowdown)")
    assert resolution.startswith("gpugate: the shared fault (ThermalSlowdown) is resolved")


def test_a_node_in_maintenance_is_no_silent_agent_and_counts_as_acknowledged(rig, gpugate):
    rig.start("a", "b", values={"agent": {"heartbeat": 1}, "controller": {"agentTimeout": 3}})
    assert gpugate("hold", "a", "--reason=powered off")[0] == 0
    rig.reaches("a", "Maintenance")
    rig.report("b")  # so that the agent of b falls silent after that of a
    wait_for("b to be heard", lambda: rig.metric("gpugate_silent_agents") == 0)
    wait_for("b to fall silent", lambda: rig.metric("gpugate_silent_agents"))
    assert rig.metric("gpugate_silent_agents") == 1
    assert rig.metric('gpugate_node_acknowledged{node="a"}') == 1
    assert rig.metric('gpugate_nodes{state="Maintenance"}') == 1


def test_deleting_the_gpunode_of_a_held_node_leaves_one_incident(cluster, rig):
    def history():
        found = cluster.api.find(f"{HISTORIES}/a")
        return open_history(found)[0] if found else History()

    rig.start("a")
    rig.fail("a", "none")
    rig.reaches("a", "NeedsHuman")
    wait_for("its history", lambda: history().episodes)
    cluster.api.delete(f"{GPUNODES}/a")
    wait_for("a new GpuNode", lambda: cluster.api.find(f"{GPUNODES}/a"))
    rig.fail("a", "none")
    rig.reaches("a", "NeedsHuman")

    wait_for("the new record's entries", lambda: history().through == rig.spec("a").history[-1].at)
    [episode] = history().episodes
    assert (episode.closed, episode.nature) == (None, "hardware")
    assert [(fault.code, fault.gpus) for fault in episode.faults] == [("Xid79", uuids("a")[:1])]
    assert "NodeDeleted" not in [entry.reason for entry in history().entries]


def test_a_deleted_nodes_drain_still_counts_after_a_restart(cluster, rig):
    rig.start("a", "b", values={"mode": "repair"})
    rig.fail("a", "reboot")
    rig.reaches("a", "Repairing")
    for collection in (NODES, GPUNODES):
        cluster.api.delete(f"{collection}/a")

    def is_written():
        found = cluster.api.find(f"{HISTORIES}/a")
        return found and open_history(found)[0].entries[-1].reason == "NodeDeleted"

    wait_for("the end of its history", is_written)
    rig.crash_and_restart()
    used = 'gpugate_budget_used_nodes{budget="disruptedPerHour",pool=""}'
    wait_for("the drain to count", lambda: rig.metric(used) == 1)


def test_a_history_outlives_its_node_and_a_damaged_one_harms_no_other(cluster, rig, gpugate):
    for name, spec in (("b", {"entries": "junk", "episodes": [7]}), ("c", {"v": 99})):
        body = {
            "apiVersion": names.API_VERSION,
            "kind": "GpuHistory",
            "metadata": {"name": name},
            "spec": spec,
        }
        cluster.api.create(HISTORIES, body)
    rig.start("a", "b", "c", "quiet", values={"budgets": {"held": 3}})
    for node in "abc":
        rig.fail(node, "none", code=f"Only{node}")
        rig.reaches(node, "NeedsHuman")
    wait_for("the damaged one to go on", lambda: cluster.api.get(f"{HISTORIES}/b")["spec"].get("last") == 2)
    for collection in (NODES, GPUNODES):
        cluster.api.delete(f"{collection}/a")
    wait_for(
        "its incident to end", lambda: cluster.api.get(f"{HISTORIES}/a")["spec"]["episodes"][0].get("closed")
    )

    assert cluster.api.get(f"{HISTORIES}/c")["spec"] == {"v": 99}
    assert cluster.api.find(f"{HISTORIES}/quiet") is None
    for subject in ("a", "A", uuids("a")[0], uuids("a")[0].upper()):
        assert "has had 1 hardware incident" in gpugate("history", subject)[1]
    for subject in ("quiet", uuids("a")[1], uuids("quiet")[1]):
        assert "has had 0 hardware incidents" in gpugate("history", subject)[1]
    assert "fault,Onlya,,incidents,1" in gpugate("history", "-o", "csv")[1]
    assert "c was written by a later release" in gpugate("history")[1]
    assert [gpugate("history", name)[0] for name in ("nothing", "a,b", "../nodes", "")] == [2] * 4


def test_the_fleets_report_has_the_job_that_was_hit_and_the_nodes_that_have_left(cluster, rig, gpugate):
    def report(*arguments):
        status, output = gpugate("history", "--since=1h", "-ojson", *arguments)
        assert status == 0, output
        return json.loads(output)

    rig.start("a", "b", "c", "d", values={"mode": "drain"})
    for node in "abc":
        cluster.api.patch(f"{NODES}/{node}", {"metadata": {"labels": {"rack": "7"}}})
    namespace = cluster.create_namespace()
    pod = rig.create_pod(namespace, "train", gpu_pod(8, node="a"))
    rig.fail("a", "reboot")
    rig.finish_eviction(pod)
    wait_for("the hit to be recorded", lambda: report()["workloads"])
    for node in "ab":
        cluster.api.delete(f"{NODES}/{node}")
        cluster.api.delete(f"{GPUNODES}/{node}")
    wait_for("both to have left", lambda: report("-l", "rack in (7,8)")["nodesLeft"] == 2)

    rack = report("-l", "rack=7")
    assert (rack["nodes"], rack["hardwareIncidents"], report("-l", "rack!=7")["nodes"]) == (3, 1, 1)
    assert rack["workloads"] == [
        {"namespace": namespace, "workload": "Pod/train", "incidents": 1, "maintenances": 0}
    ]
    assert rack["availabilityPercent"] < 100
    assert "does not cover the period" in rack["warnings"][0]
    assert f",{namespace}/Pod/train" in gpugate("history", "--incidents", "-ocsv")[1]
    assert [gpugate("history", "-l", selector)[0] for selector in ("rack=9", "rack=(")] == [2, 2]
    assert "(none)" in gpugate("status", "--by=pool")[1]


def test_a_report_says_what_it_lacks_and_overwrites_nothing(cluster, rig, gpugate, tmp_path):
    rig.start("a")
    rig.fail("a", "replace", names.Condition.MEMORY, "RowRemapFailed")
    wait_for("its history", lambda: cluster.api.find(f"{HISTORIES}/a"))
    status, page = gpugate("report", "a", f"--file={tmp_path / 'a.tar.gz'}")
    assert (status, "is an RMA candidate" in page, "Missing: no agent" in page) == (0, True, True)
    assert gpugate("report", "a", f"--file={tmp_path / 'a.tar.gz'}")[0] == 2


def test_maintenance_by_hand_is_planned_called_off_and_gone_after_retiring(cluster, rig, gpugate):
    rig.start("a")
    for time, words in (
        ("2027-01-05 22:00", "zone"),
        ("2020-01-05T22:00Z", "past"),
        ("+soon", "cannot read"),
    ):
        status, said = gpugate("hold", "a", "--reason=firmware", f"--at={time}")
        assert (status, words in said) == (2, True)
    assert "is planned at" in gpugate("hold", "a", "--reason=firmware", "--at=+5h")[1]
    assert ("maintenance is planned" in gpugate("why", "a")[1], rig.spec("a").state) == (True, "Healthy")
    gpugate("release", "a")
    [window] = rig.spec("a").maintenance  # a release never cancels a future window
    assert gpugate("hold", f"--cancel={window.source}")[0] == 0
    wait_for("the window to be called off", lambda: rig.spec("a").maintenance == ())

    gpugate("hold", "a", "--reason=firmware", "--at=+15s")
    rig.reaches("a", "Maintenance")
    rig.controller.process.stop()
    assert gpugate("retire")[0] == 0
    node, record = cluster.node("a"), cluster.api.get(f"{GPUNODES}/a")
    assert "gpugate.io/" not in json.dumps(
        [node["spec"], *map(node["metadata"].get, ("labels", "annotations"))]
    )
    assert (record["metadata"].get("annotations"), node["spec"].get("unschedulable")) == (None, None)
