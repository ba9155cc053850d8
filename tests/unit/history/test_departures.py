"""What a controller that starts learns of the Nodes that were deleted before."""

from types import SimpleNamespace

import pytest

from gpugate.api.causes import LostRecord
from gpugate.config.root import Settings
from monitor.controller.cache.snapshot import Onset
from monitor.controller.history.index import HistoryIndex
from tests.unit.history.records import HOUR, SETTINGS, START, fault, incident, merged, record, spec


def departures(history, created, now=START + 600, settings=SETTINGS):
    index = HistoryIndex(SimpleNamespace(now=lambda: now), settings, lambda name: None)
    summary = index._summarise({"metadata": {"name": "a"}, "spec": history.to_json()})
    index.informer = SimpleNamespace(snapshot=lambda: {"a": summary})
    return index.departures({"a": created}.get)


@pytest.fixture
def drained():
    causes = [fault("Xid79", gpu).replace(resume_order=7) for gpu in (0, 1)]
    of = incident(*causes, fault("Hot", 2, remedy="wait"), driver_version="580.1")
    return merged(spec(of, disrupted_at=START + 60), pool="training")


@pytest.mark.parametrize("created", [None, START + 300])
def test_a_deleted_nodes_drain_and_permanent_faults_still_count(drained, created):
    [departure] = departures(drained, created)
    assert (departure.pool, departure.drained_at) == ("training", START + 60)
    assert departure.onsets == (Onset("GpuXidFault/Xid79", START, "training", "", "580.1", 7),)
    assert departure.key != "a"


def test_what_the_present_record_knows_is_not_counted_twice(drained):
    assert departures(drained, START - 1) == []


def test_a_reopened_incident_has_lost_only_its_drain(drained):
    reopened = incident(LostRecord(), fault("Xid79", 0, START + 301))
    merged(spec(reopened, (301, "Quarantined", "FaultFound")), drained, record(START + 300))
    [departure] = departures(drained, START + 300)
    assert (departure.drained_at, departure.onsets) == (START + 60, ())


def test_an_incident_counts_for_an_hour_or_for_the_share_window(drained):
    longer = Settings.model_validate({"quarantine": {"correlation": {"shareWindow": "3h"}}})
    assert departures(drained, None, START + 2 * HOUR) == []
    assert len(departures(drained, None, START + 2 * HOUR, longer)) == 1


def test_an_earlier_incidents_drain_is_not_charged_to_the_next():
    first, second = incident(fault("Xid79", 0)), incident(fault("Xid48", 0, START + 200), opened=START + 200)
    history = merged(spec(second, last_incident=first, disrupted_at=START + 60))
    assert [departure.drained_at for departure in departures(history, None)] == [START + 60, None]
