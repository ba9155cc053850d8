"""A scene of a plain `helm install` of the release on a fleet that is already at work."""

import json
from functools import partial

from gpugate.api import names
from gpugate.api.baselines import Test
from gpugate.api.findings import Verdict
from gpugate.api.record import Json
from gpugate.api.runs import LastTest
from gpugate.kube.client import NAMESPACES, namespaced
from gpugate.util.errors import GpugateError
from sandbox.incidents import baselines, lifecycle, running_on
from sandbox.registry import Registry
from sandbox.shell import wait_for
from sandbox.stage import Scene, Stage
from sandbox.tiers.full import FullCluster
from sandbox.workloads import job, keeping_gpus_open, pod_spec

_FAULTY, _ADDED = "h100", "l40s"
_GPUS_OF_JOBS = {_FAULTY: 4, "a100": 6, _ADDED: 4}
_BASELINE_CHECKS = {names.NCCL_LOOPBACK, names.COMPUTE}


def first_day(stage: Stage) -> None:
    cluster = stage.cluster
    if not isinstance(cluster, FullCluster):
        raise GpugateError("this scene needs the full tier, which has a registry")
    cluster.remove_gpugate()
    stage.act(f"Start a third node, {_ADDED}, so that the fleet has three types")
    with cluster.more_nodes([_ADDED], model=_ADDED):
        _play(stage, cluster)


def _play(stage: Stage, cluster: FullCluster) -> None:
    team = stage.namespace(opted_in=False)
    stage.act("Publish the release to a registry on this machine")
    release = Registry(cluster.processes, cluster.network).publish()
    pods = _start_jobs(stage, team)
    in_use = {node: _gpu_indices(stage, pod) for node, pod in pods.items()}
    stuck = next(
        index for index in range(len(cluster.machines[_FAULTY].uuids())) if index not in in_use[_FAULTY]
    )
    stage.act(f"Give GPU {stuck} of {_FAULTY}, which is idle, a stuck bit that no counter shows")
    stage.inject("stuck-bit", _FAULTY, stuck)

    stage.act(f"Run `helm install gpugate {release.chart}`, with no values")
    stage.quote(cluster.helm("install", "gpugate", release.chart, *release.helm_flags, "--wait"))
    stage.check(
        "Helm has no values for it", not json.loads(cluster.helm("get", "values", "gpugate", "-ojson"))
    )
    images = {pod["spec"]["containers"][0]["image"] for pod in _node_pods(cluster)}
    stage.check("the nodes run the registry's images", images == set(release.images.values()))

    _expect_the_hold(stage, stuck)
    for node in pods:
        test = wait_for(f"the test of {node}", partial(_last_test, cluster, node), 300)
        stage.check(f"on {node}, the test left out only the job's GPUs", set(test.untested) == in_use[node])
        if node != _FAULTY:
            _expect_baselines(stage, node, test)
    _check_that_no_job_was_disturbed(stage, team, pods)
    opted_in = {"labelSelector": names.PREFLIGHT_LABEL, "fieldSelector": "status.phase=Active"}
    stage.check("no namespace has opted in", not list(cluster.api.items(NAMESPACES, opted_in)))
    stage.quote(stage.try_gpugate("status")[1])
    stage.force_release(_FAULTY)


def _start_jobs(stage: Stage, team: str) -> dict[str, Json]:
    """Returns the running pod of each node."""
    stage.act("With no gpugate in the cluster, start a Job on each node")
    for node, gpus in _GPUS_OF_JOBS.items():
        spec = keeping_gpus_open(pod_spec(gpus=gpus, on=node))
        stage.cluster.api.create(namespaced(team, "jobs", group="batch/v1"), job(node, spec))
    return {
        node: stage.expect(
            f"the Job on {node} runs on {gpus} GPUs", partial(running_on, stage, team, node, node)
        )
        for node, gpus in _GPUS_OF_JOBS.items()
    }


def _gpu_indices(stage: Stage, pod: Json) -> set[int]:
    given = wait_for("the pod's first line", lambda: stage.log(pod, "train").strip()).split(",")
    return set(map(stage.cluster.machines[pod["spec"]["nodeName"]].uuids().index, given))


def _last_test(cluster: FullCluster, node: str) -> LastTest | None:
    return lifecycle(cluster, node).last_test


def _node_pods(cluster: FullCluster) -> list[Json]:
    return [*cluster.service_pods("agent"), *cluster.service_pods("runner")]


def _expect_the_hold(stage: Stage, stuck: int) -> None:
    stage.expect(f"{_FAULTY} is held", lambda: stage.is_held(_FAULTY), 300)
    failed = wait_for("its incident", lambda: lifecycle(stage.cluster, _FAULTY).incident).failed_check
    stage.quote(stage.try_gpugate("why", _FAULTY)[1])
    blamed = ("WrongAnswer", (stage.cluster.machines[_FAULTY].uuids()[stuck],))
    stage.check(f"for a miscalculation by GPU {stuck} alone", failed and (failed.code, failed.gpus) == blamed)


def _expect_baselines(stage: Stage, node: str, test: LastTest) -> None:
    def checks_with_a_baseline() -> set[str]:
        return {known.check for known in map(Test.parse, baselines(stage.cluster, node)) if known}

    stage.check("its free GPUs have passed", test.verdict is Verdict.HEALTHY)
    stage.expect("its type has gained its baselines", lambda: checks_with_a_baseline() >= _BASELINE_CHECKS)
    stage.quote("\n".join(sorted(baselines(stage.cluster, node))))
    stage.check("it has never been held", not (stage.is_held(node) or lifecycle(stage.cluster, node).history))


def _check_that_no_job_was_disturbed(stage: Stage, team: str, before: dict[str, Json]) -> None:
    def life(pod: Json) -> tuple[object, ...]:
        """Returns what an eviction, a restart or a new condition would change."""
        return pod["metadata"]["uid"], pod["metadata"].get("deletionTimestamp"), pod["status"]

    now = {
        pod["spec"].get("nodeName"): life(pod) for pod in stage.cluster.api.items(namespaced(team, "pods"))
    }
    stage.check(
        "every job still runs in its first container, with its status unchanged",
        now == {node: life(pod) for node, pod in before.items()},
    )


SCENES = [Scene("first-day", "A plain install finds a bad GPU and disturbs no job", first_day, values=None)]
