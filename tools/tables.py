"""Builds the manual's Markdown tables from the tables in the code. `tools/generated/manual.py` inserts them.

The key of each table is the name in its marker, as in `<!-- generated: alerts -->`.
"""

from collections import defaultdict
from collections.abc import Iterable

from gpugate.api.findings import Remedy
from gpugate.api.names import State
from gpugate.api.transitions import TRANSITIONS, Rule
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
        (f"{_codes(policy.ALWAYS_FATAL_SXIDS)}; any whose line says `Fatal`", policy.SXID_REMEDY),
        ("any other", _remedy(None)),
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
    return remedy or "warning"


def _line_remedy(line: policy.LinePolicy) -> str:
    if line.inconclusive:
        return "inconclusive"
    return "hold only" if line.remedy is policy.HOLD_ONLY else _remedy(line.remedy)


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
    by_remedy = defaultdict(list)
    for message in KNOWN:
        by_remedy[_remedy(message.remedy)].append(
            message.meaning + (f" ({message.error})" if message.error else "")
        )
    health = table(
        ("Remedy", "DCGM reports (id)"),
        ((remedy, ".<br>".join(meanings)) for remedy, meanings in by_remedy.items()),
    )
    systems = ", ".join(f"`{system}`" for system in (*HEALTH_SYSTEMS, *OTHER_HEALTH_SYSTEMS))
    return {
        "diagnostic": table(("Meaning", "Verdict", "Remedy", "Ids, and names after `DCGM_FR_`"), groups),
        "health": f"{health}\nThe keys of `dcgm.healthSystems` are {systems}.\n",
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
    by_urgency = defaultdict(list)
    for rule in alert_rules():
        link = f"[{rule['alert']}](../runbook.md#{rule['alert'].lower()})"
        by_urgency[rule["labels"]["severity"], rule.get("for", "0m")].append(link)
    return table(
        ("Severity", "After", "Alerts"), ((*key, ", ".join(by_urgency[key])) for key in sorted(by_urgency))
    )
