"""Rules of a cluster that a pod keeps without the checks, and must keep with them."""

import pytest

from tests.unit.webhook.pods import ALL, GPU, RDMA, admit_in_pod, check, checks, container, pod, skipped
from webhook.limit_ranges import bounds_of, container_limits


@pytest.mark.parametrize("bound", ["max", "min", "maxLimitRequestRatio"])
@pytest.mark.parametrize(("name", "amount"), [(RDMA, "1"), ("hugepages-2Mi", "1Gi")])
def test_a_check_states_every_resource_that_a_limit_range_bounds(bound, name, amount):
    limit_range = {"spec": {"limits": [{"type": "Container", bound: {name: amount}}]}}
    stated = {GPU: "2", "memory": "8Gi", name: amount}

    admitted = admit_in_pod(pod(container(limits=stated)), bounds=bounds_of(container_limits(limit_range)))

    assert [check(admitted, name)["resources"]["limits"] for name in ALL] == [stated] * 3


def test_a_second_call_does_not_undo_always_pull_images():
    admitted = admit_in_pod(pod())
    for init in admitted["spec"]["initContainers"]:
        assert init["imagePullPolicy"] != "Always"
        init["imagePullPolicy"] = "Always"

    assert checks(admitted) == ALL
    assert admit_in_pod(admitted) == admitted


@pytest.mark.parametrize(
    ("name", "selector"),
    [("nvidia.com/gpu.shared", {}), (GPU, {"cloud.google.com/gke-gpu-sharing-strategy": "time-sharing"})],
)
def test_no_check_asks_for_the_replicas_of_several_containers(name, selector):
    admitted = admit_in_pod(pod(container("a", {name: 1}), container("b", {name: 1}), nodeSelector=selector))

    assert checks(admitted) == []
    assert "replicas" in skipped(admitted)["nvml"]


def test_the_slices_of_several_containers_are_checked_together():
    name = "nvidia.com/mig-1g.10gb"

    admitted = admit_in_pod(pod(container("a", {name: 1}), container("b", {name: 1})))

    assert check(admitted, "nvml")["resources"]["limits"] == {name: "2"}


def test_the_cpu_limit_of_a_helper_does_not_throttle_the_checks_of_an_unlimited_app():
    helper = container("logs", {"cpu": "50m"}, {"memory": "64Mi"})

    assert (
        "cpu"
        not in check(admit_in_pod(pod(helper, container("app", {GPU: 8}))), "nvml")["resources"]["limits"]
    )
