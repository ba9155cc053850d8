"""The whole path on the full tier: from a fault to the taint and to a replacement, and what checks cost."""

import json
import statistics
import time
from collections.abc import Callable
from functools import partial

from gpugate.api import names
from gpugate.api.checks import DEFAULT_CHECKS
from gpugate.api.findings import Verdict
from gpugate.api.record import Json
from gpugate.config.agent import AgentSettings
from gpugate.kube.client import NODES, namespaced
from gpugate.util.errors import GpugateError
from sandbox.boot_tests import wait_for_boot_tests
from sandbox.cluster import has_taint
from sandbox.hardware.faults.kernel_log import xid_line
from sandbox.images import BASE
from sandbox.incidents import in_mode, running_on
from sandbox.shell import wait_for
from sandbox.stage import Stage
from sandbox.tiers.full import FullCluster
from sandbox.workloads import gang_spec, indexed_job, is_running, node_of, pod_spec, results

XID_ROUNDS, HEAT_ROUNDS, START_ROUNDS = 11, 3, 9
REAL_TEST_SECONDS = 20  # for each of the two checks that load the GPUs
# The agent's defaults, in place of the sandbox's quick ones.
VALUES = {"drain": {"evictAfter": 0}, "agent": AgentSettings().model_dump(mode="json")}


def seconds_until(
    stage: Stage, path: str, action: Callable[[], object], until: Callable[[Json], object]
) -> float:
    """Returns the seconds from the start of the action until an object in `path` satisfies `until`."""
    api = stage.cluster.api
    version = api.get(path, {"limit": 1})["metadata"]["resourceVersion"]
    started = time.monotonic()
    action()
    for event in api.watch(path, {"resourceVersion": version}, seconds=90):
        if event["type"] == "MODIFIED" and until(event["object"]):
            return time.monotonic() - started
    raise GpugateError(f"what was waited for never came about in {path}")


def _xid_to_taint(stage: Stage) -> dict[str, float]:
    """Times the way from an Xid to the taint.

    The floor is the two writes that are needed in any case, a condition and a taint, made directly.
    """
    api, path, machine = stage.cluster.api, f"{NODES}/h100", stage.cluster.machines["h100"]
    ours, floor = [], []

    def bare(turn: int) -> None:
        api.patch(f"{path}/status", {"status": {"phase": "Running" if turn % 2 else "Pending"}})
        api.patch(path, {"spec": {"taints": [{"key": "floor", "effect": "NoSchedule"}]}})

    for turn in range(XID_ROUNDS):
        fatal = partial(machine.log, xid_line(0, 119, "Timeout"))
        ours.append(seconds_until(stage, NODES, fatal, partial(has_taint, key=names.UNHEALTHY_TAINT)))
        time.sleep(0.5)
        stage.tidy()
        floor.append(seconds_until(stage, NODES, partial(bare, turn), partial(has_taint, key="floor")))
        api.patch(path, {"spec": {"taints": []}})
        time.sleep(2)  # within the agent's allowance of writes
    return {
        "xid_to_taint_ms": 1000 * statistics.median(ours),
        "xid_to_taint_floor_ms": 1000 * statistics.median(floor),
    }


def _runs_checked(pod: Json) -> bool:
    passed = [check for check, result in results(pod).items() if result.verdict is Verdict.HEALTHY]
    return is_running(pod) and len(passed) == len(DEFAULT_CHECKS)


def _heat_to_replacement(stage: Stage) -> float:
    namespace = stage.namespace()
    stage.deploy(namespace, "train", pod_spec(gpus=8, rdma=True, prefer="h100"))
    wait_for("a workload on h100", lambda: running_on(stage, namespace, "h100"))
    with in_mode(stage.cluster, "drain", "h100"):
        heat = partial(stage.inject, "overheat", "h100")
        pods = namespaced(namespace, "pods")
        took = seconds_until(stage, pods, heat, lambda pod: _runs_checked(pod) and node_of(pod) == "a100")
        stage.tidy()
    return took


def _pod_start(
    stage: Stage, until: Callable[[Json], object], *, checked: bool = False, idle: int = 0
) -> float:
    """Times a pod's start. `idle` is the number of init containers that do nothing."""
    namespace, spec = stage.namespace(opted_in=checked), pod_spec(gpus=8, on="h100")
    spec["initContainers"] = [{"name": f"idle-{n}", "image": BASE, "command": ["true"]} for n in range(idle)]
    create = partial(stage.create_pod, namespace, "train", spec)
    took = seconds_until(stage, namespaced(namespace, "pods"), create, until)
    stage.delete_namespaces()
    return took


