"""Scenes with gangs, which are jobs that span several nodes."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpugate.api import names
from gpugate.api.findings import Verdict
from gpugate.api.record import Json
from gpugate.api.result import CheckResult
from gpugate.kube.client import NODES, namespaced
from sandbox.incidents import History, lifecycle
from sandbox.stage import Scene, Stage
from sandbox.tiers.full import FullCluster
from sandbox.workloads import PEERS_ONLY, gang_spec, indexed_job, is_running, node_of, results

_RACK = "sandbox/rack"
_LONGEST_START = 12.0


def peers_result(pod: Json) -> CheckResult | None:
    return results(pod).get(names.NCCL_PEERS)


def _put_in_rack(stage: Stage, node: str, rack: str | None) -> None:
    stage.cluster.api.patch(f"{NODES}/{node}", {"metadata": {"labels": {_RACK: rack}}})


@contextmanager
def rack_of_four(stage: Stage) -> Iterator[Sequence[str]]:
    assert isinstance(stage.cluster, FullCluster)
    nodes = ("h100", "h100-b", "h100-c", "h100-d")
    stage.act("Start three more nodes like h100")
    with stage.cluster.more_nodes(nodes[1:]):
        try:
            for node in nodes:
                _put_in_rack(stage, node, "one")
            yield nodes
        finally:
            stage.delete_namespaces()
            for node in ("h100", "a100"):
                _put_in_rack(stage, node, None)


def bad_nic(stage: Stage) -> None:
    cluster, team = stage.cluster, stage.namespace()

    def pods() -> list[Json]:
        return list(cluster.api.items(namespaced(team, "pods")))

    with rack_of_four(stage) as nodes:
        histories = {node: History(cluster, node) for node in nodes}
        stage.act("Slow down mlx5_2 of h100, whose port stays ACTIVE, and create a Job on four nodes")
        stage.inject("adapter-slow", "h100", 2)
        spec = gang_spec(gpus=4) | {"nodeSelector": {_RACK: "one"}}
        cluster.api.create(namespaced(team, "jobs", group="batch/v1"), indexed_job(spec, 4, PEERS_ONLY))
        stage.expect("all four pods end their check", lambda: sum(map(bool, map(peers_result, pods()))) >= 4)
        first = {node_of(pod): (pod, result) for pod in pods() if (result := peers_result(pod))}
        stage.quote(stage.log(first["h100"][0], names.CONTAINER_PREFIX + names.NCCL_PEERS))
        stage.check("the one on h100 names the adapter", "mlx5_2 port 1 of h100 " in first["h100"][1].message)
        stage.check("the others pass", {first[node][1].verdict for node in nodes[1:]} == {Verdict.HEALTHY})
        stage.expect("gpugate's retest confirms it", lambda: histories["h100"].find("CheckConfirmed"))
        stage.quote(message := lifecycle(cluster, "h100").message)
        stage.check("h100 is held for that adapter", stage.is_held("h100") and "mlx5_2 port 1" in message)
        stage.check("no other node has been held", not any(histories[node].entries() for node in nodes[1:]))

        stage.act("Make room: let the Job use a100")
        _put_in_rack(stage, "a100", "one")
        stage.expect("all four ranks run", lambda: sum(map(is_running, pods())) == 4)
        late = next(peers_result(pod) for pod in pods() if node_of(pod) == "a100")
        stage.check("the replacement waited for nobody", late and late.not_run and late.seconds < 5)

        stage.act("Kill a rail of h100-c, and test the rack against itself")
        stage.delete_namespaces()
        stage.inject("rail-dead", "h100-c", 5)
        status, table = stage.try_gpugate("verify", *nodes[1:], "--peers", "--wait")
        stage.quote(table)
        stage.check("it fails", status == names.EXIT_UNHEALTHY)
        stage.expect("h100-c is held", lambda: stage.is_held_on_record("h100-c"))
        stage.check("for that adapter", "mlx5_5 port 1" in lifecycle(cluster, "h100-c").message)
        stage.check("its partners are not", not (stage.is_held("h100-b") or stage.is_held("h100-d")))
        stage.force_release("h100", "h100-c")


def gang_in_order(stage: Stage) -> None:
    team = stage.namespace()
    # This is how a LeaderWorkerSet with `startupPolicy: LeaderReady` marks and creates its pods.
    labels = {f"leaderworkerset.sigs.k8s.io/{key}": "0" for key in ("name", "group-index")}

    def start(*placed: tuple[str, str]) -> list[CheckResult | None]:
        began = time.monotonic()
        for name, node in placed:
            metadata = {"name": name, "labels": labels, "annotations": PEERS_ONLY}
            spec = gang_spec(gpus=2) | {"nodeSelector": {"kubernetes.io/hostname": node}, "affinity": {}}
            stage.cluster.api.create(namespaced(team, "pods"), {"metadata": metadata, "spec": spec})
        stage.expect("running", lambda: all(is_running(stage.pod(team, name)) for name, _ in placed))
        stage.check(f"within {_LONGEST_START:g} s", time.monotonic() - began < _LONGEST_START)
        stage.quote(stage.log(stage.pod(team, placed[0][0]), names.CONTAINER_PREFIX + names.NCCL_PEERS))
        return [peers_result(stage.pod(team, name)) for name, _ in placed]

    stage.act("Create the leader of a gang, whose workers come only once it is ready")
    [leader] = start(("leader", "h100"))
    stage.check("its check says that it was not run", leader and leader.not_run)
    stage.act("Create the two workers")
    workers = start(("worker-1", "h100"), ("worker-2", "a100"))
    stage.check(
        "they have tested each other", all(result and result.verdict is Verdict.HEALTHY for result in workers)
    )


SCENES = [
    Scene("bad-nic", "A slow adapter in a job on four nodes is named, and its node alone is held", bad_nic),
    Scene("gang-in-order", "A job whose workers start after its leader does not wait", gang_in_order),
]
