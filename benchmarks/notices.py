"""How soon a pod learns of a fault, and how often that is too late for its Job's failure policy."""

import json
import statistics
import time
from functools import partial

from benchmarks.pipeline import VALUES, XID_ROUNDS, seconds_until
from gpugate.api.notice import fault_condition
from gpugate.api.record import Json
from gpugate.kube.client import GPUNODES, STRATEGIC_PATCH, namespaced
from sandbox.boot_tests import wait_for_boot_tests
from sandbox.hardware.faults.kernel_log import xid_line
from sandbox.scenes.workloads import start_job
from sandbox.shell import wait_for
from sandbox.stage import Stage
from sandbox.tiers.full import FullCluster
from sandbox.workloads import is_running, pod_spec

RACES = 10


def _has_floor(pod: Json) -> bool:
    return any(condition["type"] == "floor" for condition in pod["status"]["conditions"])


def _latency(stage: Stage) -> tuple[float, float]:
    """Returns the seconds from an Xid to the pod's condition, and the floor.

    The floor is the two writes that are needed in any case, a report and a condition, made directly.
    """
    api, team = stage.cluster.api, stage.namespace(opted_in=False)
    pods = namespaced(team, "pods")
    stage.create_pod(team, "train", pod_spec(gpus=8, on="h100"))
    wait_for("the pod", lambda: is_running(stage.pod(team, "train")))
    time.sleep(2)

    def bare() -> None:
        api.patch(f"{GPUNODES}/a100/status", {"status": {"floor": time.time()}})
        condition = {"type": "floor", "status": "True"}
        api.patch(f"{pods}/train/status", {"status": {"conditions": [condition]}}, STRATEGIC_PATCH)

    floor = seconds_until(stage, pods, bare, _has_floor)
    time.sleep(1)
    fatal = partial(stage.cluster.machines["h100"].log, xid_line(0, 119, "Timeout"))
    ours = seconds_until(stage, pods, fatal, fault_condition)
    stage.tidy()
    return ours, floor


def _loses_the_race(stage: Stage, *, logged: bool) -> bool:
    """Says whether the Job counts a failure against a program that exits within 50 ms of a fault."""
    team = stage.namespace(opted_in=False)
    path = namespaced(team, "jobs", "train", group="batch/v1")
    pod = start_job(stage, team, "train", pod_spec(gpus=8, on="h100"))
    time.sleep(1 + time.time() % 1)  # the kubelet looks at its containers once a second
    if logged:
        stage.inject("xid-119", "h100")
    else:
        stage.cluster.machines["h100"].set({"gpu.0.error": 15})

    def is_judged() -> bool:
        now = stage.pod(team, pod["metadata"]["name"])
        return now["status"]["phase"] == "Failed" and not now["metadata"].get("finalizers")

    wait_for("the Job to judge its pod", is_judged, every=0.1)
    status = stage.cluster.api.get(path)["status"]
    wait_for("the hold", lambda: stage.is_held("h100"))
    stage.tidy()
    return bool(status.get("failed") or status.get("uncountedTerminatedPods", {}).get("failed"))


def measure() -> dict[str, float]:
    with FullCluster() as cluster:
        cluster.install(VALUES)
        wait_for_boot_tests(cluster)
        stage = Stage(cluster)
        ours, floor = zip(*(_latency(stage) for _ in range(XID_ROUNDS)), strict=True)
        return {
            "xid_to_pod_condition_ms": 1000 * statistics.median(ours),
            "xid_to_pod_condition_floor_ms": 1000 * statistics.median(floor),
            "races": RACES,
            "races_lost_after_xid": sum(_loses_the_race(stage, logged=True) for _ in range(RACES)),
            "races_lost_after_poll": sum(_loses_the_race(stage, logged=False) for _ in range(RACES)),
        }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