def _checked_start(stage: Stage, *, reused: bool) -> float:
    def as_meant(pod: Json) -> bool:
        return (
            _runs_checked(pod)
            and any(result.reused is not None for result in results(pod).values()) == reused
        )

    if not reused:
        stage.inject("xid-31", "h100")  # no fault, but it voids the last pass
    return _pod_start(stage, as_meant, checked=True)


def _medians(*starts: Callable[[], float], rounds: int = START_ROUNDS) -> list[float]:
    taken = [[start() for start in starts] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*taken, strict=True)]


def _means_over_a_second(*starts: Callable[[], float]) -> list[float]:
    """Returns the mean of each kind of start, with the rounds spread over one second.

    A round ends when the kubelet polls, so the next would otherwise always begin at the same phase of that
    poll.
    """

    def later(start: Callable[[], float], turn: int) -> float:
        time.sleep(turn / START_ROUNDS)
        return start()

    return [statistics.mean(later(start, turn) for turn in range(START_ROUNDS)) for start in starts]


def _runner_memory(cluster: FullCluster) -> float:
    """Returns the MB of the runner that has just served the pods, once it is idle again."""
    [pod] = [pod for pod in cluster.service_pods("runner") if node_of(pod) == "h100"]
    return cluster.metric(pod, "process_resident_memory_bytes") / 1e6


def _preflight(stage: Stage) -> dict[str, float]:
    idle = partial(_pod_start, stage, is_running, idle=len(DEFAULT_CHECKS))
    starts = partial(_pod_start, stage, is_running), idle, partial(_checked_start, stage, reused=False)
    bare, floor, checked = _medians(*starts)
    spread = _means_over_a_second(*starts)
    stage.cluster.machines["h100"].set({"dcgm.seconds": REAL_TEST_SECONDS, "nccl.seconds": REAL_TEST_SECONDS})
    slow = _checked_start(stage, reused=False)
    later_floor, reused = _medians(idle, partial(_checked_start, stage, reused=True))
    stage.tidy()
    return {
        "pod_start_s": bare,
        "preflight_floor_s": floor,
        "preflight_overhead_s": checked - bare,
        "preflight_floor_ratio": checked / floor,
        "preflight_overhead_any_phase_s": spread[2] - spread[0],
        "preflight_floor_any_phase_ratio": spread[2] / spread[1],
        "preflight_slow_test_s": slow,
        "preflight_reused_ratio": reused / later_floor,
    }


def _gang_start(stage: Stage, checks: tuple[str, ...]) -> float:
    """Returns the seconds until both pods of a Job on two nodes run."""
    namespace, running = stage.namespace(), set[str]()
    job = indexed_job(gang_spec(gpus=8), 2, {names.CHECKS_ANNOTATION: ",".join(checks)})

    def both_run(pod: Json) -> bool:
        verdicts = [result.verdict for result in results(pod).values()]
        if is_running(pod) and verdicts == [Verdict.HEALTHY] * len(checks):
            running.add(pod["metadata"]["name"])
        return len(running) > 1

    create = partial(stage.cluster.api.create, namespaced(namespace, "jobs", group="batch/v1"), job)
    took = seconds_until(stage, namespaced(namespace, "pods"), create, both_run)
    stage.delete_namespaces()
    return took


def _gang(stage: Stage) -> dict[str, float]:
    without, checked = _medians(
        *(partial(_gang_start, stage, (*DEFAULT_CHECKS, *more)) for more in ((), (names.NCCL_PEERS,))),
        rounds=5,
    )
    return {"gang_floor_s": without, "gang_overhead_s": checked - without}


def measure() -> dict[str, float]:
    with FullCluster() as cluster:
        cluster.install(VALUES)
        wait_for_boot_tests(cluster)
        stage = Stage(cluster)
        return {
            **_preflight(stage),
            "runner_idle_rss_mb": _runner_memory(cluster),
            "heat_to_replacement_s": statistics.median(
                _heat_to_replacement(stage) for _ in range(HEAT_ROUNDS)
            ),
            **_gang(stage),
            **_xid_to_taint(stage),
        }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
