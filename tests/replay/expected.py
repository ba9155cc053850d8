"""Calculates the fleet report's figures straight from a fault trace, with nothing of gpugate's.

Times are days. It follows the definitions in docs/reports.md by another method than the report's: it counts
each node's open faults from one event to the next.
"""

import math
import re
from collections import Counter, defaultdict
from statistics import mean, median

GPUS_PER_NODE = 8
# The trace's operators took these nodes out themselves, so they stand for planned maintenance.
PLANNED_CLASSES = ("Change", "Test")


def code_of(event):
    """Returns a fault code made of the event's class and description."""
    kind = event["fault_type"]
    return re.sub(r"[^A-Za-z0-9]", "", f"{kind['Class']} {kind['Desc']}".title())


def is_planned(event):
    return event["fault_type"]["Class"] in PLANNED_CLASSES


def _outages(events):
    """Returns one node's outages, and its times in maintenance with no fault.

    An outage lasts while any fault or maintenance is open. It is an incident from its first fault on.
    """
    outages, planned, open_now, previous, current = [], [], Counter(), 0, None
    for event in events:
        time = event["event_time"]
        if open_now["fault"]:
            current["broken"].append((previous, time))
        elif open_now["planned"]:
            planned.append((previous, time))
        starts, previous = event["event_type"] == "fault_start", time
        open_now["planned" if is_planned(event) else "fault"] += 1 if starts else -1
        if starts and not is_planned(event):
            if current is None:
                current = {"began": time, "ended": math.inf, "codes": [], "broken": []}
                outages.append(current)
            current["codes"].append((time, code_of(event)))
        if current and not open_now.total():
            current["ended"], current = time, None
    if open_now["fault"]:
        current["broken"].append((previous, math.inf))
    elif open_now["planned"]:
        planned.append((previous, math.inf))
    return outages, planned


def _failures(outages):
    """Groups the outages that begin within a day of the end of a group's first."""
    groups = []
    for outage in outages:
        if groups and outage["began"] <= groups[-1][0]["ended"] + 1:
            groups[-1].append(outage)
        else:
            groups.append([outage])
    return groups


def figures(events, nodes, since, until):
    """Returns the expected figures. `nodes` names every node that they cover, with or without events."""

    def hours(intervals):
        return 24 * sum(max(0, min(end, until) - max(start, since)) for start, end in intervals)

    by_node = defaultdict(list)
    for event in events:
        by_node[event["node_id"]].append(event)
    outages, failures, planned = [], [], 0
    for node in nodes:
        own, maintenance = _outages(by_node[node])
        outages += own
        failures += [group for group in _failures(own) if since <= group[0]["began"] < until]
        planned += hours(maintenance)
    total = 24 * (until - since) * len(nodes)
    lost = sum(hours(outage["broken"]) for outage in outages)
    repairs = [
        24 * (outage["ended"] - outage["began"]) for outage in outages if since <= outage["ended"] < until
    ]
    causes = Counter(
        code
        for group in failures
        for code in {code for outage in group for time, code in outage["codes"] if time < until}
    )
    return {
        "gpuHours": GPUS_PER_NODE * total,
        "availabilityPercent": 100 * (1 - (lost + planned) / total),
        "availabilityWithoutMaintenancePercent": 100 * (1 - lost / (total - planned)),
        "gpuHoursLost": GPUS_PER_NODE * lost,
        "gpuHoursPlanned": GPUS_PER_NODE * planned,
        "hardwareIncidents": len(failures),
        "openIncidents": sum(outage["began"] < until <= outage["ended"] for outage in outages),
        "hoursBetweenIncidents": 24 * (until - since) / len(failures) if failures else None,
        "nodeHoursBetweenIncidents": (total - lost - planned) / len(failures) if failures else None,
        "medianHoursToRepair": median(repairs) if repairs else None,
        "meanHoursToRepair": mean(repairs) if repairs else None,
        "rows": sum(outage["began"] < until and outage["ended"] >= since for outage in outages),
        **{f"incidents of {code}": count for code, count in causes.items()},
    }
