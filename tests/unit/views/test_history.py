"""The fleet's summary."""

import csv
import io

import pytest

from cli.history.spreadsheet import fleet_csv
from gpugate.api.history import Episode, History, PastFault, PastRepair
from tests.unit.history.records import summary_of

HOUR, DAY = 3600, 86400


def episode(day, code="Xid79", nature="hardware", model="H100", worked=True):
    at = day * DAY
    return Episode(
        opened=at,
        held_since=at,
        closed=at + 2 * HOUR,
        nature=nature,
        model=model,
        gpus=8,
        faults=(PastFault(at=at, condition="GpuXidFault", code=code, message=""),),
        repairs=(PastRepair(at=at, repair="reboot", worked=worked),) if nature == "hardware" else (),
    )


def test_the_summary():
    histories = {
        "a": History(episodes=(episode(1, worked=False), episode(1.5), episode(5, "Xid48"))),
        "b": History(episodes=(episode(2), episode(7, nature="planned"))),
    }
    fleet = summary_of(histories, 10 * DAY)
    assert (fleet.hardware_incidents, fleet.hours_between_incidents, fleet.median_hours_to_repair) == (
        3,
        72,
        2,
    )
    assert (fleet.gpu_hours_lost, fleet.gpu_hours_held_otherwise) == (64, 16)
    assert [(row.code, row.incidents) for row in fleet.faults] == [("Xid79", 2), ("Xid48", 1)]
    assert [(row.tried, row.worked) for row in fleet.repairs] == [(4, 3)]
    assert [(row.node, row.incidents) for row in fleet.worst_nodes] == [("a", 2), ("b", 1)]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", '"=1', "0012", "1e5"])
def test_text_stays_text_in_a_spreadsheet(text):
    fleet = summary_of({text: History(episodes=(episode(1, text, model=text),))}, 2 * DAY)
    rows = [row for row in csv.reader(io.StringIO(fleet_csv(fleet))) if row[0] in ("fault", "node")]
    assert {cell[0] for row in rows for cell in row[1:3] if cell} == {"'"}
