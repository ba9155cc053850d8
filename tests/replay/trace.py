"""Replays a fault trace in InfiniteHBD's format, and compares `gpugate history` with `expected.py`.

    python -m tests.replay.trace fault_trace.json

A fault shows as a finding that no repair cures, and its end as a repair by hand. gpugate's test then passes
at once, so that a node is out of service for as long as the trace says.
"""

import csv
import io
import json
from pathlib import Path

import click

from gpugate.api.names import Condition
from gpugate.kube.events import timestamp
from tests.replay import expected
from tests.replay.fleet import GPUS, START, RecordedFleet

DAY = 86400
# The trace does not say which faults had one cause, so the circuit breaker is set never to trip.
VALUES = {"verify": {"hold": 0}, "quarantine": {"correlation": {"nodes": 1_000_000}}}
_CONDITIONS = {"GPU": Condition.XID, "NIC": Condition.RDMA_PORT, "Parameter Plane Cable": Condition.RDMA_PORT}
# The model's clock ticks by a millisecond at each step, and the report rounds to hundredths.
_TOLERANCE, _PERCENT_TOLERANCE = 0.02, 0.0001


def node_names(events, nodes):
    """Returns the trace's nodes, and enough others that never fail to make a fleet of this size."""
    named = sorted({event["node_id"] for event in events})
    return [*named, *(f"never-failed-{index}" for index in range(nodes - len(named)))]


def replay(events, names, days):
    """Plays the events on a fleet, and returns the fleet after `days`. Every other node is in the pool a."""
    fleet, open_events = RecordedFleet(**VALUES), {name: [] for name in names}
    for index, name in enumerate(names):
        fleet.join(name, pool="ab"[index % 2])
    for event in events:
        fleet.wait(max(0, START + event["event_time"] * DAY - fleet.now))
        name, code = event["node_id"], expected.code_of(event)
        if event["event_type"] == "fault_start":
            open_events[name].append((code, _start(fleet, name, event)))
        else:
            ended = next(pair for pair in open_events[name] if pair[0] == code)
            open_events[name].remove(ended)
            _end(fleet, name, *ended)
        fleet.pass_checks(name)
    fleet.wait(START + days * DAY - fleet.now)
    return fleet


def _start(fleet, name, event):
    """Begins a fault or a maintenance. Returns the name of the hold if it is maintenance."""
    if expected.is_planned(event):
        return fleet.hold(name)
    condition = _CONDITIONS.get(event["fault_type"]["Class"], Condition.DCGM)
    fleet.fail(name, "none", condition, expected.code_of(event), GPUS[0])
    return None


def _end(fleet, name, code, hold):
    """Cancels the hold, or else clears the fault as a repair by hand would."""
    if hold:
        fleet.cancel(name, hold)
        return
    findings = fleet.views[name].record.findings
    left = tuple(finding for finding in findings if finding.code != code)
    fleet.edit_record(name, findings=left)
    for condition in {f.condition for f in findings} - {f.condition for f in left}:
        fleet.set_condition(name, condition, "False")


def reported(fleet, since, until, *selector):
    """Returns the figures of `gpugate history` for these days, under the keys of `expected.figures`."""
    period = [f"--since={timestamp(START + since * DAY)}", f"--until={timestamp(START + until * DAY)}"]
    report = fleet.report(*period, *selector)
    listing = fleet.history(*period, *selector, "--incidents", "--output=csv").stdout
    causes = {f"incidents of {row['code']}": row["incidents"] for row in report["faults"] if row["incidents"]}
    return report | causes | {"rows": len(list(csv.DictReader(io.StringIO(listing))))}


def compare(fleet, events, names, since, until, pool=None):
    """Returns each figure as the report has it and as it is expected, and whether they agree."""
    selected = names if pool is None else names["ab".index(pool) :: 2]
    want = expected.figures(events, selected, since, until)
    got = reported(fleet, since, until, *([f"--selector=pool={pool}"] if pool else []))
    rows = []
    for key in [*want, *(key for key in got if key.startswith("incidents of") and key not in want)]:
        actual, wanted = got.get(key), want.get(key)
        tolerance = _PERCENT_TOLERANCE if key.endswith("Percent") else _TOLERANCE
        agrees = actual == wanted or (None not in (actual, wanted) and abs(actual - wanted) <= tolerance)
        rows.append((key, actual, wanted, agrees))
    return rows


@click.command()
@click.argument("path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--nodes", default=400, show_default=True, help="The fleet's size, with nodes that never fail.")
def main(path, nodes):
    """Compares the whole trace and each 30 days, for the fleet and for each half. Exits 1 if any differ."""
    events = json.loads(path.read_text())
    names, days = node_names(events, nodes), int(events[-1]["event_time"]) + 1
    fleet = replay(events, names, days)
    click.echo(fleet.history().output)
    periods = [(0, days), *((start, min(days, start + 30)) for start in range(0, days, 30))]
    compared = wrong = 0
    for since, until in periods:
        for pool in (None, "a", "b"):
            for key, actual, wanted, agrees in compare(fleet, events, names, since, until, pool):
                compared, wrong = compared + 1, wrong + (not agrees)
                is_headline = (since, until, pool) == (0, days, None) and not key.startswith("incidents of")
                if is_headline or not agrees:
                    verdict = "agrees with" if agrees else "DIFFERS from"
                    click.echo(
                        f"days {since}-{until}, pool {pool or 'any'}: {key} {actual} {verdict} {wanted}"
                    )
    click.echo(f"{compared} figures of {3 * len(periods)} reports were compared, and {wrong} differ.")
    raise SystemExit(bool(wrong))


if __name__ == "__main__":
    main()
