"""Fills in the parts of the manual that come from the code or from the benchmarks.

- A table goes between `<!-- generated: NAME -->` and `<!-- end -->`.
- A benchmark's figure goes after `<!-- figure: KEY -->`.
- A setting's default goes into the brackets after its name, as in `drain.timeout` (1h).
"""

import json
import re
from functools import reduce
from pathlib import Path

from benchmarks.soak.verdict import failures, targets
from benchmarks.targets import TARGETS
from gpugate.config.root import Settings
from tools.tables import table, tables

ROOT = Path(__file__).parents[2]
_FIGURES = ROOT / "benchmarks/figures"
# For each figure that has a target, the related figures that its row shows too.
_RELATED_FIGURES = {
    "admission_latency_ratio": ("admission_added_ms",),
    "xid_to_taint_ms": ("xid_to_taint_floor_ms",),
    "xid_to_pod_condition_ms": (
        "xid_to_pod_condition_floor_ms",
        "races",
        "races_lost_after_xid",
        "races_lost_after_poll",
    ),
    "preflight_overhead_s": ("preflight_overhead_any_phase_s",),
    "preflight_floor_ratio": ("preflight_floor_s", "preflight_floor_any_phase_ratio"),
    "pairing_named_percent": ("pairing_bad", "pairing_named"),
    "burst_ratio": ("burst_worst_ratio", "burst_floor_s"),
    "busy_taint_p99_ratio": (
        "busy_taint_p99_ms",
        "busy_taint_floor_p99_ms",
        "busy_taint_slowest_ms",
        "busy_taint_floor_slowest_ms",
    ),
    "busy_first_hold_ratio": ("busy_first_hold_s", "busy_first_hold_floor_s"),
    "busy_controller_cpu_percent": ("busy_standby_cpu_percent", "busy_throttled_percent"),
    "busy_controller_rss_mb": ("busy_standby_rss_mb", "history_etcd_mb"),
    "report_s": ("report_floor_s", "report_cpu_s", "report_history_mb"),
    "agent_pss_mb": ("agent_rss_mb",),
    "idle_writes_between_heartbeats_per_s": ("idle_writes_per_s",),
}
_WITHOUT_TARGET = (
    "stuck_bits_injected",
    "stuck_bits_caught",
    "flips_injected",
    "flips_caught",
    "runner_idle_rss_mb",
)
_GROWTH_LABELS = {
    "nodes": "Nodes",
    "pods": "Pods",
    "churn_per_s": "Changes of pods a second",
    "taint_median_ms": "Median time to a taint, in ms",
    "taint_floor_median_ms": "Its floor",
    "controller_rss_mb": "Memory, in MB",
    "controller_cpu_percent": "CPU, in % of a core",
    "start_s": "From a cold start until all pods are listed, in s",
}
_SOAK_WITHOUT_TARGET = ("workloads_started_on_held_node", "started_under_a_passing_fault", "jobs_stopped")


def files() -> dict[str, str]:
    bench, soak = (json.loads((_FIGURES / name).read_text()) for name in ("bench.json", "soak.json"))
    blocks = tables() | {"figures": _figures(bench), "growth": _growth(bench), "soak": _soak(soak)}
    defaults = Settings().model_dump(mode="json")

    def with_default(found: re.Match[str]) -> str:
        return f"`{found[1]}` ({reduce(dict.__getitem__, found[1].split('.'), defaults)})"

    def fill(page: str) -> str:
        page = re.sub(
            r"(?s)(<!-- generated: (\w+) -->\n).*?(?=<!-- end)", lambda m: m[1] + blocks[m[2]], page
        )
        page = re.sub(r"(<!-- figure: (\w+) -->)[^<]*", lambda m: m[1] + _round(bench[m[2]]), page)
        return re.sub(rf"`((?:{'|'.join(defaults)})\.[\w.]+)` \(\d[\w%.]*\)", with_default, page)

    pages = (path for path in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")) if path.name != "settings.md")
    return {str(path.relative_to(ROOT)): fill(path.read_text()) for path in pages}


def _round(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 10 else f"{figure:.3g}"


def _list_figures(bench: dict[str, float], keys: tuple[str, ...]) -> str:
    return ", ".join(f"`{key}` {_round(bench[key])}" for key in keys)


def _figures(bench: dict[str, float]) -> str:
    """Returns the table of the benchmarks' figures and their targets. A missed target is bold."""
    rows = (
        (
            f"`{key}`",
            _round(bench[key]) if holds(bench[key], bound) else f"**{_round(bench[key])}: missed**",
            f"{words} {bound}",
            _list_figures(bench, _RELATED_FIGURES.get(key, ())),
        )
        for key, ((words, holds), bound) in TARGETS.items()
        if key in bench
    )
    others = _list_figures(bench, _WITHOUT_TARGET)
    return table(("Key", "Measured", "Target", "Beside it"), rows) + f"\nWith no target: {others}.\n"


def _growth(bench: dict[str, float]) -> str:
    """Returns the table that compares the `busy` benchmark at a tenth of its size and at its full size."""
    rows = (
        (label, *(_round(bench[size + key]) for size in ("busy_tenth_", "busy_")))
        for key, label in _GROWTH_LABELS.items()
    )
    return table(("`busy`", "A tenth", "In full"), rows)


def _soak(soak: dict[str, float]) -> str:
    """Returns the soak test's figures, grouped by their target, and then its verdict."""
    by_target: dict[str, list[str]] = {}
    for key, target in (targets() | dict.fromkeys(_SOAK_WITHOUT_TARGET, "none")).items():
        by_target.setdefault(target, []).append(f"`{key}` {_round(soak[key])}")
    failed = failures(soak)
    verdict = f"**It failed: {'; '.join(failed)}.**" if failed else "It passed."
    rows = ((target, ", ".join(keys)) for target, keys in by_target.items())
    return table(("Target", "Measured"), rows) + f"\n{verdict}\n"
