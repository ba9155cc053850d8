"""What holds for every pod."""

from decimal import Decimal

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from gpugate.api import names
from gpugate.kube.pods import SKIPPED_ANNOTATION, check_of, effective_requests, requests_of
from tests.unit.webhook import strategies
from tests.unit.webhook.pods import ALL, GPU, NOW, RDMA, admit, checks, skipped

settled = settings(deadline=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow])


def values_with(*places):
    return st.builds(
        lambda position, place: {
            "injection": {"position": position},
            "checks": {"runIn": place},
            "images": {"pullSecrets": ["ours"]},
        },
        st.sampled_from(["append", "prepend"]),
        st.sampled_from(places),
    )


positions = values_with("auto", "pod")


def ours(admitted):
    return [container for container in admitted["spec"].get("initContainers", []) if check_of(container)]


def asked(spec):
    return {name: amount for name, amount in effective_requests(spec).items() if amount}


def limits_as_requests(spec):
    def limits(containers):
        return [
            container | {"resources": {"limits": container["resources"].get("limits")}}
            for container in containers
        ]

    return {key: limits(spec.get(key, [])) for key in ("containers", "initContainers")}


def allocate(spec):
    """The kubelet's device manager: the GPUs of a finished init container are handed out again first."""
    fresh, reusable, given_to = iter(range(1000)), [], {}
    inits = spec.get("initContainers", [])
    for container in [*inits, *spec["containers"]]:
        count = int(requests_of(container).get(GPU, Decimal()))
        devices = reusable[:count] + [next(fresh) for _ in range(count - len(reusable))]
        given_to[container["name"]] = set(devices)
        reusable = reusable[count:]
        if container in inits and container.get("restartPolicy") != "Always":
            reusable += devices
    return given_to


@settled
@given(strategies.pods(), positions)
def test_effective_requests_and_limits_are_unchanged(original, values):
    spec = admit(original, values)["spec"]

    assert asked(spec) == asked(original["spec"])
    assert asked(limits_as_requests(spec)) == asked(limits_as_requests(original["spec"]))


@settled
@given(strategies.pods(), values_with("auto"))
def test_by_default_no_check_asks_for_a_device_or_for_much_else(original, values):
    for container in ours(admit(original, values)):
        asked = requests_of(container)
        assert asked.keys() <= {"cpu", "memory", "ephemeral-storage"}
        assert asked.get("cpu", 0) < 1 and asked.get("memory", 0) <= 128 << 20
        assert "add" not in container["securityContext"]["capabilities"]


@settled
@given(strategies.pods(), values_with("pod"))
def test_each_check_holds_every_gpu_that_the_app_will_get(original, values):
    admitted = admit(original, values)
    devices = allocate(admitted["spec"])
    apps = set().union(*(devices[container["name"]] for container in original["spec"]["containers"]))
    assume(apps)

    assert sorted([*checks(admitted), *skipped(admitted)]) == sorted(ALL)
    for container in ours(admitted):
        assert apps <= devices[container["name"]]
        assert RDMA not in requests_of(container) or check_of(container) == "nccl-loopback"


@settled
@given(strategies.pods(), positions)
def test_nothing_is_added_but_what_is_listed_and_no_name_collides(original, values):
    original["spec"]["fromTheFuture"] = original["spec"]["containers"][0]["unknown"] = {"a": [1, None]}
    admitted = admit(original, values)
    before, after = original["spec"], admitted["spec"]

    grown = ("initContainers", "volumes", "imagePullSecrets", "affinity")
    assert {k: v for k, v in after.items() if k not in grown} == {
        k: v for k, v in before.items() if k not in grown
    }
    own = [container for container in after.get("initContainers", []) if not check_of(container)]
    assert own == before.get("initContainers", [])
    for key in ("volumes", "imagePullSecrets"):
        assert after.get(key, [])[: len(before.get(key, []))] == before.get(key, [])
    added = {volume["name"]: volume for volume in after.get("volumes", [])[len(before.get("volumes", [])) :]}
    assert all(volume.keys() - {"name"} in ({"emptyDir"}, {"downwardAPI"}) for volume in added.values())
    assert {
        mount["name"] for container in ours(admitted) for mount in container.get("volumeMounts", [])
    } == set(added)
    for group in ([*after["containers"], *after.get("initContainers", [])], after.get("volumes", [])):
        assert len({item["name"] for item in group}) == len(group)
    assert admitted["metadata"].get("labels", {}) == (
        {names.INJECTED_LABEL: "true"} if ours(admitted) else {}
    )
    assert admitted["metadata"].get("annotations", {}).keys() <= {SKIPPED_ANNOTATION}


@settled
@given(strategies.pods(), positions)
def test_a_check_has_no_capability_that_the_pod_lacks_and_can_start(original, values):
    def added(container):
        return set(container.get("securityContext", {}).get("capabilities", {}).get("add", []))

    spec = original["spec"]
    had = set().union(*map(added, [*spec["containers"], *spec.get("initContainers", [])]))
    for container in ours(admit(original, values)):
        security = spec.get("securityContext", {}) | container["securityContext"]
        assert added(container) <= had
        assert not (security["runAsNonRoot"] and security.get("runAsUser") == 0)
        assert security["runAsNonRoot"] or not spec.get("securityContext", {}).get("runAsNonRoot")


@settled
@given(strategies.pods(), positions)
def test_a_second_admission_changes_nothing(original, values):
    once = admit(original, values)

    assert admit(once, values, now=NOW + 5) == once


@settled
@given(strategies.pods(), positions, positions)
def test_a_copy_of_an_old_pod_comes_out_like_a_new_one(original, then, today):
    today = today | {
        "checks": {"dcgmDiag": {"enabled": False}},
        "images": {**today["images"], "checks": "new"},
    }
    copy = admit(original, then, now=NOW - 3600) | {"metadata": original["metadata"]}

    again, new = admit(copy, today)["spec"], admit(original, today)["spec"]

    # A pull secret stays behind, since nothing tells it from one of the pod's own.
    assert again | {"imagePullSecrets": None} == new | {"imagePullSecrets": None}
