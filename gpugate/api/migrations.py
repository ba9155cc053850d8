"""Converts a GpuNode that an earlier release stored. Each function raises the version of a `spec` by one."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from gpugate.api.gpunode import Settlement
from gpugate.api.incident import Obstacle
from gpugate.api.maintenance import MaintenanceSpec
from gpugate.api.names import GROUP, Condition, State
from gpugate.api.operator_action import OperatorAction
from gpugate.api.record import Json, to_datetime
from gpugate.api.result import RDMA_PREFIX
from gpugate.util.text import printable

# The errors that a record of the wrong shape can raise.
MISSHAPEN = (ValueError, TypeError, AttributeError, LookupError, OverflowError)

# Version 2 stored a manual hold and a window as faults with these conditions.
_HOLD = "HeldByHand"
_PLANNED = (_HOLD, "Maintenance")
# Version 2 had no fields `obstacle`, `settling` and `passed`. The next three tables derive them from the
# reason of the record's last transition.
_OBSTACLES = {
    "DrainOverdue": Obstacle.DRAIN,
    "KeepsOverheating": Obstacle.RELAPSES,
    "PodsKeepReturning": Obstacle.REPAIR,
    "RecordLost": Obstacle.RECORD,
    "RepairCannotStart": Obstacle.REPAIR,
    "UnconfirmedAgain": Obstacle.REPORTS,
    "UpgradeOverdue": Obstacle.UPGRADE,
    "VerifyOverdue": Obstacle.TEST,
}
_SETTLING = ("Rebooted", "ResetDone", "ReleaseOrdered")
_PASSED = ("Verified", "Refuted")
_REQUEST_KINDS = ("hold", "maintenance", "release", "verify", "ack")


def from_v1(spec: Json) -> Json:
    """Converts version 1 to 2. A test that was under way is forgotten, and the controller starts another."""
    moved = spec | {"v": 2, "settledReports": [_settled(failure) for failure in spec.get("strikes", ())]}
    for key in ("incident", "lastIncident"):
        if spec.get(key) is not None:
            moved[key] = _incident_from_v1(spec[key])
    if last := spec.get("lastIncident"):
        moved["liftedHold"] = last.get("heldSince")
    return moved


def _settled(failure: Json) -> Json:
    return failure | {"settlement": Settlement.REFUTED if failure["answered"] else Settlement.UNTESTABLE}


def _incident_from_v1(incident: Json) -> Json:
    opened, faults = incident["opened"], incident.get("faults", [])
    causes: list[Any] = [fault | {"kind": "fault", "noticed": opened} for fault in faults]
    if failed := incident.get("failedCheck"):
        since, rdma = failed.get("since") or opened, failed.get("code", "").startswith(RDMA_PREFIX)
        causes.append(
            failed
            | {"kind": "check", "since": since, "noticed": since, "rdma": rdma, "explained": bool(faults)}
        )
    if incident.get("newNode"):
        causes.append({"kind": "newNode"})
    # Version 1 treated a fault that was last seen up to the time of a repair as being from before it.
    attempts = [
        attempt | {"seen": [(fault.get("key", ""), attempt["at"]) for fault in faults]}
        for attempt in incident.get("attempts", ())
    ]
    return incident | {
        "causes": causes or [{"kind": "lostRecord"}],
        "attempts": attempts,
        "shared": [incident["shared"]] if incident.get("shared") else [],
    }


def from_v2(spec: Json) -> Json:
    """Converts version 2 to 3. It drops an operator's holds and windows, which `legacy_requests` reads."""
    reason = spec.get("reason", "")
    moved = spec | {
        "v": 3,
        "relapses": [{"condition": Condition.THERMAL, "at": at} for at in spec.get("overheats", ())],
        "maintenance": [window for window in spec.get("maintenance", ()) if not window.get("byHand")],
    }
    if (last := spec.get("lastIncident")) is not None:
        moved["lastIncident"] = _incident_from_v2(last, spec) | {"passed": reason in _PASSED}
    if (incident := spec.get("incident")) is None:
        return moved
    incident = moved["incident"] = _incident_from_v2(incident, spec)
    incident["settling"], incident["optedOut"] = reason in _SETTLING, reason == "NotManaged"
    state, only_planned = spec["state"], all(cause["kind"] == "maintenance" for cause in incident["causes"])
    waiting = state in (State.QUARANTINED, State.DRAINING, State.NEEDS_HUMAN) and reason != "VerifyOverdue"
    if only_planned and waiting:
        moved["state"], incident["evicting"] = State.MAINTENANCE, state == State.DRAINING
    elif state == State.NEEDS_HUMAN:
        incident["obstacle"] = _OBSTACLES.get(reason)
    return moved


