"""Who is called, in Slack and by the series behind the alerts, which follow the same rules."""

import pytest
from prometheus_client import generate_latest

from gpugate.api.names import Condition
from gpugate.api.notice import Notice
from monitor.controller.notices.metrics import Interruptions
from tests.unit.controller.model import GPUS, HOUR, MINUTE
from tests.unit.monitoring.programs import check_metrics
from tests.unit.paging.fleet import SERIALS, Fleet

PAGE, RESOLUTION = "n0 is NeedsHuman", "n0 is Healthy"
MANY = [f"n{index}" for index in range(6)]


class OnCall(Fleet):
    def __init__(self, server, states=(), **values):
        self.server = server
        receivers = [{"name": "chat", "format": "slack", "url": f"{server.url}/chat", "states": states}]
        super().__init__(notifications={"receivers": receivers}, **values)

    def texts(self):
        self.settle()
        return [body["text"] for body in self.server.bodies("/chat")]

    def said(self):
        """Returns how each message begins."""
        return [text.removeprefix("gpugate: ").split(" (")[0].split(":")[0] for text in self.texts()]

    def alerts(self):
        return [(labels["node"], labels["fault"]) for labels in self.series("gpugate_incident_needs_human")]

    def break_down(self, name="n0"):
        self.fail(name, "reset", code="Xid119", gpu=GPUS[2])
        self.wait(2 * MINUTE)

    def repair(self, name="n0"):
        self.recover(name)
        self.release(name)
        self.wait(1)


def test_a_page_and_its_resolution_say_what_broke_and_whom_it_hit(server):
    fleet = OnCall(server, clusterName="eu-1", metrics={"alerts": {"runbookUrl": "/wiki/gpu"}})
    fleet.tell_pod("n0", "hit-last-week")
    fleet.wait(HOUR)
    fleet.fail("n0", "reset", code="Xid119", gpu=GPUS[2])
    fleet.tell_pod("n0", "train")
    fleet.tell_pod("n1", "elsewhere")
    fleet.wait(2 * MINUTE)
    incident = fleet.spec().incident.id
    assert fleet.series("gpugate_incident_needs_human") == [
        {"node": "n0", "incident": incident, "fault": "Xid119", "serial": SERIALS[2]}
    ]
    assert fleet.series("gpugate_incident_workload") == [{"node": "n0", "workload": "team/job/train"}]
    fleet.repair()

    page, resolution = (text.splitlines() for text in fleet.texts())
    assert page[0].startswith("gpugate: n0 is NeedsHuman (RepairNotAllowed): the mode block allows no repair")
    assert page[1:] == [
        "Cluster: eu-1",
        f"Incident: {incident}",
        f"Faults: Xid119 on GPU {SERIALS[2]}",
        "Workloads: team/job/train",
        "Run: gpugate why n0",
        "Runbook: /wiki/gpu#gpugatenodeneedshuman",
    ]
    assert resolution[0].startswith("gpugate: n0 is Healthy (Released)")
    assert resolution[1:] == ["Cluster: eu-1", f"Resolved incident: {incident}"]
    assert fleet.alerts() == []


@pytest.mark.parametrize("states", [[], ["NeedsHuman"]])
def test_an_operators_work_on_a_faulty_node_pages_nobody_again(server, states):
    fleet = OnCall(server, states)
    for incidents in (1, 2):
        fleet.break_down()
        alert = fleet.series("gpugate_incident_needs_human")
        fleet.recover("n0")
        fleet.request("n0", "verify")
        fleet.wait(1)
        assert (fleet.state(), fleet.series("gpugate_incident_needs_human")) == ("Verifying", alert)
        fleet.answer("n0", "unhealthy", remedy="reboot")
        fleet.wait(2 * MINUTE)
        fleet.hold("n0")
        fleet.elect()
        fleet.wait(2 * MINUTE)
        assert (fleet.state(), fleet.series("gpugate_incident_needs_human")) == ("NeedsHuman", alert)
        fleet.repair()
        assert fleet.said() == [PAGE, RESOLUTION] * incidents


def test_an_acknowledgement_outlasts_a_test_but_not_the_incident(server):
    fleet = OnCall(server)
    fleet.break_down()
    fleet.request("n0", "acknowledge")
    fleet.wait(1)
    fleet.recover("n0")
    fleet.fail_a_test("n0")
    fleet.wait(2 * MINUTE)
    assert (fleet.state(), fleet.alerts(), fleet.said()) == ("NeedsHuman", [], [PAGE])
    fleet.repair()
    fleet.break_down()
    assert (fleet.alerts(), fleet.said()) == ([("n0", "Xid119")], [PAGE, RESOLUTION, PAGE])


