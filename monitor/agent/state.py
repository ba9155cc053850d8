"""The agent's state file on the node's disk, which keeps faults through a restart or an API outage."""

import logging
import os
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from gpugate.api.record import Record
from gpugate.api.report import Report
from gpugate.hardware.privacy import stored_evidence

log = logging.getLogger(__name__)


class State(Record):
    """The content of the state file: the last report, and what each watch has learnt about the hardware."""

    version: Literal[1] = 1
    node: str = ""  # the name of the node that wrote the file
    report: Report = Report()
    baselines: dict[str, dict[str, float]] = {}  # noqa: RUF012 (by watch; pydantic copies defaults)


def load_state(path: Path) -> State | None:
    """Reads the state file. Returns None if the file is missing or cannot be read."""
    try:
        return State.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValidationError) as error:
        log.warning("the state file cannot be read", extra={"path": path, "error": str(error)[:300]})
        return None


def save_state(path: Path, state: State) -> None:
    """Replaces the state file atomically, so that a power cut leaves either the old or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".new")
    with draft.open("w") as file:
        file.write(state.model_dump_json(exclude_none=True))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def newest(state: State | None, report: Report | None) -> State | None:
    """Returns the newer of the state file and the GpuNode's report.

    The report is the newer one if the file was lost, or could not be kept up to date.
    """
    if report is None or not report.heartbeat or (state and state.report.heartbeat >= report.heartbeat):
        return state
    return State(report=report, baselines=state.baselines if state else {})


def without_tenants(state: State) -> State:
    """Removes process names from the evidence of saved faults.

    An earlier version of gpugate may have stored such names, and a fault's evidence is shown to the next
    tenant's pod.
    """
    changes = {
        field: tuple(
            fault.model_copy(update={"evidence": stored_evidence(fault.code, fault.evidence)})
            for fault in getattr(state.report, field)
        )
        for field in ("findings", "earlier_faults")
    }
    return state.model_copy(update={"report": state.report.model_copy(update=changes)})
