"""How the commands create their objects, and what they make of the API server's refusals."""

import re

import pytest

from cli.requests.collection import GPU_REQUESTS
from gpugate.api.request import RequestSpec
from gpugate.kube.client import ApiError

SPEC = RequestSpec(node="a", action="verify")


class Server:
    """Answers with these errors, and then accepts the object."""

    def __init__(self, *errors):
        self.errors, self.calls = list(errors), 0

    def create(self, path, body, query=None):
        self.calls += 1
        if self.errors:
            raise self.errors.pop(0)
        return body


@pytest.mark.parametrize("node", ["a", "ip-10-0-1-2.ec2.internal", "x" * 40 + "." + "y" * 200])
def test_any_nodes_name_gives_a_prefix_that_the_api_server_keeps_whole(node):
    prefix = GPU_REQUESTS.create(Server(), f"verify-{node}", SPEC)["metadata"]["generateName"]

    assert re.fullmatch(r"verify-[a-z0-9-]{0,49}[a-z0-9]-", prefix)
    assert "--" not in prefix


@pytest.mark.parametrize("error", [ApiError(0, "no answer"), ApiError(403, "denied by the policy no-force")])
def test_any_other_failure_keeps_its_own_words_and_creates_no_second_object(error):
    server = Server(error)

    with pytest.raises(ApiError, match=str(error)):
        GPU_REQUESTS.create(server, "a", SPEC)
    assert server.calls == 1