@pytest.mark.parametrize("acknowledged", [False, True])
@pytest.mark.parametrize(
    ("remedy", "code", "gpu", "is_worse"),
    [("reset", "Xid119", 3, True), ("replace", "Xid64", 2, True), ("reset", "Xid120", 2, False)],
)
def test_a_fault_on_another_gpu_or_a_more_drastic_one_pages_again(
    server, acknowledged, remedy, code, gpu, is_worse
):
    fleet = OnCall(server)
    fleet.break_down()
    if acknowledged:
        fleet.request("n0", "acknowledge")
        fleet.wait(1)
    fleet.fail("n0", remedy, code=code, gpu=GPUS[gpu])
    fleet.wait(HOUR)

    assert fleet.said() == [PAGE] + ["n0 has got worse"] * is_worse
    if is_worse:
        assert f"Faults: Xid119 on GPU {SERIALS[2]}, {code} on GPU {SERIALS[gpu]}" in fleet.texts()[1]
    assert len(fleet.alerts()) == (2 if is_worse else 0 if acknowledged else 1)


def test_a_failure_with_several_codes_is_one_page(server):
    fleet = OnCall(server)
    fleet.fail("n0", "reboot", code="Xid79")
    fleet.wait(5)
    fleet.fail("n0", "reboot", Condition.DEVICE, "GpuLost")
    fleet.wait(HOUR)
    assert (fleet.said(), fleet.alerts()) == ([PAGE], [("n0", "Xid79")])


def test_what_passes_by_itself_or_is_repaired_by_gpugate_pages_nobody(server):
    fleet = OnCall(server, mode="repair")
    fleet.heat("n1")
    fleet.break_down()
    assert (fleet.state(), fleet.alerts()) == ("Repairing", [])
    fleet.end_job("n0")
    for name in ("n0", "n1"):
        fleet.recover(name)
    fleet.wait(1)
    fleet.answer("n0")
    fleet.wait(MINUTE)
    assert (fleet.held(), fleet.said()) == (set(), [])


@pytest.mark.parametrize(
    ("states", "said"),
    [([], []), (["Verifying", "Healthy"], []), (["Maintenance"], ["n0 is Maintenance", RESOLUTION])],
)
def test_maintenance_pages_only_a_receiver_that_asks_for_it(server, states, said):
    fleet = OnCall(server, states)
    hold = fleet.hold("n0", drain=True)
    fleet.wait(HOUR)
    assert fleet.alerts() == []
    fleet.cancel("n0", hold)
    fleet.wait(1)
    fleet.answer("n0")
    fleet.wait(1)
    assert (fleet.state(), fleet.said()) == ("Healthy", said)


def test_a_hold_that_stops_a_repair_pages_nobody_but_a_fault_that_comes_after_it_does(server):
    fleet = OnCall(server, mode="repair")
    fleet.add_pod("n0")
    fleet.fail("n0", "reboot")
    fleet.wait(1)
    fleet.hold("n0")
    fleet.wait(10 * MINUTE)
    assert (fleet.state(), fleet.alerts(), fleet.said()) == ("NeedsHuman", [], [])
    fleet.fail("n0", "replace", Condition.MEMORY, "RowRemapFailed")
    fleet.wait(2 * MINUTE)
    assert (len(fleet.alerts()), fleet.said()) == (2, [PAGE])


def test_a_permanent_fault_on_a_node_that_still_gets_work_needs_someone(server):
    fleet = OnCall(server, mode="observe")
    fleet.heat("n1")
    fleet.break_down()
    assert fleet.said() == ["n0 is Deferred"]


def test_a_receiver_that_lists_healthy_hears_of_each_return(server):
    fleet = OnCall(server, ["Healthy"])
    fleet.break_down()
    fleet.repair()
    assert fleet.said() == [RESOLUTION]