def _incident_from_v2(incident: Json, spec: Json) -> Json:
    has_own_window = any(window.get("byHand") for window in spec.get("maintenance", ()))
    causes = []
    for cause in incident["causes"]:
        if cause.get("condition") in _PLANNED:
            manual = cause["code"] == _HOLD
            by_operator = has_own_window or manual
            cause = cause | {
                "kind": "maintenance",
                "condition": "",
                "manual": manual,
                "byOperator": by_operator,
            }
        causes.append(cause)
    return incident | {"causes": causes, "healthySince": incident.get("soundSince")}


class LegacyRequests(NamedTuple):
    """What operators had asked for, as releases up to version 2 stored it in a GpuNode."""

    maintenances: tuple[tuple[str, MaintenanceSpec], ...]  # each with a name for its GpuMaintenance
    dropped: tuple[str, ...]  # the releases, tests and acknowledgements that were never carried out
    annotations: tuple[str, ...]  # the keys of the annotations to remove


def legacy_requests(gpunode: Json) -> LegacyRequests | None:
    """Returns the holds and windows that must become GpuMaintenances before this record is written again."""
    metadata, spec = gpunode["metadata"], gpunode.get("spec", {})
    annotations = metadata.get("annotations") or {}
    texts = {kind: annotations[key] for kind in _REQUEST_KINDS if (key := f"{GROUP}/{kind}") in annotations}
    wanted: list[Json] = []
    dropped: list[str] = []
    taken: Json = {}
    with suppress(*MISSHAPEN):
        wanted += _stored_holds(spec)
        taken = {"release": spec.get("released"), "verify": spec.get("request", {}).get("order")}
        taken |= spec.get("orders", {})
        if "request" in spec and "verdict" not in spec["request"]:
            dropped.append("verify")
    for kind, text in texts.items():
        action = OperatorAction.decode(text)
        # Skip a request that version 2 had already taken. An annotation that was written by hand decodes to a
        # time of 0 or less, and version 2 noted it as taken at 0.
        if action is None or max(action.at, 0) == taken.get(kind):
            continue
        if kind in ("hold", "maintenance"):
            wanted.append(_unseen_hold(action, text))
        else:
            dropped.append(kind)
    if not (texts or wanted or dropped):
        return None
    # The names stay the same if the controller restarts, and change once the record is written again.
    prefix = f"migrated-{metadata['uid'][:13]}-{metadata.get('generation', 0)}"
    specs = [_maintenance(metadata["name"], fields) for fields in wanted]
    return LegacyRequests(
        tuple((f"{prefix}-{number}", hold) for number, hold in enumerate(specs)),
        tuple(dict.fromkeys(dropped)),
        tuple(f"{GROUP}/{kind}" for kind in texts),
    )


def _stored_holds(spec: Json) -> list[Json]:
    """Returns the fields of the manual hold and the open maintenance windows in a `spec` of version 2."""
    holds = [dict(spec["hold"])] if spec.get("hold") else []
    for window in spec.get("maintenance", ()):
        if window.get("byHand") and window.get("at") and not window.get("over"):
            by, _, reason = window["source"].removeprefix("by ").partition(": ")
            holds.append({"by": by, "reason": reason, "window": window["at"], "drain": window.get("drain")})
    return holds


def _unseen_hold(action: OperatorAction, text: str) -> Json:
    """Returns the fields of a hold that is still only an annotation, which no controller has read."""
    fields = action.to_json()
    with suppress(*MISSHAPEN):
        fields = json.loads(text) | fields
    return fields


def _maintenance(node: str, fields: Json) -> MaintenanceSpec:
    """Builds a GpuMaintenance's spec. To be safe, a window with an unreadable time becomes a manual hold."""
    start = None
    with suppress(*MISSHAPEN):
        start = to_datetime(fields["window"])
    return MaintenanceSpec(
        nodes=(node,),
        reason=printable(str(fields.get("reason") or ""), 200).strip() or "no reason was given",
        requested_by=printable(str(fields.get("by", "")), 100),
        start=start,
        drain=fields.get("drain") is True,
    )
