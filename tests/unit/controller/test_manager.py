"""How the manager starts and supervises reconcilers."""

import threading

import pytest

from gpugate.kube.client import ApiError
from monitor.controller.manager import Manager
from monitor.controller.reconciler import Reconciler
from sandbox.shell import wait_for
from tests.unit.controller.running import START, Running


class Scripted(Reconciler):
    name = "things"

    def __init__(self, context, keys=(), work=lambda key: None, needs=()):
        super().__init__(context)
        self.calls, self._keys, self._work, self._needs = [], keys, work, needs

    def needs(self):
        return self._needs

    def initial_keys(self):
        return self._keys

    def reconcile(self, key):
        self.calls.append((key, self._api.now() - START))
        self._work(key)


@pytest.mark.parametrize(
    ("error", "pause"), [(KeyError("metadata"), 0.05), (ApiError(429, "slow down", 5), 5)]
)
def test_an_error_affects_one_key_which_is_retried_until_it_succeeds(error, pause):
    running, errors = Running(), [error] * 3

    def work(key):
        if key == "odd" and errors:
            raise errors.pop()

    things = Scripted(running.context, ["odd", "other"], work)
    running.start(things)
    running.wait(3600)

    assert [key for key, _ in things.calls] == ["odd", "other", "odd", "odd", "odd"]
    assert things.calls[2][1] >= pause
    assert (running.manager.failures(), things.lane.backoffs) == ([], {})


def test_a_controller_that_has_lost_its_lease_reconciles_nothing_more():
    running = Running()
    running.start(things := Scripted(running.context))
    things.enqueue("a")
    running.leads = False
    running.wait()

    assert things.calls == []


def test_a_key_that_takes_too_long_fails_liveness():
    running, seen = Running(), []

    def work(key):
        seen.append(running.manager.failures())
        running.time += Scripted.hangs_after + 1
        seen.append(running.manager.failures())

    running.start(Scripted(running.context, ["a"], work))

    assert seen == [[], ["the reconciler of things hangs"]]


def started(running, *reconcilers):
    manager = Manager(running.queue, reconcilers, running.context.leading)
    manager.start()
    return manager


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_dead_worker_fails_liveness():
    def die(key):
        raise SystemExit

    running = Running()
    manager = started(running, Scripted(running.context, ["a"], die))
    assert manager.failures() == []
    manager.lead()

    assert wait_for("a failure", manager.failures, every=0.01) == ["the thread worker has died"]


def test_a_reconciler_that_cannot_start_fails_liveness():
    running = Running()
    manager = started(running, Scripted(running.context, keys=None))
    manager.lead()

    assert manager.failures() == ["the reconciler of things did not start"]


def test_a_reconciler_starts_once_it_leads_and_has_what_it_needs_and_delays_no_other():
    running, listed = Running(), threading.Event()
    waits, goes = Scripted(running.context, ["a"], needs=[listed]), Scripted(running.context, ["b"])
    manager = started(running, waits, goes)
    assert not goes.lane.is_open

    manager.lead()
    wait_for("the one that needs nothing", lambda: goes.calls, every=0.01)
    assert not waits.lane.is_open
    listed.set()

    assert wait_for("the other", lambda: waits.calls, every=0.01) == [("a", 0)]
