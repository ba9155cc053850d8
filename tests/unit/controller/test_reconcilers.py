"""The reconcilers when the API server throttles them, when objects are odd, and when a standby takes over."""

import json
from collections import deque

import pytest
from prometheus_client import CollectorRegistry

from gpugate.api import names
from gpugate.api.history import Entry, History
from gpugate.config.root import Settings
from gpugate.kube.events import timestamp
from monitor.controller.cache.snapshot import Node, NodeSnapshot, Owner, Pod
from monitor.controller.events import Event, EventRecorder
from monitor.controller.gangs.matchmaker import GroupWriter, Matchmaker
from monitor.controller.history.receivers import notifications
from monitor.controller.history.sweeper import Sweeper
from monitor.controller.manager import Manager
from monitor.controller.metrics import Metrics
from monitor.controller.node.actions import PatchNode
from monitor.controller.node.executor import Executor
from monitor.controller.node_reconciler import NodeReconciler
from monitor.controller.stream import Stream
from monitor.controller.writer import TakenSteps, Task, Writer
from sandbox.shell import wait_for
from tests.unit.controller.model import GPU
from tests.unit.controller.running import START, Running
from tests.unit.controller.test_gangs import pod as gang_pod


class Fleet(Running):
    def __init__(self, nodes, *, leads=True, **values):
        super().__init__(**values)
        self.leads, self.looked_at = leads, []
        snapshot = self.cache.snapshot
        self.cache.snapshot = lambda name: self.looked_at.append(name) or snapshot(name)
        for index in range(nodes):
            self.set_node(f"n{index}")
            spec = {"metadata": {"name": f"n{index}"}, "spec": {"v": 3}}
            self.put(self.cache.records, spec)
        metrics = Metrics(self.context.settings, CollectorRegistry())
        writer = Writer(self.context, metrics, on_denied=lambda: None)
        events = EventRecorder(self.context)
        self.nodes = NodeReconciler(self.context, metrics, writer, Stream(events.record))
        self.start(events, writer, self.nodes)

    def set_node(self, name, *, faulty=False):
        condition = {"type": str(names.Condition.XID), "status": str(faulty), "reason": "Xid79"}
        status = {"allocatable": {GPU: "8"}, "conditions": [condition]}
        self.put(self.cache.nodes, {"metadata": {"name": name}, "status": status})

    def patch(self, path, body, *kind):
        """The cache sees each record that is saved."""
        answer = super().patch(path, body)
        if "/gpunodes/" in path:
            [spec] = (change["value"] for change in body if change["path"] == "/spec")
            self.put(self.cache.records, {"metadata": {"name": path.rpartition("/")[2]}, "spec": spec})
        return answer

    def tainted(self):
        patches = self.written("/nodes/")
        return [
            path.rpartition("/")[2] for path, body in patches if names.UNHEALTHY_TAINT in json.dumps(body)
        ]


def test_a_standby_writes_nothing_and_as_leader_taints_before_it_looks_at_the_healthy_nodes():
    fleet = Fleet(300, leads=False)
    fleet.set_node("n299", faulty=True)
    fleet.wait(10)
    assert fleet.writes == []

    fleet.leads, fleet.looked_at = True, []
    fleet.nodes.on_elected()
    while not fleet.tainted():
        assert fleet.manager.process_next(block=False)

    assert (fleet.tainted(), set(fleet.looked_at)) == (["n299"], {"n299"})
    fleet.wait()
    assert len(set(fleet.looked_at)) == 300


def test_a_hold_goes_before_the_releases_that_wait_and_none_of_those_is_lost():
    running, ended = Running(), []
    running.start(writer := Writer(running.context, Metrics(Settings(), CollectorRegistry()), lambda: None))
    taint = {"key": names.UNHEALTHY_TAINT, "effect": "NoSchedule"}

    def submit(name, before, after):
        view = NodeSnapshot(Node(name, name, "1", taints=before))
        executor = Executor(running, Settings(), "gpugate", view, Stream(lambda event: None))
        patch = PatchNode({"spec": {"taints": after}})
        writer.submit(Task(executor, deque([patch]), TakenSteps(), lambda error: ended.append((name, error))))

    for index in range(100):
        submit(f"n{index}", (taint,), [])
    submit("faulty", (), [taint])
    running.wait()

    assert ended == [("faulty", None), *((f"n{index}", None) for index in range(100))]


def test_a_throttled_taint_is_decided_again_once_the_pause_is_over():
    fleet = Fleet(4)
    fleet.refusals = ["/nodes/n0"]
    fleet.set_node("n0", faulty=True)
    fleet.set_node("n1", faulty=True)

    fleet.wait(0.5)
    fleet.set_node("n0", faulty=True)
    fleet.wait(0.49)
    assert fleet.tainted() == ["n1"]
    fleet.wait(0.52)
    assert fleet.tainted() == ["n1", "n0"]


def test_a_throttled_event_delays_no_write_and_is_recorded_later_with_its_own_time():
    fleet = Fleet(4)
    fleet.refusals = ["/events"] * 3
    fleet.set_node("n0", faulty=True)
    fleet.wait()
    assert (fleet.cache.records.get("n0").state, fleet.written("/events")) == ("Quarantined", [])

    fleet.wait(10)

    [(_, event)] = fleet.written("/events")
    assert (event["reason"], event["firstTimestamp"]) == ("FaultFound", timestamp(START))


