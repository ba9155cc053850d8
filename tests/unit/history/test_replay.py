"""The report agrees with an independent calculation, on a made-up trace in which faults overlap."""

import random

import pytest

from tests.replay import trace

DAYS = 60
KINDS = [("GPU", "Lost"), ("GPU", "Xid"), ("NIC", "Lost"), ("Fan", "Slow")]


def made_up_trace(seed):
    chance, events = random.Random(seed), []
    for node in range(5):
        # The last node has only maintenance. No node has two faults of one kind at once.
        for kind, description in KINDS if node < 4 else [("Change", "Cables")]:
            times = sorted(chance.uniform(0, DAYS) for _ in range(3))
            for start, following in zip(times, [*times[1:], DAYS + 9], strict=True):
                end = min(following - 0.01, start + chance.expovariate(0.5))
                common = {"node_id": f"n{node}", "fault_type": {"Class": kind, "Desc": description}}
                events.append(common | {"event_time": start, "event_type": "fault_start"})
                events.append(common | {"event_time": max(start, end), "event_type": "fault_end"})
    return sorted((e for e in events if e["event_time"] < DAYS), key=lambda event: event["event_time"])


@pytest.mark.parametrize("seed", range(3))
def test_each_figure_agrees(seed):
    events = made_up_trace(seed)
    names = trace.node_names(events, 12)
    fleet = trace.replay(events, names, DAYS)
    for since, until, pool in ((0, DAYS, None), (10, 25, None), (25, DAYS, "a")):
        rows = trace.compare(fleet, events, names, since, until, pool)
        assert [row for row in rows if not row[-1]] == []
        assert {key: ours for key, ours, *_ in rows}["gpuHoursLost"] > 0
