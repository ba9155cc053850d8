"""Reading API objects, and making the controller's own."""

import json
from pathlib import Path

import pytest
import yaml

from gpugate.api import names
from gpugate.api.incident import Attempt
from gpugate.api.operator_action import OperatorAction
from gpugate.api.runs import RunPlan
from gpugate.checking.request import CheckRequest
from gpugate.config.loading import parse_settings
from gpugate.config.root import Settings
from gpugate.kube.drain_policy import DrainPolicy
from monitor.controller import manifests
from monitor.controller.cache import read_pods
from monitor.controller.cache.snapshot import Node
from monitor.controller.check_pod import check_pod
from monitor.controller.node.actions import RunChecks, StartRepair
from monitor.controller.node.methods.node_job import repair_job

SETTINGS = Settings()
EXAMPLES = Path(__file__).parents[3] / "examples"
UNHEALTHY = json.dumps({"check": "nvml", "verdict": "unhealthy"})


def pod(*, namespace="team", check="nvml", labels=None, **status):
    container = {"name": "gpugate-x", "env": [{"name": "GPUGATE_CHECK", "value": check}]}
    return {
        "metadata": {"namespace": namespace, "name": "p", "uid": "u", "labels": labels or {}},
        "spec": {"nodeName": "a", "initContainers": [container], "containers": [{"name": "train"}]},
        "status": {"initContainerStatuses": [{"name": "gpugate-x", **status}]},
    }


def ended(code, message=""):
    return {"terminated": {"exitCode": code, "message": message}}


@pytest.mark.parametrize(
    ("given", "verdict"),
    [
        (pod(state=ended(86, UNHEALTHY)), "unhealthy"),
        (pod(state={"waiting": {}}, lastState=ended(86, UNHEALTHY)), "unhealthy"),
        (pod(state=ended(0, UNHEALTHY)), "unhealthy"),
        (pod(state=ended(0, UNHEALTHY.replace("unh", "h")), lastState=ended(86, UNHEALTHY)), "healthy"),
        (pod(check="custom", state=ended(86)), "unhealthy"),
        (pod(check="custom", state=ended(0)), "healthy"),
        (pod(state=ended(0)), "inconclusive"),
        (pod(state=ended(137)), None),
        (pod(state=ended(137, '{"check": "nvml", "verdict": "inconclusive", "code": "Killed"}')), None),
        (pod(state=ended(1, "[" * 4000)), None),
    ],
)
def test_a_checks_verdict_is_its_latest_and_a_death_is_none(given, verdict):
    [outcome] = read_pods.read_pod(given, SETTINGS, "gpugate").outcomes

    assert outcome.verdict == verdict


def test_only_a_pod_in_gpugates_namespace_is_taken_for_its_own():
    labels = {names.STEP_LABEL: "gpugate-check-1"}

    steps = [
        read_pods.read_pod(pod(namespace=namespace, labels=labels), SETTINGS, "gpugate").step
        for namespace in ("team", "gpugate")
    ]

    assert steps == ["", "gpugate-check-1"]


@pytest.mark.parametrize(
    ("policy", "deadline", "wish"),
    [
        (" Wait\r\n", "1H30m", DrainPolicy("wait", 5400)),
        ("evict", "soon", DrainPolicy("evict")),
        ("never", "-5", DrainPolicy("wait")),
        ("wait", "nan", DrainPolicy("wait")),
    ],
)
def test_drain_annotations_are_read_as_people_write_them(policy, deadline, wish):
    annotations = {names.DRAIN_ANNOTATION: policy, names.DRAIN_DEADLINE_ANNOTATION: deadline}

    assert read_pods.read_drain_policy({"metadata": {"name": "p", "annotations": annotations}}) == wish


def test_a_pause_that_was_written_by_hand_counts_unless_it_says_no():
    assert OperatorAction.decode("true").reason == "true"
    assert [OperatorAction.decode(text) for text in ("false", " No\r\n", "0")] == [None] * 3


def test_a_forged_figure_spoils_no_histogram():
    forged = json.dumps({"check": "nvml", "verdict": "healthy", "seconds": 1e308, "busbw": 1e308})

    [outcome] = read_pods.read_pod(pod(state=ended(0, forged)), SETTINGS, "gpugate").outcomes

    assert (outcome.seconds, outcome.busbw) == (86400, None)


def test_a_pod_that_cannot_be_read_still_stands_in_the_way_of_a_drain():
    odd = pod(state={"terminated": {"finishedAt": "never"}})
    odd["metadata"]["annotations"] = {names.DRAIN_ANNOTATION: "wait"}

    found = read_pods.read_or_salvage_pod(odd, SETTINGS, "gpugate")

    assert (found.node, found.uses_gpus, found.drain_policy) == ("a", True, DrainPolicy("wait"))


NODE = Node("a", "u", "1", allocatable={"nvidia.com/gpu": 8, "rdma/ib": 8}, gpu_resource="nvidia.com/gpu")


def own_pod(settings, *checks, node=NODE, rdma=(), **plan):
    plan = RunPlan(**{"purpose": "confirm", "level": "quick", "checks": checks, **plan})
    return check_pod(RunChecks("step", plan, 8, rdma), node, settings)["spec"]


