"""A scene with a GB200 rack, in which the GPUs of 18 nodes share one NVLink fabric."""

import json
import time
from functools import partial

from prometheus_client.parser import text_string_to_metric_families

from gpugate.api import names
from gpugate.api.notice import notice_of
from gpugate.api.nvlink import domain_fault_code
from gpugate.api.record import Json
from gpugate.kube.client import GPUNODES, namespaced
from gpugate.kube.events import timestamp
from sandbox.cluster import MODE_LABEL, NAMESPACE, merged
from sandbox.holds import open_incidents
from sandbox.incidents import lifecycle
from sandbox.processes import Process, python
from sandbox.shell import free_port
from sandbox.stage import Scene, Stage
from sandbox.tiers.local import LocalCluster, Service
from sandbox.workloads import pod_spec

_RACK = "7b1c0a52-93de-4f6a-8c11-00d2a4e6f801"
_TRAYS, _GPUS = [f"tray-{index:02}" for index in range(18)], 4
_JOB, _ORIGIN, _BYSTANDER = _TRAYS[:16], _TRAYS[5], _TRAYS[16]
_DELAY = 20  # seconds, for `quarantine.correlation.delay`
_VALUES: Json = {
    # With room for every repair, and no share of the fleet that a rack would reach, only the domain counts.
    "budgets": {"disrupted": "100%", "disruptedPerHour": "100%"},
    "quarantine": {"correlation": {"delay": _DELAY, "share": "100%"}},
    "agent": {"nvml": {"interval": "4s", "detailInterval": "4s"}, "rdma": {"interval": "20s"}},
    "tests": {"boot": False},
}
_TIMEOUT = 120


class _Rack:
    def __init__(self, stage: Stage) -> None:
        assert isinstance(stage.cluster, LocalCluster)
        self.stage, self.cluster = stage, stage.cluster
        self.slack, self._controller = self._page_slack()
        for tray, node in enumerate(_TRAYS):
            machine = self.cluster.add_machine(node, "gb200", _GPUS)
            machine.join_domain(_RACK, tray)
            self.cluster.add_node(node, machine=machine, gpus=_GPUS, labels={MODE_LABEL: "repair"})
            self.cluster.start_service("agent", _VALUES, node=node, wait=False)

    def _page_slack(self) -> tuple[Process, Service]:
        """Replaces the controller by one that pages a receiver on loopback."""
        cluster, port = self.cluster, free_port()
        slack = cluster.processes.spawn("slack", python("sandbox.receiver", "127.0.0.1", str(port)))
        for service in cluster.services:
            if service.process.name.startswith("controller"):
                service.process.stop()
        receiver = {"name": "slack", "format": "slack", "url": f"http://127.0.0.1:{port}/"}
        values = merged(_VALUES, {"notifications": {"receivers": [receiver]}})
        return slack, cluster.start_service("controller", values)

    def trays_reported(self) -> list[int]:
        places = (record.get("status", {}).get("domain") for record in self.cluster.api.items(GPUNODES))
        return sorted(place["tray"] for place in places if place and place["uuid"] == _RACK)

    def start_pod(self, namespace: str, node: str, annotations: Json | None = None) -> None:
        """Plays the scheduler and the kubelet. The pod is named after its node."""
        self.stage.create_pod(namespace, node, pod_spec(gpus=_GPUS) | {"nodeName": node}, annotations)
        self._set_status(namespace, node, {"phase": "Running"})

    def crash_pod(self, namespace: str, name: str) -> None:
        ended = {"exitCode": 1, "reason": "Error", "finishedAt": timestamp(time.time())}
        container = {"name": "train", "image": "train", "imageID": "", "ready": False, "restartCount": 0}
        statuses = [container | {"state": {"terminated": ended}}]
        self._set_status(namespace, name, {"phase": "Failed", "containerStatuses": statuses})

    def _set_status(self, namespace: str, name: str, status: Json) -> None:
        self.cluster.api.patch(f"{namespaced(namespace, 'pods', name)}/status", {"status": status})

    def pods(self, namespace: str) -> list[Json]:
        return list(self.cluster.api.items(namespaced(namespace, "pods")))

    def told_of(self, namespace: str, node: str) -> set[str]:
        """Returns the pods whose notice names this node's fault."""
        notices = {pod["metadata"]["name"]: notice_of(pod) for pod in self.pods(namespace)}
        faults = {name: n.fault_elsewhere or n for name, n in notices.items() if n}
        return {name for name, told in faults.items() if f"node {node}" in (told.fault or "")}

    def gauge(self, name: str, label: str) -> dict[str, float]:
        """Returns one of the controller's gauges, by the value of one label."""
        families = text_string_to_metric_families(self._controller.fetch("/metrics") or "")
        return {s.labels[label]: s.value for family in families for s in family.samples if s.name == name}

    def pages(self) -> list[str]:
        return [json.loads(line)["text"] for line in self.slack.log().splitlines() if line.endswith("}")]

    def repairs(self) -> set[str]:
        jobs = self.cluster.api.items(namespaced(NAMESPACE, "jobs", group="batch/v1"))
        return {job["metadata"]["uid"] for job in jobs}

    def status(self) -> Json:
        [domain] = json.loads(self.stage.gpugate("status", "-o", "json"))["domains"]
        found: Json = domain
        return found


