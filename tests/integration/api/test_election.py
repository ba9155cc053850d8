"""The controllers' Lease, on a real API server."""

import json
import threading
import time

import pytest

from gpugate.api import names
from gpugate.kube.client import namespaced
from gpugate.kube.election import Election, Term, read_term
from sandbox.cluster import NAMESPACE

LEASES = namespaced(NAMESPACE, "leases", group="coordination.k8s.io/v1")
LEASE = f"{LEASES}/{names.LEASE}"


def candidate(cluster, duration=1.5):
    return Election(cluster.api, NAMESPACE, names.LEASE, duration=duration)


def seconds_to_acquire(election):
    began, give_up = time.monotonic(), threading.Event()
    timer = threading.Timer(20, give_up.set)
    timer.start()
    try:
        assert election.acquire(give_up)
    finally:
        timer.cancel()
    return time.monotonic() - began


def test_the_leader_writes_an_ordinary_lease_and_vacates_it(cluster):
    leader = candidate(cluster, 14.5)
    leader.news = lambda: Term(problems=("no watch",))
    seconds_to_acquire(leader)

    lease = cluster.api.get(LEASE)
    assert (lease["spec"]["holderIdentity"], lease["spec"]["leaseDurationSeconds"]) == (leader.identity, 15)
    term = read_term(lease)
    assert (term.seconds, term.problems) == (15, ("no watch",))
    assert term.renewed == pytest.approx(time.time(), abs=5)

    leader.resign()
    vacated = read_term(cluster.api.get(LEASE))
    assert (vacated.holder, vacated.seconds, vacated.problems) == ("", 0, ())
    assert seconds_to_acquire(candidate(cluster)) < 5


def test_a_candidate_that_is_not_prepared_lets_one_that_is_go_first(cluster):
    leader, stop = candidate(cluster, 15), threading.Event()
    seconds_to_acquire(leader)
    leader.resign()
    cold, warm = candidate(cluster, 15), candidate(cluster, 15)
    stop.set()  # so that each tries once

    assert (cold.acquire(stop, is_prepared=lambda: False), warm.acquire(stop)) == (False, True)
    warm.resign()
    assert cold.acquire(threading.Event(), is_prepared=lambda: False)


@pytest.mark.parametrize(
    ("term", "waits"),
    [({"holder": "old"}, 0), ({"holder": "old", "seconds": 4}, 4), (None, 1.5)],
    ids=["its leader resigned", "its leader was killed", "its annotation is lost"],
)
def test_the_lease_of_68_years_that_the_last_release_wrote_is_taken_over(cluster, term, waits):
    annotations = {"gpugate.io/term": json.dumps(term)} if term else {}
    spec = {"holderIdentity": "old", "leaseDurationSeconds": 2**31 - 1}
    cluster.api.create(LEASES, {"metadata": {"name": names.LEASE, "annotations": annotations}, "spec": spec})

    assert waits <= seconds_to_acquire(candidate(cluster)) < waits + 3

    lease = cluster.api.get(LEASE)
    assert lease["spec"]["leaseDurationSeconds"] == 2
    assert "gpugate.io/term" not in lease["metadata"]["annotations"]