def request_of(container):
    return CheckRequest.model_validate_json(container["env"][0]["value"])


def test_custom_checks_get_in_gpugates_pod_what_they_get_in_a_users():
    def custom(name, source, **fields):
        mounts = [{"name": "data", "mountPath": "/dev/shm"}]
        container = {"image": "site/check", "volumeMounts": mounts}
        return {"name": name, "container": container, "volumes": [{"name": "data", **source}], **fields}

    checks = [custom("one", {"emptyDir": {}}, fabric=True), custom("two", {"configMap": {"name": "c"}})]

    spec = own_pod(Settings.model_validate({"injection": {"custom": checks}}), "one", "two")

    volumes = {volume.pop("name"): volume for volume in spec["volumes"]}
    for container, source in zip((*spec["initContainers"], *spec["containers"]), checks, strict=True):
        [mount] = container["volumeMounts"]
        assert volumes[mount["name"]].items() < source["volumes"][0].items()
        assert container["securityContext"]["runAsNonRoot"]


@pytest.mark.parametrize("level", ["quick", "deep"])
def test_a_confirmation_has_the_settings_of_the_pods_namespace(level):
    own = {"checks": {"dcgmDiag": {"level": 3}, "ncclLoopback": {"minBusbw": 400}}}
    settings = Settings.model_validate({"injection": {"namespaces": {"team": own}}})

    [container] = own_pod(settings, "dcgm-diag", settings_of="team", level=level)["containers"]

    checks = request_of(container).checks
    assert (checks.dcgm_diag.level_for(verifying=True), checks.nccl_loopback.min_busbw) == (3, 400)


@pytest.mark.parametrize(("stated", "amount"), [({}, 6), ({"rdma/ib": 1}, 1)])
def test_only_a_fabric_check_gets_rdma_and_the_sites_own_amount_comes_first(stated, amount):
    settings = Settings.model_validate({"verify": {"resources": stated}})

    spec = own_pod(settings, "nvml", "nccl-loopback", rdma=(("rdma/ib", 6),))

    both = (*spec["initContainers"], *spec["containers"])
    assert [
        (container["resources"]["limits"].get("rdma/ib"), request_of(container).rdma) for container in both
    ] == [
        (None, False),
        (amount, True),
    ]


@pytest.mark.parametrize(
    ("gpus", "tail"),
    [((), ["--gpu-reset"]), (("GPU-a", "GPU-$(X)"), ["--gpu-reset", "--id=GPU-a,GPU-$$(X)"])],
)
def test_a_reset_job_names_its_gpus_as_text_or_resets_all(gpus, tail):
    attempt = Attempt(repair="reset", at=0, boot_id="b", gpus=gpus)

    job = repair_job(StartRepair("step", attempt), Node("a", "u", "1"), SETTINGS)

    arguments = job["spec"]["template"]["spec"]["containers"][0]["args"]
    assert arguments[arguments.index("--") :] == ["--", "nvidia-smi", *tail]
    assert "--boot-id=b" in arguments


def test_a_node_with_gpus_through_dra_is_checked_by_a_claim():
    settings = parse_settings("verify: {resourceClaimTemplate: all-gpus}", source="test")

    spec = own_pod(settings, "nvml", node=Node("a", "u", "1"))

    [claim] = spec["resourceClaims"]
    assert claim["resourceClaimTemplateName"] == "all-gpus"
    assert spec["containers"][0]["resources"]["claims"] == [{"name": claim["name"]}]


def toleration_lists(values):
    for key, value in values.items():
        yield from [value] if key == "tolerations" else toleration_lists(value)


@pytest.mark.parametrize("path", sorted((EXAMPLES / "tolerations").iterdir()), ids=lambda path: path.name)
def test_each_example_tolerates_both_taints(path):
    lists = list(toleration_lists(yaml.safe_load(path.read_text())))

    assert lists
    for tolerations in lists:
        assert {names.UNHEALTHY_TAINT, names.UNVERIFIED_TAINT} <= {
            toleration["key"] for toleration in tolerations
        }


def test_the_repair_example_is_valid_and_names_its_resources():
    repair = parse_settings((EXAMPLES / "repair/medik8s.yaml").read_text(), source="example").repair

    assert manifests.remediations_path(repair.replace.template).endswith("/machinedeletionremediations")


@pytest.mark.parametrize(
    ("spec", "may"),
    [
        ({}, False),
        ({"hostNetwork": True}, True),
        ({"volumes": [{"hostPath": {"path": "/dev/infiniband/"}}]}, True),
        ({"containers": [{"name": "a", "resources": {"limits": {"rdma/ib": "1"}}}]}, True),
        ({"containers": [{"name": "a", "securityContext": {"privileged": True}}]}, True),
    ],
)
def test_a_pod_may_use_rdma_by_any_way_to_an_adapter(spec, may):
    given = pod()
    given["spec"] |= spec

    assert read_pods.read_pod(given, SETTINGS, "gpugate").may_use_rdma == may
