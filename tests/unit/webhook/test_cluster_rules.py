"""Rules of a cluster that a pod keeps without the checks, and must keep with them."""

import pytest

from tests.unit.webhook.pods import ALL, GPU, RDMA, admit, check, checks, container, pod
from webhook.ceilings import device_maxima, lowest


@pytest.mark.parametrize("bound", ["max", "min", "maxLimitRequestRatio"])
@pytest.mark.parametrize(("name", "amount"), [(RDMA, "1"), ("hugepages-2Mi", "1Gi")])
def test_a_check_states_every_resource_that_a_limit_range_bounds(bound, name, amount):
    limit_range = {"spec": {"limits": [{"type": "Container", bound: {name: amount}}]}}
    stated = {GPU: "2", "memory": "8Gi", name: amount}

    admitted = admit(pod(container(limits=stated)), ceilings=lowest(device_maxima(limit_range)))

    assert [check(admitted, each)["resources"]["limits"] for each in ALL] == [stated] * 3


def test_a_second_call_does_not_undo_always_pull_images():
    admitted = admit(pod())
    for each in admitted["spec"]["initContainers"]:
        assert each["imagePullPolicy"] != "Always"
        each["imagePullPolicy"] = "Always"

    assert checks(admitted) == ALL
    assert admit(admitted) == admitted
