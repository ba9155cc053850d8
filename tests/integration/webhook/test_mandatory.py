"""What a tenant might try, to get a GPU pod past a mandatory check. The failurePolicy is the default."""

import pytest

from gpugate.api import names
from gpugate.kube.client import STRATEGIC_PATCH, ApiError, namespaced
from sandbox.shell import wait_for
from sandbox.workloads import create_nested_pod
from tests.integration.webhook.serving import dry_run, start_webhook
from tests.unit.webhook.pods import ALL, checks, pod

STRICT, FREE = "strict-team", "free-team"
VALUES = {
    "webhook": {"failurePolicy": "Ignore"},
    "injection": {"mandatory": ["nvml"], "namespaces": {FREE: {"mandatory": []}}},
}


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    cluster = shared_cluster
    cluster.apply_chart(VALUES)
    start_webhook(cluster, VALUES)
    for name in (STRICT, FREE):
        cluster.create_namespace(name, {names.PREFLIGHT_LABEL: names.PREFLIGHT_ENABLED})
    wait_for("the webhook to be called", lambda: checks(dry_run(cluster, FREE, pod())))
    yield cluster
    for name in (STRICT, FREE):
        cluster.delete_namespace(name)
    cluster.reset()
    cluster.apply_chart()


@pytest.mark.parametrize("depth", [250, 5000])
def test_a_nested_pod_gets_its_checks(cluster, depth):
    assert checks(create_nested_pod(cluster.api, STRICT, f"nested-{depth}", pod()["spec"], depth)) == ALL


def test_a_pod_too_large_to_be_read_is_refused_only_where_a_check_is_mandatory(cluster):
    huge = pod()
    huge["spec"]["containers"][0]["args"] = ["<" * 1_200_000]  # the API server escapes each into six bytes

    with pytest.raises(ApiError, match=r"a check is mandatory.*over the limit of 6 MiB"):
        dry_run(cluster, STRICT, huge)
    assert checks(dry_run(cluster, FREE, huge)) == []


def test_a_mirror_annotation_excuses_no_tenant_from_it(cluster):
    mirror = pod(nodeName="a")
    mirror["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "x"}

    assert [checks(dry_run(cluster, namespace, mirror)) for namespace in (STRICT, FREE)] == [ALL, []]


def test_its_image_cannot_be_changed_but_any_other_can(cluster):
    def set_image(namespace, container):
        patch = {"spec": {"initContainers": [{"name": container, "image": "127.0.0.1:1/true"}]}}
        try:
            cluster.api.patch(f"{namespaced(namespace, 'pods', 'p')}?dryRun=All", patch, STRATEGIC_PATCH)
        except ApiError as error:
            return str(error)
        return "changed"

    for namespace in (STRICT, FREE):
        cluster.api.create(namespaced(namespace, "pods"), pod() | {"metadata": {"name": "p"}})

    wait_for("the policy", lambda: "mandatory check cannot be changed" in set_image(STRICT, "gpugate-nvml"))
    assert [set_image(STRICT, "gpugate-dcgm-diag"), set_image(FREE, "gpugate-nvml")] == ["changed"] * 2


def test_with_no_mandatory_check_there_is_no_such_policy(cluster):
    assert "gpugate-mandatory-checks" not in {obj["metadata"]["name"] for obj in cluster.render()}
