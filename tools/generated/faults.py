"""The tables of docs/faults.md, from the kernel log's policy and the agent's defaults."""

import re
from collections.abc import Iterable
from functools import reduce
from pathlib import Path

from gpugate.core.findings import Remedy
from gpugate.core.settings.agent import AgentSettings
from gpugate.hardware.kernel_log import policy
from gpugate.hardware.nvml.judges import RECOVERY_ACTIONS

PAGE = "docs/faults.md"


def files() -> dict[str, str]:
    """The prose is the page's own. Tables lie between marks, and a default follows its key in brackets."""
    tables, defaults = _tables(), AgentSettings().model_dump(mode="json")
    page = re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda found: found[1] + tables[found[2]] + found[3],
        (Path(__file__).parents[2] / PAGE).read_text(),
        flags=re.DOTALL,
    )
    page = re.sub(
        r"`([a-z][\w.]+)` \([\w.]*\)",
        lambda found: f"`{found[1]}` ({reduce(dict.__getitem__, found[1].split('.'), defaults)})",
        page,
    )
    return {PAGE: page}


def _tables() -> dict[str, str]:
    xids = [(_codes(each.codes) + _when(each), each.meaning, each.remedy) for each in policy.XID_POLICIES]
    return {
        "fatal": _table(("Xid", "Meaning", "Remedy"), (row for row in xids if row[2])),
        "harmless": _table(("Xid", "Meaning"), (row[:2] for row in xids if not row[2])),
        "recovery": _table(
            ("Action", "The driver asks for", "Remedy"),
            ((action, *rest) for action, rest in RECOVERY_ACTIONS.items()),
        ),
        "sxids": _table(
            ("SXid", "Remedy"),
            (
                (_codes(policy.ALWAYS_FATAL_SXIDS), policy.SXID_REMEDY),
                ("any other whose line says `Fatal`", policy.SXID_REMEDY),
                ("any other", _remedy(None)),
            ),
        ),
        "lines": _table(
            ("Reason", "Condition", "Meaning", "Remedy"),
            (
                (f"`{line.code}`", f"`{line.condition}`", line.meaning, _remedy(line.remedy))
                for line in policy.LINE_POLICIES
            ),
        ),
    }


def _codes(ranges: str) -> str:
    return ranges.replace(" ", ", ")


def _when(xid: policy.XidPolicy) -> str:
    return ", if the line says `Fatal`" if xid is policy.NVLINK5 else ""


def _remedy(remedy: Remedy | None) -> str:
    return remedy or "an Event only"


def _table(header: tuple[str, ...], rows: Iterable[Iterable[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (header, ["---"] * len(header), *rows))
