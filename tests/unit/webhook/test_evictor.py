"""Which pods that wait for a check's image, or that got in unchecked, are evicted, and when."""

import pytest

from gpugate.api import names
from gpugate.kube.client import ApiError
from gpugate.kube.events import timestamp
from gpugate.kube.pods import CHECK_VARIABLE
from monitor.controller.admissions.evictor import WaitingPods
from monitor.controller.admissions.problem_pods import ProblemPods
from tests.unit.controller.running import START, Running

CHECK = {"name": "gpugate-nvml", "env": [{"name": CHECK_VARIABLE, "value": "nvml"}]}
APP = {"name": "app", "resources": {"limits": {"nvidia.com/gpu": 1}}}


class Cluster:
    def __init__(self, owner, marks=None, others=None, **status):
        self.others = others or {}  # other objects, by a part of their path
        kinds = {"ReplicaSet": "apps/v1", "Job": "batch/v1"}
        reference = {
            "apiVersion": kinds.get(owner),
            "kind": owner,
            "name": "o",
            "uid": "o",
            "controller": True,
        }
        self.metadata, self.status = {"ownerReferences": [reference] if owner else []} | (marks or {}), status

    def run(self, pods=("a",), *, for_image, mode="block", leading=True):
        """The cache has each pod as it was created. The API server may know more."""
        running = Running(mode=mode)
        running.leads, created = leading, {"creationTimestamp": timestamp(START)}
        running.start(WaitingPods(running.context, ProblemPods(running.context), lambda event: None))
        opted_in = {"name": "team", "labels": {names.PREFLIGHT_LABEL: names.PREFLIGHT_ENABLED}}
        running.put(running.cache.namespaces, {"metadata": opted_in | created})
        checks = [CHECK | {"image": running.context.settings.images.services}] if for_image else []
        spec = {"nodeName": "n0", "containers": [APP], "initContainers": checks}
        pulling = {"name": CHECK["name"], "state": {"waiting": {"reason": "ErrImagePull"}}}
        status = {"phase": "Pending", "initContainerStatuses": [pulling]}
        for name in pods:
            metadata = self.metadata | created | {"uid": name, "name": name, "namespace": "team"}
            pod = {"metadata": metadata, "spec": spec | {"initContainers": [CHECK]}}
            running.put(running.cache.pods, {"metadata": metadata, "spec": spec, "status": status})
            running.objects[f"/pods/{name}"] = pod | {"status": {"phase": "Pending", **self.status}}
        running.objects |= self.others
        return running


def evicted_at(cluster, **options):
    running = cluster.run(**options)
    for second in range(1, 700):
        running.wait(1)
        if running.written("/eviction"):
            return [second]
    return []


OPTED_OUT = {
    "metadata": {"name": "n0", "uid": "n0", "resourceVersion": "1", "labels": {"gpugate.io/managed": "false"}}
}
IGNORES = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}


@pytest.mark.parametrize(
    ("cluster", "times"),
    [
        (Cluster("ReplicaSet"), [60]),
        (
            Cluster("ReplicaSet", initContainerStatuses=[{"name": "gpugate-nvml", "containerID": "a check"}]),
            [60],
        ),
        (Cluster("Job", others={"/jobs/": {"spec": {"podFailurePolicy": {"rules": [IGNORES]}}}}), [60]),
        (Cluster("Job", others={"/jobs/": {"spec": {}}}), []),
    ],
)
def test_a_pod_that_waits_for_the_image_gives_up_its_gpus_if_it_is_replaced_at_no_cost(cluster, times):
    assert evicted_at(cluster, for_image=True) == times


def test_an_unchecked_pod_of_a_replica_set_goes_after_ten_seconds():
    assert evicted_at(Cluster("ReplicaSet"), for_image=False) == [10]


PAUSED = {"metadata": {"uid": "g", "resourceVersion": "1", "annotations": {"gpugate.io/pause": "true"}}}


@pytest.mark.parametrize("for_image", [True, False])
@pytest.mark.parametrize(
    "cluster",
    [
        Cluster("Job"),
        Cluster("ReplicaSet", {"annotations": {"gpugate.io/drain": "wait"}}),
        Cluster("ReplicaSet", {"labels": {"leaderworkerset.sigs.k8s.io/name": "a"}}),
        Cluster(None),
        Cluster("ReplicaSet", phase="Running"),
        Cluster("ReplicaSet", initContainerStatuses=[{"name": "fetch", "containerID": "fetching"}]),
        Cluster("ReplicaSet", others={"/nodes/": OPTED_OUT}),
        Cluster("ReplicaSet", others={"/gpunodes/": PAUSED}),
    ],
)
def test_no_pod_goes_if_that_costs_anything_or_gpugate_must_keep_away(cluster, for_image):
    assert evicted_at(cluster, for_image=for_image) == []


@pytest.mark.parametrize("for_image", [True, False])
def test_observe_evicts_nothing(for_image):
    assert evicted_at(Cluster("ReplicaSet"), for_image=for_image, mode="observe") == []


def test_a_controller_that_no_longer_leads_evicts_nothing():
    assert evicted_at(Cluster("ReplicaSet"), for_image=True, leading=False) == []


def test_a_namespace_can_ask_to_be_waited_for():
    namespace = {"metadata": {"annotations": {"gpugate.io/drain": "wait"}}}

    assert evicted_at(Cluster("ReplicaSet", others={"/namespaces/team": namespace}), for_image=True) == []


def test_an_outage_evicts_only_so_many_pods_a_minute():
    running = Cluster("ReplicaSet").run([f"p{n:02}" for n in range(100)], for_image=True)

    running.wait(61)

    assert len(running.written("/eviction")) == 30


def test_a_disruption_budgets_refusal_is_not_tried_again_until_the_next_round():
    running = Cluster("ReplicaSet").run(for_image=False)
    running.refusals, running.error = ["/eviction"], ApiError(429, "it would violate the disruption budget")

    running.wait(600)
    assert (running.refusals, running.written("/eviction")) == ([], [])
    running.wait(11)

    assert len(running.written("/eviction")) == 1


def test_an_eviction_that_was_throttled_is_soon_tried_again():
    running = Cluster("ReplicaSet").run(for_image=False)
    running.refusals = ["/eviction"]

    running.wait(12)

    assert (running.refusals, len(running.written("/eviction"))) == ([], 1)