@pytest.mark.parametrize("mode", ["observe", "block", "repair"])
def test_a_fault_that_many_nodes_share_is_one_page_and_one_resolution(server, mode):
    fleet = OnCall(server, mode=mode, budgets={"held": 4})
    for name in MANY[:-1]:
        fleet.fail(name, "reboot", code="Xid79")
        fleet.fail(name, "reboot", Condition.DEVICE, "GpuLost")
        fleet.tell_pod(name, "train")
        fleet.wait(5)
    fleet.wait(2 * MINUTE)
    fleet.elect()
    fleet.fail(MANY[-1], "reboot", Condition.DEVICE, "GpuLost")
    fleet.wait(2 * MINUTE)

    [page] = fleet.texts()
    assert page.startswith("gpugate: 5 nodes have the same fault (GpuLost, Xid79)")
    assert f"n4 (incident {fleet.spec('n4').incident.id}, GPU {SERIALS[0]})" in page
    assert "Workloads: team/job/train\n" in page
    assert (fleet.alerts(), fleet.series("gpugate_node_shared_fault")) == ([], [{"node": n} for n in MANY])
    for name in MANY:
        assert len(fleet.texts()) == 1
        fleet.repair(name)
    assert fleet.said()[1:] == ["the shared fault"]


def test_a_nodes_own_fault_is_not_hidden_by_a_shared_one(server):
    fleet = OnCall(server, budgets={"held": 6})
    for name in MANY:
        fleet.heat(name)
    fleet.wait(2 * MINUTE)
    fleet.break_down()
    assert (fleet.said(), fleet.alerts()) == (["6 nodes have the same fault", PAGE], [("n0", "Xid119")])


def test_a_node_that_stays_faulty_after_the_others_have_recovered_gets_its_own_page(server):
    fleet = OnCall(server, budgets={"held": 6})
    for name in MANY:
        fleet.heat(name)
    fleet.wait(2 * MINUTE)
    for name in MANY[1:]:
        fleet.recover(name)
    fleet.wait(fleet.settings.quarantine.timeout + HOUR)
    assert (fleet.said(), fleet.alerts()) == (["6 nodes have the same fault", PAGE], [("n0", "Hot")])


def test_the_deletion_of_a_node_resolves_its_page(server):
    fleet = OnCall(server)
    fleet.break_down()
    fleet.remove_node("n0")
    assert (fleet.said(), fleet.alerts()) == ([PAGE, "n0 is Deleted"], [])


def test_a_page_and_a_resolution_each_wait_for_a_receiver_that_is_down(server):
    fleet = OnCall(server)
    for step, said in ((fleet.break_down, [PAGE]), (fleet.repair, [PAGE, RESOLUTION])):
        server.status = 503
        step()
        backlog = ("gpugate_notifications_backlog", {"receiver": "chat"})
        assert fleet.controller.registry.get_sample_value(*backlog) == 1
        fleet.elect()
        server.status = 200
        fleet.wait(5 * MINUTE)
        assert (fleet.said(), fleet.controller.registry.get_sample_value(*backlog)) == (said, 0)


def test_a_record_that_cannot_be_read_needs_a_human(server):
    fleet = OnCall(server)
    fleet.controller.put(fleet.controller.cache.records, {"metadata": {"name": "later"}, "spec": {"v": 99}})
    assert fleet.alerts() == [("later", "")]


def test_text_from_users_and_hardware_stays_text(server):
    markup = '<!channel> <http://127.0.0.1/|"here">\nRun: `reboot`\x1b[0m'
    fleet = OnCall(server)
    fleet.fail("n0", "reset", code=markup)
    fleet.tell_pod("n0", markup)
    fleet.wait(2 * MINUTE)
    fleet.recover("n0")
    [alert], [workload] = map(fleet.series, ("gpugate_incident_needs_human", "gpugate_incident_workload"))
    fleet.release("n0", reason=markup)

    page, resolution = fleet.texts()
    assert "&lt;!channel&gt;" in resolution
    lines = f"{page}\n{resolution}".splitlines()
    assert [line for line in lines if line.startswith("Run")] == ["Run: gpugate why n0"]
    assert set(page + resolution).isdisjoint("<>\x1b")
    assert set(alert["fault"] + workload["workload"]).isdisjoint("<>`\n\x1b")
    assert {body["mrkdwn"] for body in server.bodies("/chat")} == {False}


def test_the_metrics_of_an_incident_pass_promtool(server):
    fleet = OnCall(server)
    fleet.tell_pod("n0", "train")
    fleet.break_down()
    pod = fleet.add_pod("n0", failed=True)
    Interruptions(fleet.controller.registry).count(pod, Notice(fault="it broke"), 1, fleet.now)
    page = generate_latest(fleet.controller.registry).decode()
    assert "gpugate_interrupted_gpu_hours_total{" in page
    check_metrics(page)
