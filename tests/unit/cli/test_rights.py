import pytest

from cli.connection import explain_refusal
from gpugate.kube.client import ApiError


def refusal(verb, resource, group="", scope="at the cluster scope"):
    reason = f'User "ann" cannot {verb} resource "{resource}" in API group "{group}" {scope}'
    return ApiError(403, f"GET /path: {resource} is forbidden: {reason}")


@pytest.mark.parametrize(
    ("error", "right", "remedy"),
    [
        (refusal("get", "nodes"), "get nodes", "bind the ClusterRole gpugate-viewer to ann"),
        (
            refusal("create", "gpurequests", "gpugate.io"),
            "create gpurequests.gpugate.io",
            "bind the ClusterRole gpugate-operator to ann",
        ),
        (
            refusal("patch", "gpunodes", "gpugate.io"),
            "patch gpunodes.gpugate.io",
            "bind the ClusterRole gpugate-node-pauser to ann",
        ),
        (
            refusal("get", "pods", scope='in the namespace "team"'),
            "get pods in the namespace team",
            "give that right to ann",
        ),
    ],
)
def test_a_missing_right_is_named_with_the_role_that_has_it(error, right, remedy):
    assert explain_refusal(error) == f"you do not have the right to {right}; ask an administrator to {remedy}"


@pytest.mark.parametrize("error", [ApiError(403, "denied by the policy no-force"), ApiError(500, "broken")])
def test_any_other_error_keeps_its_own_words(error):
    assert explain_refusal(error) == ""
