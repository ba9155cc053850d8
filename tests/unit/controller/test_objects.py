"""Reading API objects, and making the controller's own."""

import json
from pathlib import Path

import pytest
import yaml

from gpugate.core import names
from gpugate.core.incident import Attempt, Lifecycle, Order
from gpugate.core.settings.root import Settings, parse_settings
from monitor.controller import manifests, read
from monitor.controller.plan.actions import RunChecks
from monitor.controller.plan.view import DrainWish, Node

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
    [outcome] = read.read_pod(given, SETTINGS, "gpugate").outcomes

    assert outcome.verdict == verdict


def test_only_a_pod_in_gpugates_namespace_is_taken_for_its_own():
    labels = {names.STEP_LABEL: "gpugate-check-1"}

    steps = [
        read.read_pod(pod(namespace=each, labels=labels), SETTINGS, "gpugate").step
        for each in ("team", "gpugate")
    ]

    assert steps == ["", "gpugate-check-1"]


@pytest.mark.parametrize(
    ("policy", "deadline", "wish"),
    [
        (" Wait\r\n", "1H30m", DrainWish("wait", 5400)),
        ("evict", "soon", DrainWish("evict")),
        ("never", "-5", None),
        ("wait", "nan", DrainWish("wait")),
    ],
)
def test_drain_annotations_are_read_as_people_write_them(policy, deadline, wish):
    annotations = {names.DRAIN_ANNOTATION: policy, names.DRAIN_DEADLINE_ANNOTATION: deadline}

    assert read.read_wish({"metadata": {"name": "p", "annotations": annotations}}) == wish


@pytest.mark.parametrize(
    "spec", [{"state": "Melted"}, {"state": "Draining"}, {"state": "Repairing", "incident": {"opened": 1}}]
)
def test_a_damaged_record_is_started_afresh(spec):
    assert read.read_spec(json.dumps(spec)) == Lifecycle()


def test_a_pause_that_was_written_by_hand_counts():
    assert Order.decode("true") == Order(reason="true")


@pytest.mark.parametrize(
    ("gpus", "tail"),
    [((), ["--gpu-reset"]), (("GPU-a", "GPU-$(X)"), ["--gpu-reset", "--id=GPU-a,GPU-$$(X)"])],
)
def test_a_reset_job_names_its_gpus_as_text_or_resets_all(gpus, tail):
    attempt = Attempt(rung="reset", at=0, boot_id="b", gpus=gpus)

    job = manifests.repair_job("step", attempt, Node("a", "u", "1"), SETTINGS)

    arguments = job["spec"]["template"]["spec"]["containers"][0]["args"]
    assert arguments[arguments.index("--") :] == ["--", "nvidia-smi", *tail]
    assert "--boot-id=b" in arguments


def test_a_node_with_gpus_through_dra_is_checked_by_a_claim():
    settings = parse_settings("verify: {resourceClaimTemplate: all-gpus}", source="test")

    spec = manifests.check_pod(RunChecks("step", ("nvml",), 1, True), Node("a", "u", "1"), settings)["spec"]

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
        assert {names.UNHEALTHY_TAINT, names.UNVERIFIED_TAINT} <= {each["key"] for each in tolerations}


def test_the_repair_example_is_valid_and_names_its_resources():
    repair = parse_settings((EXAMPLES / "repair/medik8s.yaml").read_text(), source="example").repair

    assert manifests.remediations_path(repair.replace.template).endswith("/machinedeletionremediations")
