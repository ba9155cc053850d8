"""What `pause`, `resume` and `status` send to the API server, and what they make of its answers."""

import pytest
from click.testing import CliRunner

from cli.main import main
from gpugate.api import names
from gpugate.api.operator_action import OperatorAction
from gpugate.config.root import Settings
from gpugate.kube.client import GPUNODES, ApiError
from monitor.controller import pauses


class Server:
    """Has the nodes h100 and a100, the second with a pause. It takes only dry runs."""

    def __init__(self):
        pause = {names.PAUSE_ANNOTATION: OperatorAction(by="ops").encode()}
        self.nodes = {
            "h100": {"metadata": {"name": "h100"}},
            "a100": {"metadata": {"name": "a100", "annotations": pause}},
        }
        self.refusal, self.tried = None, []

    def find(self, path):
        name = path.rpartition("/")[2]
        return {"data": {}} if name == "gpugate-settings" else self.nodes.get(name)

    def items(self, path, query=None):
        return self.nodes.values() if path == GPUNODES else ()

    def create(self, path, body, query=None):
        return self.request("POST", path, body, query=query)

    def request(self, method, path, body, *, query, content_type=""):
        assert query == {"dryRun": "All"}
        self.tried.append(method)
        if self.refusal:
            raise self.refusal
        if method == "PATCH" and self.find(path) is None:
            raise ApiError(404, "not found")


@pytest.fixture
def server(monkeypatch):
    server = Server()
    for command in ("pause", "resume", "status"):
        monkeypatch.setattr(f"cli.commands.{command}.connect", lambda *_: server)
    monkeypatch.setattr(pauses, "new_action", lambda *_: OperatorAction(by="ops"))
    monkeypatch.setattr("cli.commands.resume._tripped_faults", lambda *_: {"Xid79": {"h100"}})
    return server


def run(command):
    result = CliRunner().invoke(main, command.split())
    return result.exit_code, result.output


@pytest.mark.parametrize("command", ["pause", "pause h100", "resume a100", "resume --fault Xid79"])
def test_a_dry_run_is_refused_if_the_real_command_would_be(server, command):
    status, output = run(f"{command} --dry-run")
    assert (status, "would" in output, server.tried[-1]) == (0, True, "PATCH")

    server.refusal = ApiError(403, "no right")
    status, output = run(f"{command} --dry-run")
    assert (status, "would" in output, "no right" in output) == (1, False, True)


def test_resuming_a_past_fault_leaves_the_present_fault_of_the_same_nodes_alone(server, monkeypatch):
    monkeypatch.setattr("cli.commands.resume._widespread_faults", lambda _: {"Xid119": {"a100", "h100"}})

    assert run("resume --fault xid119 --dry-run") == (
        0,
        "An earlier Xid119 would count as the node's own fault on 2 nodes: a100, h100.\n"
        "Such a fault can put its node on probation, and no longer counts towards the circuit breaker.\n",
    )
    assert "can be resumed: Xid119, Xid79" in run("resume --fault Xid48")[1]


def test_a_bare_resume_names_the_nodes_that_stay_paused(server):
    assert run("resume")[1].splitlines()[:2] == [
        "The fleet as a whole was not paused.",
        "These nodes keep a pause of their own: a100. `gpugate resume NODE` ends one.",
    ]


def test_a_mistyped_node_gets_a_suggestion(server):
    status, output = run("pause h10")

    assert (status, "Did you mean h100?" in output) == (2, True)


def test_status_names_a_selector_that_matches_nothing(server, monkeypatch):
    monkeypatch.setattr("cli.commands.status.installed_settings", lambda *_: Settings())
    monkeypatch.setattr("cli.views.fleet.may_list_rolls", lambda _: False)
    monkeypatch.setattr("cli.views.fleet.dra_root", lambda _: None)
    server.nodes.clear()

    assert run("status -l pool=b") == (2, "Error: no GPU node has the labels 'pool=b'\n")
