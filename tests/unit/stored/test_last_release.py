"""Records, histories, holds and windows that 56e943c wrote."""

import pytest

from gpugate.api.history import open_history
from gpugate.api.migrations import legacy_requests
from gpugate.api.names import State
from gpugate.api.record import to_datetime
from gpugate.api.report import AgentInstructions
from gpugate.api.stored import open_spec
from tests.unit.stored.fixtures import LAST_RELEASE_RECORDS as RECORDS

HOUR, NOW = 3600, 1_800_000_000
HISTORIES = [name for name, record in RECORDS.items() if "history" in record]
PLANNED = ("HeldByHand", "Maintenance")
# Keys that are gone: baselines replace the first three, and the rest became the new kinds or were renamed.
REPLACED = {
    *(".evidence", ".soundDespite", ".missedFloor"),
    *(".hold", ".orders", ".released", ".request", ".ack.order.drain", ".maintenance.byHand"),
    *(".v", ".overheats"),
    ".idleNotBefore",  # it is now derived from the latest run
    *(
        f".{incident}.{key}"
        for incident in ("incident", "lastIncident")
        for key in ("soundSince", "relapsed")
    ),
}
# The start, and whether to drain, of each GpuMaintenance that a record becomes.
HOLD, DRAINING_HOLD = (None, False), (None, True)
WINDOW = (to_datetime(NOW + 10 * HOUR), True)
MAINTENANCES = {
    **dict.fromkeys(("hold-unseen", "hold", "hold-for-a-day", "hold-with-unseen-release"), (HOLD,)),
    **dict.fromkeys(("hold-with-fault", "hold-in-mode-observe", "hold-written-by-hand"), (HOLD,)),
    **dict.fromkeys(("hold-draining", "hold-drained", "hold-drain-overdue"), (DRAINING_HOLD,)),
    **dict.fromkeys(("window-unseen", "window-planned", "window-near"), (WINDOW,)),
    **dict.fromkeys(("window-draining", "window-begun"), (WINDOW,)),
    "window-overdue": ((to_datetime(NOW + HOUR), False),),
    "window-planned-and-hold": (HOLD, (to_datetime(NOW + 10 * HOUR), False)),
}
IN_MAINTENANCE = {
    *MAINTENANCES.keys() - {"hold-unseen", "hold-with-fault", "hold-in-mode-observe"},
    "cloud-near",
} - {"window-unseen", "window-planned"}


def differences(old, new, path=""):
    """Yields the path of each value in `old` that `new` does not have."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from differences(value, new.get(key), f"{path}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for old_item, new_item in zip(old, new, strict=True):
            yield from differences(old_item, new_item, path)
    elif old != new:
        yield path


def without_maintenance(spec):
    """Leaves out what the tests of holds and windows cover: the state, and the causes that stand for them."""
    windows = [window for window in spec["maintenance"] if not window.get("byHand")]
    rest = spec | {"state": None, "maintenance": windows}
    for key in spec.keys() & {"incident", "lastIncident"}:
        rest[key] = spec[key] | {
            part: [cause for cause in spec[key][part] if not is_planned(cause)]
            for part in ("causes", "faults")
        }
    return rest


def is_planned(cause):
    return cause["kind"] == "maintenance" or cause.get("condition") in PLANNED


def orders_of(name):
    metadata = {"name": "n0", "uid": "1f0c", "generation": 4, "annotations": RECORDS[name]["annotations"]}
    return legacy_requests({"metadata": metadata, "spec": RECORDS[name]["spec"]})


def test_the_fixtures_have_every_state_of_that_release():
    assert {record["spec"]["state"] for record in RECORDS.values()} == set(State) - {State.MAINTENANCE}


@pytest.mark.parametrize("name", RECORDS)
def test_a_record_opens_whole(name):
    old = RECORDS[name]["spec"]

    spec, damage = open_spec(old)

    assert damage is None
    assert set(differences(without_maintenance(old), without_maintenance(spec.to_json()))) <= REPLACED
    assert spec.state == (State.MAINTENANCE if name in IN_MAINTENANCE else old["state"])
    assert [relapse.at for relapse in spec.relapses] == old["overheats"]
    if spec.incident:
        assert spec.incident.healthy_since == old["incident"].get("soundSince")
        planned = any(cause.is_planned for cause in spec.incident.causes)
        assert planned == any(map(is_planned, old["incident"]["causes"]))
    assert open_spec(spec.to_json()) == (spec, None)
    for_agent = AgentInstructions.model_validate(spec.to_json())
    assert for_agent.replace(state=old["state"]) == AgentInstructions.model_validate(old)


@pytest.mark.parametrize("name", HISTORIES)
def test_a_history_opens_whole(name):
    old = RECORDS[name]["history"]

    history, whole = open_history({"spec": old})

    assert whole
    assert list(differences(old, history.to_json())) == []


@pytest.mark.parametrize("name", RECORDS)
def test_each_hold_and_window_that_has_not_ended_becomes_one_maintenance(name):
    found = orders_of(name)

    specs = dict(found.maintenances).values() if found else ()

    assert tuple((spec.start, spec.drain) for spec in specs) == MAINTENANCES.get(name, ())
    author = ("unknown", "fans") if name == "hold-written-by-hand" else ("ops", "a hunch")
    for spec in specs:
        assert (spec.nodes, spec.requested_by, spec.reason) == (("n0",), *author)
    removed = set(found.annotations if found else ())
    assert removed == RECORDS[name]["annotations"].keys() - {"gpugate.io/pause"}


@pytest.mark.parametrize(
    ("name", "dropped"),
    [
        ("forced-release-unseen", ("release",)),
        ("hold-with-unseen-release", ("release",)),
        ("verify-unseen", ("verify",)),
        ("verify-running", ("verify",)),
        ("ack-unseen", ("ack",)),
        ("forced-release", ()),
        ("verify-answered", ()),
        ("ack", ()),
    ],
)
def test_a_request_that_was_not_carried_out_is_named_and_dropped(name, dropped):
    assert orders_of(name).dropped == dropped


def test_a_drain_for_a_hold_still_counts_as_under_way():
    evicting = {
        name
        for name in MAINTENANCES
        if (found := open_spec(RECORDS[name]["spec"])[0].incident) and found.evicting
    }
    assert evicting == {"hold-draining", "window-draining"}
