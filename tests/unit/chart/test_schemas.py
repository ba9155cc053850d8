"""What gpugate gives to the API server fits the schemas of the newest Kubernetes, and of the oldest.

The sandbox can run neither the newest nor, in CI, the oldest. The schemas come in a package, so no network
is needed. An object that has no schema is an error.
"""

import json
from functools import cache

import kubernetes_validate
import pytest
import yaml
from kubernetes_validate.utils import ValidationError, latest_version

from gpugate.config.loading import merged
from sandbox.paths import CHART, PROJECT
from tests.unit.monitoring.programs import render
from tests.unit.webhook.pods import GPU, RDMA, admit, checks, container, pod

OLDEST = yaml.safe_load((CHART / "Chart.yaml").read_text())["kubeVersion"].removeprefix(">=")[:4]
VERSIONS = (OLDEST, latest_version())
SITES = {path.stem: yaml.safe_load(path.read_text()) for path in PROJECT.glob("examples/values/*.yaml")}
OPTIONS = {
    "runner": {"enabled": False},
    "prepull": {"enabled": True},
    "images": {"pullSecrets": ["registry"]},
    "notifications": {"receivers": [{"name": "a", "url": "http://127.0.0.1:1/", "secret": "b"}]},
}
VALUES = {"default": {}, "options": OPTIONS, **SITES}


REPAIRS = {path.stem: yaml.safe_load(path.read_text()) for path in PROJECT.glob("examples/repair/*.yaml")}


def validate(obj, version):
    _validate_once(json.dumps(obj), version)


@cache
def _validate_once(text, version):
    """Most of the chart's objects are the same for all values, and each takes long to check."""
    kubernetes_validate.validate(json.loads(text), version, strict=True)


def test_the_newest_schemas_are_newer_than_the_sandbox_and_refuse_an_unknown_field():
    assert tuple(map(int, latest_version().split("."))) >= (1, 37)
    with pytest.raises(ValidationError, match="restartPolicyy"):
        validate(pod(restartPolicyy="Never"), latest_version())


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("version", VERSIONS)
def test_the_chart_fits(version, values):
    # The CRDs are the same for all values, and slow to check.
    objects = render(VALUES[values], f"--kube-version={version}", "--include-crds")
    objects = [obj for obj in objects if values == "default" or obj["kind"] != "CustomResourceDefinition"]
    # Other projects' kinds have no schema here.
    built_in = [obj for obj in objects if not obj["apiVersion"].startswith(("monitoring.", "cert-manager."))]

    assert len(built_in) > 30
    for obj in built_in:
        validate(obj, version)


@pytest.mark.parametrize("name", REPAIRS)
def test_a_repair_example_gets_only_the_rights_that_it_asks_for_also_in_a_pool(name):
    steps = {key: step for key, step in REPAIRS[name]["repair"].items() if key != "unresponsive"}
    steps = {key: {k: v for k, v in step.items() if k != "perHour"} for key, step in steps.items()}
    pool = {"name": "a", "selector": {"a": "b"}, "mode": "repair", "repair": steps}
    for values in (REPAIRS[name], {"pools": [pool]}):
        roles = [obj for obj in render(values) if obj["kind"] in ("Role", "ClusterRole")]
        rules = [rule for role in roles for rule in role["rules"]]

        deletes = any(rule["resources"] == ["nodes"] and "delete" in rule["verbs"] for rule in rules)
        remediates = any(rule["resources"] == ["selfnoderemediations"] for rule in rules)
        assert (deletes, remediates) == (name == "karpenter", name == "medik8s")


@pytest.mark.parametrize("place", ["node", "pod"])
@pytest.mark.parametrize("values", ["default", *SITES])
@pytest.mark.parametrize("version", VERSIONS)
def test_an_injected_pod_fits(version, values, place):
    original = pod(container(limits={GPU: "8", RDMA: "1"}), tolerations=[{"operator": "Exists"}])

    admitted = admit(original, merged(VALUES[values], {"checks": {"runIn": place}}))

    assert checks(admitted)
    validate(admitted, version)
