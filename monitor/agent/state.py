"""What the agent keeps on the node's disk, so that neither a restart nor an API outage loses a fault."""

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
    version: Literal[1] = 1
    node: str = ""
    report: Report = Report()
    baselines: dict[str, dict[str, float]] = {}  # noqa: RUF012 (by watch; pydantic copies defaults)


def load_state(path: Path) -> State | None:
    try:
        return State.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValidationError) as error:
        log.warning("saved state not used", extra={"path": path, "error": str(error)[:300]})
        return None


def save_state(path: Path, state: State) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".new")
    with draft.open("w") as file:
        file.write(state.model_dump_json(exclude_none=True))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def newest(state: State | None, report: Report | None) -> State | None:
    """The GpuNode's report stands in for a file that is lost, or that could not be kept up to date."""
    if report is None or not report.heartbeat or (state and state.report.heartbeat >= report.heartbeat):
        return state
    return State(report=report, baselines=state.baselines if state else {})


def without_tenants(state: State) -> State:
    """Cleans the evidence of the saved faults, which outlast an upgrade and are shown to the next pod."""
    changes = {
        field: tuple(
            fault.model_copy(update={"evidence": stored_evidence(fault.code, fault.evidence)})
            for fault in getattr(state.report, field)
        )
        for field in ("findings", "earlier_faults")
    }
    return state.model_copy(update={"report": state.report.model_copy(update=changes)})