def test_a_node_whose_snapshot_fails_harms_no_other_and_is_retried(monkeypatch):
    fleet = Fleet(4)
    pods_on = fleet.cache.pods_on
    monkeypatch.setattr(fleet.cache, "pods_on", lambda name: 1 / 0 if name == "n0" else pods_on(name))
    fleet.set_node("n0", faulty=True)
    fleet.set_node("n1", faulty=True)
    fleet.wait(1)
    assert fleet.tainted() == ["n1"]

    monkeypatch.undo()
    fleet.wait(1.7)

    assert "n0" in fleet.tainted()


def test_pods_of_another_scheduler_that_come_and_go_have_no_node_decided_again():
    fleet = Fleet(100, tests={"idle": {"enabled": True}})
    spec = {"schedulerName": "volcano", "containers": [{"resources": {"limits": {GPU: 1}}}]}
    fleet.looked_at.clear()

    for _ in range(10):
        fleet.put(fleet.cache.pods, {"metadata": {"namespace": "team", "name": "p"}, "spec": spec})
        fleet.wait(1)
        fleet.remove(fleet.cache.pods, "team/p")
        fleet.wait(1)
        assert fleet.nodes.planner.fleet.has_demand

    fleet.wait(60)
    assert (fleet.looked_at, fleet.nodes.planner.fleet.has_demand) == ([], False)


def test_a_gang_members_group_is_written_again_after_a_refusal_and_is_the_same_group():
    running = Running()
    writer = GroupWriter(running.context)
    running.start(writer, Matchmaker(running.context, writer))
    running.refusals = ["/pods/a/"]
    for name in "ab":
        pod = gang_pod({names.GANG_ANNOTATION: "g", names.GANG_SIZE_ANNOTATION: "2"}, node=name)
        pod["metadata"] |= {"name": name, "uid": name, "labels": {names.PEERS_LABEL: ""}}
        running.put(running.cache.pods, pod)

    running.wait(30)

    told = [(body["metadata"]["uid"], body["metadata"]["annotations"]) for _, body in running.writes]
    groups = [json.loads(annotations[names.PEERS_ANNOTATION]) for _, annotations in told]
    assert ([uid for uid, _ in told], len({group["secret"] for group in groups})) == (["b", "a"], 1)


def test_no_gang_is_looked_at_and_so_no_partner_is_chosen_until_every_pod_is_known():
    running = Running()
    running.cache.pods_synced.clear()
    matchmaker = Matchmaker(running.context, writer := GroupWriter(running.context))
    manager = Manager(running.queue, [writer, matchmaker], lambda: True)
    manager.start()
    manager.lead()
    pod = gang_pod()
    pod["metadata"] |= {"labels": {names.PEERS_LABEL: ""}}
    running.put(running.cache.pods, pod)
    assert not matchmaker.lane.is_open

    running.cache.pods_synced.set()

    assert len(wait_for("its answer", lambda: running.written("/pods/p/status"), every=0.01)) == 1


@pytest.mark.parametrize("version", ["apps/v1?", "apps/..", "apps/v1#", "apps/"])
def test_a_pod_with_an_odd_owner_gets_its_event_and_so_does_the_next(version):
    running = Running()
    running.objects["/apis/apps"] = {"kind": "APIResourceList"}
    running.start(events := EventRecorder(running.context))

    events.record(
        Event(Pod("team", "odd", "odd", "n0", owner=Owner(version, "ReplicaSet", "r", "r")), "Fault", "")
    )
    events.record(Event(Pod("team", "next", "next", "n1"), "Fault", ""))
    running.wait()

    assert [body["involvedObject"]["name"] for _, body in running.writes] == ["odd", "r", "next"]


def test_a_refusal_does_not_end_the_sweep_of_old_histories():
    running = Running()
    history = History(entries=(Entry(n=1, at=START / 2, state="Healthy", reason="Verified", message=""),))
    for index in range(10):
        metadata = {"name": f"gone-{index}", "creationTimestamp": timestamp(START / 2)}
        running.put(running.cache.histories.informer, {"metadata": metadata, "spec": history.to_json()})
    running.refusals = ["gone-3"]

    running.start(Sweeper(running.context))
    assert len(running.writes) == 9
    running.wait(2)

    assert len(running.writes) == 10


def test_a_backlog_that_only_a_stale_cache_shows_is_looked_at_once():
    running = Running(notifications={"receivers": [{"name": "pager", "url": "http://127.0.0.1:1"}]})
    entry, asked = Entry(n=1, at=START, state="Healthy", reason="Verified", message=""), []
    stale, live = (History(entries=(entry,), last=1, delivered={"pager": n}).to_json() for n in (0, 1))
    for index in range(8):
        running.put(running.cache.histories.informer, {"metadata": {"name": f"n{index}"}, "spec": stale})
    running.find = lambda path: asked.append(path) or {"metadata": {"uid": "u"}, "spec": live}

    running.start(*notifications(running.context, CollectorRegistry()))
    running.wait(60)

    assert len(asked) == 8


def test_nothing_is_kept_of_a_node_whose_resource_slices_have_gone():
    dra = Running().cache.dra
    for old, new in ((None, ("a", ())), (None, ("a", ())), (("a", ()), ("b", ())), (("b", ()), None)):
        dra.on_slice("slice", old, new)
    assert (dra.offers_gpus("a"), dra.offers_gpus("b")) == (True, False)

    dra.on_slice("slice", ("a", ()), None)

    assert list(dra.slices_by_node) == []
