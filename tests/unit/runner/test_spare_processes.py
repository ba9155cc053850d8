"""The processes that the runner starts ahead of a pod's checks."""

import errno
import threading
from pathlib import Path
from unittest.mock import MagicMock, Mock

import pytest

from gpugate.checking.policy import Policies
from gpugate.checking.request import NodeFacts
from gpugate.config.root import Settings
from monitor.runner import pod_socket
from monitor.runner.devices import Devices
from monitor.runner.messages import ChildMessage
from monitor.runner.pods import CheckContainer, PendingPod
from monitor.runner.session import PodSession, Services
from monitor.runner.tester import MAX_CONCURRENT_CHECKS
from preflight.outcome import CheckOutcome


def serve_one_pod(start):
    """Returns the runner's tester after it has served a pod, which goes once the runner looks for it."""
    container = CheckContainer(
        "c", "nvml", "v", on_node=True, observe=False, shared=False, users=frozenset({"app"})
    )
    pod = PendingPod("team", "pod", "uid", (container,), frozenset({"app"}), started=False, device_users=())
    tester, serving = Mock(start=start), threading.Event()
    serving.set()
    session = PodSession(pod, Services(Path(), Policies(Settings()), tester, Mock(), Mock(), serving))
    tester.kubelet_root.side_effect = lambda: session.ended.set()
    tester.kubelet_root.return_value = None
    session.serve()
    return tester


def test_a_failed_fork_neither_ends_the_pods_thread_nor_uses_up_a_permit():
    for _ in range(MAX_CONCURRENT_CHECKS):
        tester = serve_one_pod(Mock(side_effect=OSError(errno.EAGAIN, "Resource temporarily unavailable")))
        tester.start.assert_called_once()
        tester.kubelet_root.assert_called_once()

    serve_one_pod(Mock()).start.return_value.close.assert_called_once()


@pytest.mark.parametrize(
    ("passed", "started"), [({"dcgm-diag"}, ["nvml"]), ({"nccl-loopback"}, ["nvml", "dcgm-diag"])]
)
def test_no_process_is_started_for_a_check_that_a_recent_pass_will_answer(monkeypatch, passed, started):
    checks = tuple(
        CheckContainer(check, check, "v", on_node=True, observe=False, shared=False, users=frozenset({"app"}))
        for check in ("nvml", "dcgm-diag")
    )
    pod = PendingPod("team", "pod", "uid", checks, frozenset({"app"}), started=False, device_users=())
    devices, tester, serving = Devices(gpus=("GPU-1",)), Mock(), threading.Event()
    tester.kubelet_root.return_value = "/kubelet"
    tester.devices.return_value = devices
    tester.facts.return_value = NodeFacts()
    tester.known_faults.return_value = None
    tester.recent_pass = lambda test: (
        CheckOutcome() if test.check in passed and test.devices == devices else None
    )
    tester.run.return_value = ChildMessage(outcome=CheckOutcome())
    serving.set()
    session = PodSession(pod, Services(Path(), Policies(Settings()), tester, Mock(), Mock(), serving))
    client = Mock(container=checks[0], send=lambda **_: session.ended.set())
    monkeypatch.setattr(pod_socket, "connect", MagicMock())
    monkeypatch.setattr(pod_socket, "CheckConnection", Mock(return_value=client))

    session.serve()

    assert [call.args[0] for call in tester.start.call_args_list] == started
