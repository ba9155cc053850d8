"""A check waits for a runner that is still starting, and only for such a runner."""

import time
from contextlib import ExitStack

import pytest

from gpugate.checking import channel
from gpugate.kube.events import timestamp
from monitor.controller.cache.snapshot import Pod
from monitor.controller.runner_starts import RunnerStarts, read_runner
from monitor.runner.pod_socket import connect
from preflight import runner_client
from preflight.outcome import CheckOutcome
from sandbox.shell import wait_for
from tests.unit.checks.container import Container
from tests.unit.controller.running import Running
from tests.unit.runner.test_channel import env, folder, machine, pod_folder  # noqa: F401
from tests.unit.webhook.pods import admit, admit_in_pod, check, pod

CREATED = 1_800_000_000


def runner_pod(state=None, *, ready=False, last_state=None, node="n0"):
    statuses = [{"ready": ready, "state": state, "lastState": last_state or {}}] if state else []
    return {
        "metadata": {"creationTimestamp": timestamp(CREATED)},
        "spec": {"nodeName": node},
        "status": {"containerStatuses": statuses},
    }


def unready_since(seconds):
    runner = runner_pod(RUNNING)
    condition = {"type": "Ready", "status": "False", "lastTransitionTime": timestamp(CREATED + seconds)}
    runner["status"]["conditions"] = [condition]
    return runner


def waiting(reason):
    return {"waiting": {"reason": reason}}


def terminated(reason):
    return {"terminated": {"reason": reason, "finishedAt": timestamp(CREATED + 5000)}}


RUNNING = {"running": {"startedAt": timestamp(CREATED + 300)}}
PULLING = runner_pod(waiting("ContainerCreating"))
CRASHING = runner_pod(waiting("CrashLoopBackOff"), last_state=terminated("Error"))


@pytest.mark.parametrize(
    ("runner", "until"),
    [
        (runner_pod(), CREATED + 600),
        (PULLING, CREATED + 600),
        (runner_pod(waiting("ImagePullBackOff")), CREATED + 120),
        (runner_pod(RUNNING), CREATED + 360),
        (runner_pod(terminated("Unknown")), CREATED + 5060),  # the node has rebooted
        (runner_pod(RUNNING, ready=True), 0),
        (unready_since(0), CREATED + 360),
        (unready_since(301), CREATED + 360),
        (unready_since(320), 0),  # it was ready, and now hangs
        (runner_pod() | {"status": {"phase": "Failed", "reason": "Evicted"}}, 0),
        (CRASHING, 0),
        (runner_pod(terminated("Error")), 0),
        (runner_pod(waiting("InvalidImageName")), 0),
        (runner_pod(waiting("CreateContainerConfigError")), 0),
    ],
)
def test_how_long_a_runner_is_expected(runner, until):
    assert read_runner(runner).expected_until == until


class Rig(Running):
    """The controller's part, with a pod that waits and one that runs on each of two nodes."""

    def __init__(self):
        super().__init__()
        self.cache.pods_on = lambda node: [
            Pod("team", f"waits-{node}", f"waits-{node}", node, unstarted=True),
            Pod("team", f"runs-{node}", f"runs-{node}", node),
        ]
        self.start(RunnerStarts(self.context))

    def told(self, *runners, after=5):
        self.wait(CREATED + after - self.time)
        self.writes = []
        labels = {"app.kubernetes.io/name": "gpugate", "app.kubernetes.io/component": "runner"}
        for index, runner in enumerate(runners):
            metadata = runner["metadata"] | {"namespace": "gpugate", "name": f"r{index}", "labels": labels}
            self.put(
                self.cache.pods, runner | {"metadata": metadata, "spec": runner["spec"] | {"containers": []}}
            )
        if not runners:
            self.remove(self.cache.pods, "gpugate/r0")
        self.wait()
        return self.annotations()

    def annotations(self):
        key = channel.RUNNER_EXPECTED_ANNOTATION
        return [(path.split("/")[-2], body["metadata"]["annotations"][key]) for path, body in self.writes]


def test_only_an_unstarted_pod_beside_a_starting_runner_is_told_and_only_once():
    rig = Rig()

    assert rig.told(PULLING) == [("waits-n0", timestamp(CREATED + 600))]
    assert rig.told(PULLING) == []


