"""Runs the real planner, recorder and `gpugate history` on the model's virtual clock, with no cluster."""

import json
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

from click.testing import CliRunner

from cli.main import main
from gpugate.api.report import Report, ReportedGpu
from gpugate.fleet.supply import Inventory
from gpugate.kube.client import GPUNODES, HISTORIES, NODES, ApiError
from gpugate.kube.events import timestamp
from gpugate.kube.stack import label_sums
from gpugate.kube.workqueue import Priority, WorkQueue
from monitor.controller.history.index import HistoryIndex
from monitor.controller.history.recorder import Recorder
from monitor.controller.reconciler import ControllerContext
from tests.unit.controller.model import GPU, Model

START = 1_798_761_600.0  # 2027-01-01T00:00:00Z
GPUS = tuple(f"GPU-{index}" for index in range(8))


class Api:
    """Keeps the histories as JSON text, and lists the model's nodes. A selector is one `key=value`."""

    def __init__(self, fleet):
        self._fleet, self.histories = fleet, {}

    def now(self):
        return self._fleet.now

    def find(self, path):
        collection, _, name = path.rpartition("/")
        return (
            json.loads(self.histories[name]) if collection == HISTORIES and name in self.histories else None
        )

    def get(self, path):
        raise ApiError(404, f"{path} is not found")

    def create(self, path, body):
        name = body["metadata"]["name"]
        self.histories[name] = json.dumps(body)
        self._fleet.cache.histories.informer[name] = self._fleet.cache.histories._summarise(body)

    replace = create

    def items(self, path, query=None):
        if path == HISTORIES:
            return map(json.loads, self.histories.values())
        assert path == GPUNODES
        return (self._gpunode(name, view.record) for name, view in self._fleet.views.items())

    def _gpunode(self, name, record):
        gpus = tuple(ReportedGpu(uuid=uuid, model=record.inventory.model) for uuid in record.gpus)
        metadata = {"name": name, "creationTimestamp": timestamp(record.created)}
        return {"metadata": metadata, "status": Report(gpus=gpus).to_json()}

    def request(self, method, path, query, **options):
        assert (method, path) == ("GET", NODES)
        key, _, value = query["labelSelector"].partition("=")
        names = (name for name in self._fleet.views if self._fleet.labels[name].get(key) == value)
        return {"items": [{"metadata": {"name": name}} for name in names]}


class RecordedFleet(Model):
    """A model fleet of nodes with eight GPUs. A node's history is written after each planner turn."""

    def __init__(self, **values):
        # Otherwise each node would be decided every 15 minutes, to see whether its agent is silent.
        super().__init__(nodes=0, controller={"agentTimeout": "1000d"}, **values)
        self.now, self.api, self.labels, self._unrecorded = START, Api(self), {}, set()
        histories = HistoryIndex(self.api, self.settings, lambda name: None)
        histories.informer = {}
        self.cache = SimpleNamespace(
            nodes={}, records={}, histories=histories, on_node=[], on_pod=[], pods_on=self._pods_on
        )
        context = ControllerContext(self.api, self.settings, "gpugate", self.cache, WorkQueue(), lambda: True)
        self._recorder = Recorder(context)

    def _pods_on(self, name):
        return self.views[name].pods if name in self.views else ()

    def join(self, name, model="H100", **labels):
        """Adds a node to the fleet."""
        self.labels[name] = labels = {"kubernetes.io/hostname": name, **labels}
        self.add_node(name, labels.get("pool"), allocatable={GPU: len(GPUS)}, label_sums=label_sums(labels))
        self.edit_record(name, gpus=GPUS, created=int(self.now), inventory=Inventory(len(GPUS), model=model))
        self._record()

    def leave(self, name):
        """Removes a node. The Node goes first, and the garbage collector then deletes its GpuNode."""
        self.remove_node(name)
        for collection in (self.cache.nodes, self.cache.records):
            del collection[name]
            self._notify(name)

    def edit(self, name, **changes):
        super().edit(name, **changes)
        self._unrecorded.add(name)

    def edit_pod(self, pod, **changes):
        on_node = (*self._pods_on(pod.node), *self.views[pod.node].check_pods)
        [old] = (known for known in on_node if known.uid == pod.uid)
        super().edit_pod(pod, **changes)
        if changes:
            for listener in self.cache.on_pod:
                listener(old, replace(old, **changes))

    def turn(self, *arguments):
        super().turn(*arguments)
        self._record()

    def _record(self):
        """Shows each changed node to the recorder, as the controller's cache would."""
        while self._unrecorded:
            name = self._unrecorded.pop()
            if view := self.views.get(name):
                self.cache.nodes[name] = view.node
                text = json.dumps(view.spec.to_json())
                self.cache.records[name] = replace(view.record, spec_json=text, state=view.spec.state)
                self._notify(name)

    def _notify(self, name):
        for listener in self.cache.on_node:
            listener(name, Priority.URGENT)
        self._recorder.reconcile(name)

    def pass_checks(self, name):
        """Lets gpugate's test pod pass, if one runs on the node."""
        self.settle()
        if self.unfinished_checks(name):
            self.answer(name, gpus=GPUS)
            self.settle()

    def history(self, *arguments):
        """Runs `gpugate history`, and returns click's result."""
        self.settle()
        with patch("cli.commands.history.connect", lambda *_: self.api):
            return CliRunner().invoke(main, ["history", *arguments], catch_exceptions=False)

    def report(self, *arguments):
        """Runs `gpugate history`, and returns its JSON."""
        return json.loads(self.history(*arguments, "--output=json").stdout)
