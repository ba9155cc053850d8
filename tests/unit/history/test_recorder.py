"""The recorder, when GpuNodes come and go faster than their histories can be written."""

from types import SimpleNamespace

import pytest

from gpugate.api.history import Tenure, open_history
from gpugate.api.notice import Notice
from gpugate.api.record import to_datetime
from gpugate.kube.client import ApiError
from gpugate.kube.workqueue import Priority, WorkQueue
from monitor.controller.cache.snapshot import Node, Pod
from monitor.controller.history.index import HistoryIndex
from monitor.controller.history.paging import entries_for
from monitor.controller.history.recorder import Recorder
from monitor.controller.reconciler import ControllerContext
from tests.unit.history.records import GPUS, SETTINGS, START, fault, incident, record, spec


class Fleet:
    """One node, and an API server that keeps its history or refuses to."""

    def __init__(self):
        self.stored, self.refuses, self.time = None, False, START + 10
        self.nodes, self.records, self._summaries = {}, {}, {}
        self.histories = HistoryIndex(self, SETTINGS, lambda name: None)
        self.histories.informer = self._summaries
        self.start_controller()

    def start_controller(self):
        self.on_node, self.on_pod = [], []
        self.recorder = self.new_recorder()

    def new_recorder(self):
        return Recorder(ControllerContext(self, SETTINGS, "gpugate", self, WorkQueue(), lambda: True))

    def now(self):
        return self.time

    def pods_on(self, name):
        return ()

    def find(self, path):
        if self.refuses:
            raise ApiError(429, "too many requests")
        return self.stored

    def create(self, path, body):
        self.stored = body
        self._summaries["a"] = self.histories._summarise(body)

    replace = create

    def register(self, created, gpunode_spec=None, **fields):
        text = gpunode_spec.model_dump_json() if gpunode_spec else "{}"
        pool = SimpleNamespace(name="training")
        self.nodes["a"] = Node("a", f"node-{created}", "1", pool=pool)
        self.records["a"] = record(created, node_uid=f"node-{created}", spec_json=text, **fields)
        self._changed()

    def delete(self):
        self.nodes.clear()
        self.records.clear()
        self._changed()

    def _changed(self):
        for listener in self.on_node:
            listener("a", Priority.URGENT)

    def write(self):
        self.recorder.process(["a"])
        return open_history(self.stored)[0] if self.stored else None


def failed(at=START):
    return spec(incident(fault("Xid79", 0, at), opened=at), (0, "NeedsHuman", "NoRepair"))


def pages(history):
    return [entry.reason for entry in entries_for(["NeedsHuman"], history.entries)]


@pytest.mark.parametrize("sees_the_deletion", [True, False])
def test_an_incident_is_kept_if_the_node_is_created_again_before_it_is_written(sees_the_deletion):
    fleet = Fleet()
    fleet.refuses = True
    fleet.register(START - 100, failed())
    assert fleet.write() is None
    if sees_the_deletion:
        fleet.delete()
    fleet.register(START + 5, gpus=("GPU-other",), serials="")
    assert fleet.write() is None

    fleet.refuses = False
    history = fleet.write()
    [episode] = history.episodes
    assert (episode.faults[0].gpus, episode.pool, episode.closed) == ((GPUS[0],), "training", fleet.time)
    assert [stay.uuid for stay in history.stays if stay.until is None] == ["GPU-other"]
    assert pages(history) == ["NoRepair", "NodeDeleted"]


def test_a_node_that_was_replaced_while_no_controller_ran_pages_again():
    fleet = Fleet()
    fleet.register(START - 100, failed())
    fleet.write()
    fleet.start_controller()
    fleet.time = START + 100
    fleet.register(START + 50, failed(START + 90))
    assert pages(fleet.write()) == ["NoRepair", "NodeDeleted", "NoRepair"]


def test_a_healthy_node_gets_no_history_until_it_leaves_and_then_only_its_time_in_the_fleet():
    fleet = Fleet()
    fleet.register(START - 100)
    assert fleet.write() is None
    fleet.register(START + 5)
    history = fleet.write()
    assert (history.entries, history.episodes) == ((), ())
    assert history.tenures == (Tenure(since=START - 100, until=fleet.time, gpus=8),)


def test_a_new_leader_does_not_write_a_deleted_record_over_what_came_after_it():
    fleet = Fleet()
    standby = fleet.new_recorder()
    fleet.register(START - 100, failed())
    fleet.write()
    fleet.time = START + 100
    fleet.register(START + 50, failed(START + 90))
    written = fleet.write()
    fleet.recorder = standby
    assert fleet.write() == written


def test_the_pods_that_a_fault_has_hit_cost_no_second_read_of_the_history():
    fleet, reads = Fleet(), []
    notice = Notice(fault="its GPU is lost", since=to_datetime(START))
    fleet.pods_on = lambda name: [Pod("team", "train", "uid", "a", uses_gpus=True, notice=notice)]
    fleet.find = lambda path: reads.append(path) or fleet.stored
    fleet.register(START - 100, failed())

    [episode] = fleet.write().episodes

    assert ([hit.workload for hit in episode.hits], len(reads)) == (["Pod/train"], 1)