def _dead_link(rack: _Rack) -> None:
    stage = rack.stage
    team, neighbour = stage.namespace(opted_in=False), stage.namespace(opted_in=False)
    stage.act(f"Run a job on {len(_JOB) * _GPUS} GPUs, and another tenant's pod on {_BYSTANDER}")
    for node in _JOB:
        rack.start_pod(team, node)
    rack.start_pod(neighbour, _BYSTANDER)

    stage.act(f"Let one link of {_ORIGIN} die. Its GPU logs Xid 149, and the job's other 63 GPUs log Xid 145")
    stage.inject("nvlink-dead", _ORIGIN, 2)
    for node, gpu in ((node, gpu) for node in _JOB for gpu in range(_GPUS) if (node, gpu) != (_ORIGIN, 2)):
        stage.inject("nvlink-echo", node, gpu)
    stage.expect(f"{_ORIGIN} is held", lambda: stage.is_held_on_record(_ORIGIN), _TIMEOUT)
    stage.expect(
        f"all {len(_JOB)} pods are told which node it was",
        lambda: rack.told_of(team, _ORIGIN) == set(_JOB),
        _TIMEOUT,
    )
    stage.check("no other node has an incident", open_incidents(stage.cluster).keys() == {_ORIGIN})
    stage.check("the other tenant's pod is told nothing", notice_of(stage.pod(neighbour, _BYSTANDER)) is None)

    stage.act("Let the job's pods on the other nodes crash, and ask why")
    for node in _JOB:
        if node != _ORIGIN:
            rack.crash_pod(team, node)
    why = stage.try_gpugate("why", f"pod/{_JOB[-1]}", "-n", team)[1]
    stage.quote(why)
    words = " ".join(why.split())
    stage.check(f"it was the hardware, of {_ORIGIN}", "the hardware" in words and f"node {_ORIGIN}" in words)
    stage.quote(stage.gpugate("status", "--by", "domain"))
    stage.check("the rack can still run a job of 68 GPUs", rack.status()["largestJob"] == 68)
    stage.force_release(_ORIGIN)


def _lost_switch(rack: _Rack) -> None:
    stage, code = rack.stage, domain_fault_code(_RACK)
    team = stage.namespace(opted_in=False)
    for node in _JOB:
        rack.start_pod(team, node, {names.DRAIN_ANNOTATION: "evict"})
    repairs, pages = rack.repairs(), len(rack.pages())

    stage.act(f"In the mode repair, lose a switch. The idle {_TRAYS[-1]} is the first to notice")
    stage.inject("nvswitch-lost", _TRAYS[-1])
    stage.expect("it is held", lambda: stage.is_held(_TRAYS[-1]), _TIMEOUT)
    for node in _TRAYS[:-1]:
        stage.inject("nvswitch-lost", node)
    braked = partial(rack.gauge, "gpugate_braked_nodes", "fault")
    stage.expect("it is one fault, on 18 nodes", lambda: braked() == {code: len(_TRAYS)}, _TIMEOUT)
    stage.quote(stage.expect("Slack is paged", lambda: rack.pages()[pages:], _TIMEOUT)[0])
    time.sleep(_DELAY)
    stage.check("there has been one page", len(rack.pages()) == pages + 1)
    is_one_alert = (
        braked().keys() == {code}
        and rack.gauge("gpugate_node_shared_fault", "node").keys() == set(_TRAYS)
        and not rack.gauge("gpugate_incident_needs_human", "node")
        and not any(rack.gauge("gpugate_budget_waiting_nodes", "budget").values())
    )
    stage.check("the gauges call for one alert, GpugateCorrelatedFault, and for none of a node", is_one_alert)
    attempts = [incident.attempts for node in _TRAYS if (incident := lifecycle(stage.cluster, node).incident)]
    stage.check("no reset or reboot has begun", rack.repairs() <= repairs and attempts == [()] * len(_TRAYS))
    evicted = [pod for pod in rack.pods(team) if "deletionTimestamp" in pod["metadata"]]
    stage.check("no pod has been evicted", not evicted)
    stage.quote(stage.gpugate("status", "--by", "domain"))

    stage.act("Replace the switch, and release the rack")
    for node in _TRAYS:
        stage.clear("nvswitch-lost", node)
    stage.delete_namespaces()
    stage.expect("the links are up", lambda: not any(map(partial(_has_link_fault, stage), _TRAYS)), _TIMEOUT)
    stage.gpugate("release", *_TRAYS, "--force", f"--timeout={_TIMEOUT}")
    stage.expect("every node is back in service", lambda: not open_incidents(stage.cluster), _TIMEOUT)


def _has_link_fault(stage: Stage, node: str) -> bool:
    return stage.cluster.condition(node, names.Condition.LINK) != "False"


def nvlink_domain(stage: Stage) -> None:
    stage.act(f"Add a rack of {len(_TRAYS)} nodes with {_GPUS} GPUs each")
    rack = _Rack(stage)
    try:
        trays = list(range(len(_TRAYS)))
        stage.expect(
            "each agent reports the domain and its tray", lambda: rack.trays_reported() == trays, 360
        )
        _dead_link(rack)
        _lost_switch(rack)
    finally:
        rack.slack.stop()


SCENES = [
    Scene(
        "nvlink-domain",
        "In a GB200 rack, one dead link holds one node, and a lost switch is one alert",
        nvlink_domain,
        _VALUES,
        needs_kubelets=False,
        needs_many_nodes=True,
    )
]
