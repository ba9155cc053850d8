"""Telling that a pod got in unchecked or that a check is stuck, and deciding on suspensions."""

import pytest

from gpugate.api import names
from gpugate.config.injection import SuspensionSettings
from monitor.controller.admissions.read_admission import Stuck, is_unmarked, stuck_check, wants_checks
from monitor.controller.admissions.suspender import Ended, PullFailure, to_suspend
from tests.unit.webhook.pods import GPU, admit, check, container, pod, policies

POLICY = policies().of("team")
RULES = SuspensionSettings(pods=3, after=60, at_least=30)


def choosing(text):
    return pod(annotations={names.CHECKS_ANNOTATION: text})


@pytest.mark.parametrize(
    ("found", "unchecked"),
    [
        (pod(), True),
        (choosing("misspelt"), True),
        (pod(initContainers=[container("gpugate-nvml")]), True),
        (admit(pod()), False),
        (admit(pod(container(limits={GPU: 1, "memory": "1Mi"}))), False),
        (choosing(""), False),
        (pod(container()), False),
    ],
)
def test_a_pod_is_unchecked_only_if_the_webhook_would_have_marked_it(found, unchecked):
    assert (is_unmarked(found) and wants_checks(found, POLICY, {})) == unchecked


def waiting(reason, name="gpugate-nvml"):
    admitted = admit(pod(initContainers=[container("own")], nodeName="n"))
    return admitted | {
        "status": {"initContainerStatuses": [{"name": name, "state": {"waiting": {"reason": reason}}}]}
    }


def test_only_a_check_that_cannot_start_is_stuck():
    image = POLICY.settings.images.services

    assert stuck_check(waiting("ImagePullBackOff"), POLICY) == Stuck("nvml", True, image, "n")
    assert stuck_check(waiting("CreateContainerError"), POLICY) == Stuck("nvml", False, image, "n")
    assert stuck_check(waiting("CrashLoopBackOff"), POLICY) is None
    assert stuck_check(waiting("ErrImagePull", "own"), POLICY) is None


@pytest.mark.parametrize(
    ("ended", "stuck"),
    [
        ({"exitCode": 255, "reason": "Error"}, True),  # exec format error
        ({"exitCode": 1, "reason": "Error"}, True),  # Python cannot import gpugate
        (
            {
                "exitCode": 128,
                "reason": "StartError",
                "message": 'exec: "gpugate": executable file not found',
            },
            True,
        ),
        ({"exitCode": 128, "reason": "StartError", "message": "nvidia-container-cli: gpu is lost"}, False),
        ({"exitCode": 137, "reason": "OOMKilled"}, False),
        ({"exitCode": 86, "reason": "Error", "message": "{}"}, False),
        ({"exitCode": 0, "reason": "Completed"}, False),
    ],
)
@pytest.mark.parametrize("key", ["state", "lastState"])
def test_an_image_that_cannot_run_is_like_one_that_cannot_be_pulled(ended, stuck, key):
    found = waiting("CrashLoopBackOff")
    found["status"]["initContainerStatuses"][0][key] = {"terminated": ended}

    expected = Stuck("nvml", True, POLICY.settings.images.services, "n")
    assert stuck_check(found, POLICY) == (expected if stuck else None)


def test_an_image_that_the_tenant_swapped_in_cannot_suspend_anything():
    swapped = waiting("ErrImagePull")
    check(swapped, "nvml")["image"] = "missing"

    assert stuck_check(swapped, POLICY).image is None


def failures(count, namespace="a", since=100):
    return [PullFailure(namespace, "image", f"node-{index}", since) for index in range(count)]


def suspended(found, now, current=(), ended=()):
    return [suspension.namespace for suspension in to_suspend(found, current, ended, RULES, now)]


def test_a_namespace_is_suspended_by_its_own_many_or_lasting_failures():
    assert suspended(failures(2) + failures(2, "b"), now=159) == []
    assert suspended(failures(3) + failures(2, "b"), now=101) == ["a"]
    assert suspended(failures(2), now=160) == ["a"]


def test_one_nodes_failures_turn_off_no_checks_unless_it_is_the_only_node():
    assert suspended(failures(1) * 9, now=9000) == []
    assert len(to_suspend(failures(1), [], [], RULES, 160, fleet=1)) == 1


def test_pods_that_were_stuck_before_do_not_suspend_again_and_new_ones_do_for_longer():
    (first,) = to_suspend(failures(3), [], [], RULES, 100)
    ended = [Ended(200, first)]

    assert suspended(failures(3), now=150, current=[first]) == []
    assert suspended(failures(3), now=300, ended=ended) == []
    (soon,), (much_later,) = (
        to_suspend(failures(3, since=201), [], ended, RULES, now) for now in (300, 9000)
    )
    assert [suspension.not_before - suspension.since for suspension in (first, soon, much_later)] == [
        30,
        60,
        30,
    ]