def test_nobody_waits_for_a_runner_that_is_absent_dead_overdue_or_replacing_one_that_serves():
    assert Rig().told() == []
    assert Rig().told(CRASHING) == []
    assert Rig().told(PULLING, after=601) == []
    assert Rig().told(PULLING, runner_pod(RUNNING, ready=True)) == []


@pytest.mark.parametrize("later", [[CRASHING], []])
def test_the_wait_is_called_off_when_the_runner_crashes_or_is_deleted(later):
    rig = Rig()
    rig.told(PULLING)

    assert rig.told(*later, after=30) == [("waits-n0", "")]
    assert rig.told(*later, after=31) == []


def test_a_write_that_failed_is_repeated():
    rig = Rig()
    rig.refusals = ["waits-n0"]
    assert rig.told(PULLING) == []

    rig.wait(2)

    assert len(rig.annotations()) == 1


def test_only_a_container_that_needs_the_runner_sees_the_annotation_and_a_copied_one_is_dropped():
    def mounts(admitted):
        return [mount["mountPath"] for mount in check(admitted, "nvml")["volumeMounts"]]

    admitted = admit(pod(annotations={channel.RUNNER_EXPECTED_ANNOTATION: timestamp(CREATED)}))

    assert f"{channel.FOLDER}/{channel.RUNNER_FOLDER}" in mounts(admitted)
    assert f"{channel.FOLDER}/{channel.RUNNER_FOLDER}" not in mounts(admit_in_pod(pod()))
    assert channel.RUNNER_EXPECTED_ANNOTATION not in admitted["metadata"]["annotations"]


def expect_runner(volume, text):
    (volume / channel.RUNNER_FOLDER).mkdir(exist_ok=True)
    (volume / channel.RUNNER_FOLDER / channel.RUNNER_EXPECTED_FILE).write_text(text)


def test_the_container_waits_beyond_its_usual_timeout_and_gets_the_verdict(machine, pod_folder, folder):  # noqa: F811
    (folder / "runner-absent").touch()  # which makes the usual wait 2 s
    expect_runner(folder, timestamp(time.time() + 600))
    container = Container(machine, "nvml", env=env(folder))
    wait_for("the socket", (folder / channel.SOCKET).exists)
    time.sleep(4)

    with wait_for("a connection", lambda: connect(pod_folder, "v"), 5) as runner:
        runner.recv(4096)
        runner.sendall(channel.line(status=0, result=CheckOutcome().result("nvml", 1).encode(), account=[]))

    ended = container.wait()
    assert ended.outcome == (0, "healthy", "")
    assert ended.log.count("runner is still starting") == 1


@pytest.mark.parametrize("text", ["", "soon", "2001-01-01T00:00:00Z", "9999-01-01T00:00:00Z"])
def test_whatever_the_annotation_says_the_wait_ends(folder, monkeypatch, text):  # noqa: F811
    monkeypatch.setattr(runner_client, "_CONNECT_TIMEOUT", 0.1)
    monkeypatch.setattr(channel, "MAX_RUNNER_START_SECONDS", 0.3)
    expect_runner(folder, text)

    with ExitStack() as connection, pytest.raises(runner_client.RunnerLost, match="did not answer"):
        runner_client.consult_runner(folder, "nvml", connection, needed=True)


def test_the_checks_of_a_pod_share_one_limit_on_their_wait(folder, monkeypatch):  # noqa: F811
    said = []
    monkeypatch.setattr(runner_client, "say", said.append)
    monkeypatch.setattr(runner_client, "_POLL_INTERVAL", 0.01)
    monkeypatch.setattr(runner_client, "_CONNECT_TIMEOUT", 0.1)
    monkeypatch.setattr(runner_client, "_SHORT_CONNECT_TIMEOUT", 0.1)
    monkeypatch.setattr(channel, "MAX_RUNNER_START_SECONDS", 1)
    expect_runner(folder, "9999-01-01T00:00:00Z")

    for name in ("nvml", "dcgm-diag", "nccl-loopback"):
        with ExitStack() as connection, pytest.raises(runner_client.RunnerLost, match="did not answer"):
            runner_client.consult_runner(folder, name, connection, needed=True)

    assert said == ["The node's runner is still starting; waiting for it"]
