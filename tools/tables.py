"""Builds the manual's Markdown tables from the tables in the code. `tools/generated/manual.py` inserts them.

The key of each table is the name in its marker, as in `<!-- generated: alerts -->`.
"""

import textwrap
from collections.abc import Iterable

from gpugate.api.findings import Remedy
from gpugate.api.names import State
from gpugate.api.record import Json
from gpugate.api.transitions import TRANSITIONS, Rule
from gpugate.config.base import parse_duration
from gpugate.config.maintenance import SIGNALS
from gpugate.hardware.dcgm.messages import KNOWN
from gpugate.hardware.dcgm.policy import GROUPS, HEALTH_SYSTEMS, OTHER_HEALTH_SYSTEMS
from gpugate.hardware.failures import FAILURES, Failures
from gpugate.hardware.kernel_log import policy
from gpugate.hardware.nccl.measurement import MIB
from gpugate.hardware.nccl.min_bandwidth import RDMA_SHARE, RDMA_SHARE_THROUGH_HOST, REFERENCES, Reference
from gpugate.hardware.nvml.judges import RECOVERY_ACTIONS
from tools.generated.chart import alert_rules

# A transition from this many states is shown as "any". Its arrows would hide the others in the diagram.
_EVERYWHERE = len(State) - 1
_PROSE_WIDTH = 120


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """Returns a Markdown table."""
    top, *rest = (f"| {' | '.join(map(str, row))} |\n" for row in (header, *rows))
    return top + "|---" * (top.count("|") - 1) + "|\n" + "".join(rest)


def tables() -> dict[str, str]:
    signals = (
        (signal.kind, f"`{signal.key}`", ", ".join(signal.contains), f"`{signal.when}`") for signal in SIGNALS
    )
    return {
        **_kernel_log(),
        **_dcgm(),
        **_floors(),
        **_states(),
        "failures": table(("Kind", "Meaning", "Codes"), map(_failure_row, FAILURES)),
        "alerts": _alerts(),
        "signals": table(("Kind", "Key", "Contains", "When"), signals),
    }


def _failure_row(row: Failures) -> tuple[str, str, str]:
    return row.kind, row.meaning, row.shown_as or ", ".join(f"`{code}`" for code in row.codes)


def _kernel_log() -> dict[str, str]:
    xids = [(_codes(xid.codes) + _when(xid), xid.meaning, xid.remedy) for xid in policy.XID_POLICIES]
    sxids = (
        (f"{_codes(policy.ALWAYS_FATAL_SXIDS)}; and any SXid whose line says `Fatal`", policy.SXID_REMEDY),
        ("any other SXid", _remedy(None)),
    )
    lines = (
        (f"`{line.code}`", f"`{line.condition}`", line.meaning, _line_remedy(line))
        for line in policy.LINE_POLICIES
    )
    actions = ((action, *rest) for action, rest in RECOVERY_ACTIONS.items())
    return {
        "fatal": table(("Xid", "Meaning", "Remedy"), (row for row in xids if row[2])),
        "harmless": table(("Xid", "Meaning"), (row[:2] for row in xids if not row[2])),
        "recovery": table(("Action", "The driver asks for", "Remedy"), actions),
        "sxids": table(("SXid", "Remedy"), sxids),
        "lines": table(("Reason", "Condition", "Meaning", "Remedy"), lines),
    }


def _codes(ranges: str) -> str:
    return ranges.replace(" ", ", ")


def _when(xid: policy.XidPolicy) -> str:
    return ", if the line says `Fatal`" if xid is policy.NVLINK5 else ""


def _remedy(remedy: Remedy | None) -> str:
    return remedy or "only a warning"


def _line_remedy(line: policy.LinePolicy) -> str:
    if line.inconclusive:
        return "no fault (inconclusive)"
    return "none (hold only)" if line.remedy is policy.HOLD_ONLY else _remedy(line.remedy)


def _dcgm() -> dict[str, str]:
    groups = (
        (
            group.meaning,
            group.verdict,
            group.remedy,
            ", ".join(f"{n} `{name}`" for n, name in group.errors.items()),
        )
        for group in GROUPS
    )
    # The faults come first, the worst remedy at the top.
    messages = sorted(KNOWN, key=lambda message: -message.remedy.rank if message.remedy else 1)
    health = table(
        ("Error id", "DCGM reports", "Remedy"),
        ((message.error or "none", message.meaning, _remedy(message.remedy)) for message in messages),
    )
    systems = ", ".join(f"`{system}`" for system in (*HEALTH_SYSTEMS, *OTHER_HEALTH_SYSTEMS))
    override = f"To override a whole health watch, use `dcgm.healthSystems`. Its keys are {systems}."
    return {
        "diagnostic": table(("Meaning", "Verdict", "Remedy", "Error ids and names"), groups),
        "health": f"{health}\n{textwrap.fill(override, _PROSE_WIDTH)}\n",
    }


def _floors() -> dict[str, str]:
    header = ("Hardware", "GPUs", "NVLinks", "Published", "Share", "Minimum at 256 MiB", "Source")
    rdma = (
        f"The RDMA pass must reach {RDMA_SHARE:.0%} of the slowest port's rate, or "
        f"{RDMA_SHARE_THROUGH_HOST:.0%} without GPUDirect, divided among the GPUs that share a port.\n"
    )
    return {"floors": table(header, map(_floor_row, REFERENCES)), "rdma": rdma}


def _floor_row(reference: Reference) -> list[object]:
    fewest, most = reference.gpus[0], reference.gpus[-1]
    return [
        reference.hardware,
        fewest if fewest == most else f"{fewest}-{most}",
        reference.nvlinks,
        reference.peak,
        f"{reference.share:.0%}",
        f"{reference.minimum(256 * MIB, reference.nvlinks):g}",
        reference.source,
    ]


def _states() -> dict[str, str]:
    arrows = dict.fromkeys(
        f"    {source} --> {rule.target}\n"
        for rule in TRANSITIONS
        for source in rule.sources
        if len(rule.sources) < _EVERYWHERE and source is not rule.target
    )
    rows = ((_sources(rule), rule.target, f"`{rule.reason}`", rule.when) for rule in TRANSITIONS)
    return {
        "diagram": f"```mermaid\nstateDiagram-v2\n    [*] --> Healthy\n{''.join(arrows)}```\n",
        "transitions": table(("From", "To", "Reason", "When"), rows),
    }


def _sources(rule: Rule) -> str:
    return "any" if len(rule.sources) >= _EVERYWHERE else ", ".join(rule.sources)


def _alerts() -> str:
    """Returns a row for each alert. The critical ones come first, and then those that fire soonest."""
    rules = sorted(alert_rules(), key=lambda rule: (rule["labels"]["severity"], _delay(rule)))
    rows = (
        (
            f"[{rule['alert']}](../runbook.md#{rule['alert'].lower()})",
            rule["labels"]["severity"],
            rule["for"] if _delay(rule) else "no delay",
        )
        for rule in rules
    )
    return table(("Alert", "Severity", "Fires after"), rows)


def _delay(rule: Json) -> float:
    return float(str(parse_duration(rule.get("for", "0m"))))
