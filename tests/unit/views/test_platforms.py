import pytest

from cli.doctor.platforms import judge_platforms
from gpugate.config.loading import parse_settings
from gpugate.config.root import Settings
from sandbox.paths import PROJECT

GKE = {"labels": {"cloud.google.com/gke-nodepool": "a3"}}
PLATFORMS = {
    "gke": GKE,
    "hyperpod": {"labels": {"sagemaker.amazonaws.com/node-health-status": "Schedulable"}},
    "karpenter": {"finalizers": ["karpenter.sh/termination"]},
    "cluster-api": {"annotations": {"cluster.x-k8s.io/machine": "gpu-1"}},
    "redfish": {},
}


def node(metadata, version="v1.34.3", gpus="8", **spec):
    return {
        "metadata": {"name": "n1", "uid": "1", "resourceVersion": "1", **metadata},
        "spec": spec,
        "status": {"allocatable": {"nvidia.com/gpu": gpus}, "nodeInfo": {"kubeletVersion": version}},
    }


def example(name):
    return parse_settings((PROJECT / f"examples/repair/{name}.yaml").read_text(), source=name)


@pytest.mark.parametrize("name", PLATFORMS)
def test_doctor_suggests_the_example_that_fits_until_it_is_used(name):
    nodes = [node(PLATFORMS[name])]

    before, after = judge_platforms(nodes, Settings()), judge_platforms(nodes, example(name))

    assert (before.outcome, after.outcome) == ("ok", "ok")
    assert f"examples/repair/{name}.yaml" in before.message
    assert after.message == "a repair from outside is set up for every GPU node"


def test_another_cloud_is_pointed_to_a_job_and_a_node_without_gpus_to_nothing():
    assert "a Job with its own tool" in judge_platforms([node({}, providerID="oci://a")], Settings()).message
    assert judge_platforms([node(GKE, gpus="0")], Settings()).outcome == "skipped"


@pytest.mark.parametrize(
    ("name", "found", "said"),
    [
        ("karpenter", node({}), "lacks the finalizer karpenter.sh/termination"),
        ("hyperpod", node(GKE), "only SageMaker HyperPod reads"),
        ("gke-reboot", node(GKE, "v1.37.0-gke.3502999"), "may schedule nothing"),
        ("gke-reboot", node(GKE, "v1.37.0-gke.3503000"), None),
    ],
)
def test_doctor_warns_of_a_method_that_the_nodes_platform_would_not_carry_out(name, found, said):
    result = judge_platforms([found], example(name))

    assert result.outcome == ("warning" if said else "ok")
    assert [said in line for line in result.details] == ([True] if said else [])
