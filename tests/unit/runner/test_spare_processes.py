"""The processes that the runner starts ahead of a pod's checks."""

import errno
import threading
from pathlib import Path
from unittest.mock import MagicMock, Mock

import pytest

from gpugate.checking.policy import Policies
from gpugate.checking.request import NodeFacts
from gpugate.config.root import Settings
from monitor.runner import door
from monitor.runner.devices import Devices
from monitor.runner.job import Progress
from monitor.runner.pods import Asker, PendingPod
from monitor.runner.tester import MOST_AT_ONCE
from monitor.runner.visit import Services, Visit
from preflight.outcome import Outcome


def serve_one_pod(start):
    """Returns the runner's tester after it has served a pod, which goes once the runner looks for it."""
    asker = Asker("c", "nvml", "v", on_node=True, observe=False, shared=False, users=frozenset({"app"}))
    pod = PendingPod("team", "pod", "uid", (asker,), frozenset({"app"}), started=False, device_users=())
    tester, serving = Mock(start=start), threading.Event()
    serving.set()
    visit = Visit(pod, Services(Path(), Policies(Settings()), tester, Mock(), Mock(), serving))
    tester.kubelet_root.side_effect = lambda: visit.ended.set()
    tester.kubelet_root.return_value = None
    visit.serve()
    return tester


def test_a_failed_fork_neither_ends_the_pods_thread_nor_uses_up_a_permit():
    for _ in range(MOST_AT_ONCE):
        tester = serve_one_pod(Mock(side_effect=OSError(errno.EAGAIN, "Resource temporarily unavailable")))
        tester.start.assert_called_once()
        tester.kubelet_root.assert_called_once()

    serve_one_pod(Mock()).start.return_value.close.assert_called_once()


@pytest.mark.parametrize(
    ("passed", "started"), [({"dcgm-diag"}, ["nvml"]), ({"nccl-loopback"}, ["nvml", "dcgm-diag"])]
)
def test_no_process_is_started_for_a_check_that_a_recent_pass_will_answer(monkeypatch, passed, started):
    askers = tuple(
        Asker(check, check, "v", on_node=True, observe=False, shared=False, users=frozenset({"app"}))
        for check in ("nvml", "dcgm-diag")
    )
    pod = PendingPod("team", "pod", "uid", askers, frozenset({"app"}), started=False, device_users=())
    devices, tester, serving = Devices(gpus=("GPU-1",)), Mock(), threading.Event()
    tester.kubelet_root.return_value = "/kubelet"
    tester.devices.return_value = devices
    tester.facts.return_value = NodeFacts()
    tester.known_faults.return_value = None
    tester.recent_pass = lambda test: Outcome() if test.check in passed and test.devices == devices else None
    tester.run.return_value = Progress(outcome=Outcome())
    serving.set()
    visit = Visit(pod, Services(Path(), Policies(Settings()), tester, Mock(), Mock(), serving))
    caller = Mock(asker=askers[0], send=lambda **_: visit.ended.set())
    monkeypatch.setattr(door, "knock", MagicMock())
    monkeypatch.setattr(door, "Caller", Mock(return_value=caller))

    visit.serve()

    assert [call.args[0] for call in tester.start.call_args_list] == started
