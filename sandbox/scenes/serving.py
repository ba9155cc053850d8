"""A scene in which an inference replica whose GPU is lost leaves its Service."""

import time

from gpugate.api.names import SERVING_LABEL, Condition
from gpugate.api.notice import APPLICATION_EVENT, FAULT_EVENT
from gpugate.api.record import Json
from gpugate.api.serving import STOPPED_EVENT, Reason, serving_status_of
from gpugate.kube.client import namespaced
from sandbox.inference import SERVING, create_budget, create_replicas, endpoints, events_of
from sandbox.scenes.workloads import gpu_of
from sandbox.shell import wait_for
from sandbox.stage import Scene, Stage
from sandbox.workloads import pod_spec

_REPLICAS = 3
_NODE = "h100"
_STOP_FILE = "/tmp/stop"


def _replica() -> Json:
    """Returns a pod that notices nothing of its GPU, and that exits once a file appears."""
    spec = pod_spec(gpus=1, on=_NODE)
    script = f'echo "$NVIDIA_VISIBLE_DEVICES"; until [ -e {_STOP_FILE} ]; do sleep 0.5; done'
    spec["containers"][0]["command"] = ["sh", "-c", script]
    return spec


def _is_ready(pod: Json) -> bool:
    return any((c["type"], c["status"]) == ("Ready", "True") for c in pod["status"]["conditions"])


def serving(stage: Stage) -> None:
    team, api = stage.namespace(opted_in=False), stage.cluster.api

    def served_by() -> set[str]:
        return endpoints(api, team)

    def reason_of(name: str) -> Reason | None:
        status = serving_status_of(stage.pod(team, name))
        return status.reason if status else None

    stage.act(f'Run three replicas on {_NODE}, with the label {SERVING_LABEL}: "true"')
    create_replicas(api, team, _replica(), _REPLICAS)
    create_budget(api, team, SERVING)
    stage.expect("the Service's EndpointSlice lists all three", lambda: len(served_by()) == _REPLICAS)
    lost, hot, buggy = sorted(served_by())
    gpu = {name: gpu_of(stage, stage.pod(team, name)) for name in (lost, hot, buggy)}

    stage.act("Let the GPU of one replica fall off the bus (Xid 79)")
    began = time.monotonic()
    stage.inject("xid-79", _NODE, gpu[lost])
    wait_for("the replica to leave", lambda: lost not in served_by(), every=0.02)
    stage.check(f"it has left the EndpointSlice, {time.monotonic() - began:.2f} s after the fault", True)
    stage.check("Kubernetes still takes it for Ready", _is_ready(stage.pod(team, lost)))
    stage.quote(stage.expect("an Event says why", lambda: events_of(api, team, lost, STOPPED_EVENT))[0])

    stage.act("Overheat the second replica's GPU, and let the third use a bad address (Xid 31)")
    stage.inject("overheat", _NODE, gpu[hot])
    stage.inject("xid-31", _NODE, gpu[buggy])
    stage.expect("the third is told of its error", lambda: events_of(api, team, buggy, APPLICATION_EVENT))
    stage.expect("the heat is seen", lambda: stage.cluster.condition(_NODE, Condition.THERMAL) == "True")
    stage.expect("the second is told of the heat", lambda: events_of(api, team, hot, FAULT_EVENT))
    stage.check("both keep serving", served_by() == {hot, buggy})
    stage.clear("overheat", _NODE, gpu[hot])

    stage.act(f"End the fault with no restart of the program, and run `gpugate release {_NODE}`")
    stage.clear("xid-79", _NODE, gpu[lost])
    stage.gpugate("release", _NODE)
    stage.expect(
        "the replica stays out, as its program has lost its GPU",
        lambda: reason_of(lost) is Reason.AWAITS_RESTART and lost not in served_by(),
    )

    stage.act("Restart its container")
    stage.cluster.kubectl("exec", f"--namespace={team}", lost, "--", "touch", _STOP_FILE)
    stage.expect("it is back in the EndpointSlice", lambda: served_by() == {lost, hot, buggy})
    stage.check("no pod was replaced", len(api.get(namespaced(team, "pods"))["items"]) == _REPLICAS)
    stage.force_release(_NODE)


SCENES = [Scene("serving", "A replica whose GPU is lost leaves its Service", serving)]
