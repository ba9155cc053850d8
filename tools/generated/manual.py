"""Fills in the parts of the manual that come from the code or from the benchmarks.

- A table goes between `<!-- generated: NAME -->` and `<!-- end -->`.
- A figure of a benchmark or of the soak test goes between `<!-- figure: KEY -->` and `<!-- end -->`.
- A setting's default goes into the brackets after its name, as in `drain.timeout` (1h).
"""

import json
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from benchmarks.soak import verdict
from benchmarks.targets import TARGETS
from gpugate.config.root import Settings
from tools.tables import table, tables

ROOT = Path(__file__).parents[2]
_FIGURES = ROOT / "benchmarks/figures"

# What each figure measures, by benchmark. docs/performance.md has each table as `figures_BENCHMARK`.
# Every figure that has a target must be listed here.
_BENCHMARKS = {
    "pipeline": {
        "xid_to_taint_ms": "Time from a fatal Xid to the node's taint",
        "xid_to_taint_floor_ms": "Floor: writing a node's status and a taint directly",
        "heat_to_replacement_s": "Time from a GPU overheating until its pod runs on another node",
        "pod_start_s": "Start time of a pod with no init containers",
        "preflight_overhead_s": "Time that the checks add to a pod's start",
        "preflight_overhead_any_phase_s": "Time that the checks add, with spread starts",
        "preflight_floor_s": "Floor: start time of a pod with three init containers that do nothing",
        "preflight_floor_ratio": "Start time of a checked pod, relative to the floor",
        "preflight_floor_any_phase_ratio": "Start time relative to the floor, with spread starts",
        "preflight_reused_ratio": "Start time of a pod that reuses a recent pass, relative to the floor",
        "gang_floor_s": "Floor: start time of a two-node gang with only the default checks",
        "gang_overhead_s": "Time that the network check `nccl-peers` adds to a gang's start",
        "runner_idle_rss_mb": "Memory (RSS) of the idle runner after it has checked these pods",
    },
    "notices": {
        "xid_to_pod_condition_ms": "Time from a fatal Xid to the fault condition on the running pod",
        "xid_to_pod_condition_floor_ms": "Floor: writing a node's report and a pod's condition directly",
        "races": "Races run for each of the two kinds of fault",
        "races_lost_after_xid": "Races lost after an Xid",
        "races_lost_after_poll": "Races lost after a lost GPU that only polling finds",
    },
    "admission": {
        "admission_added_ms": "Time that gpugate's webhook adds to the creation of a pod",
        "admission_floor_added_ms": "Floor: time that a webhook with a constant answer adds",
        "admission_latency_ratio": "Time that the webhook adds, relative to the floor",
        "admissions_per_s": "Pods that gpugate's webhook admits",
        "admissions_floor_per_s": "Floor: pods that a webhook with a constant answer admits",
        "admission_throughput_ratio": "Throughput of the webhook, relative to the floor",
    },
    "checks": {
        "nvml_s": "Run time of the check `nvml`",
        "dcgm_diag_s": "Run time of the check `dcgm-diag`",
        "nccl_loopback_s": "Run time of the check `nccl-loopback`",
        "bare_python_s": "Floor: run time of a Python process that does nothing",
    },
    "agent": {
        "xid_to_condition_ms": "Time from a fatal Xid to the Node's condition",
        "bare_patch_ms": "Floor: writing a Node's condition directly",
        "agent_cpu_percent": "CPU of the agent on a healthy node, as a share of one core",
        "agent_pss_mb": "Memory (PSS) of the agent",
        "agent_rss_mb": "Memory (RSS) of the agent",
        "node_pss_mb": "Memory (PSS) of the agent and an idle runner together",
    },
    "idle": {
        "idle_writes_between_heartbeats_per_s": "API writes for 5,000 healthy nodes, between heartbeats",
        "idle_writes_per_s": "API writes for 5,000 healthy nodes, including heartbeats",
    },
    "controller": {
        "burst_s": "Time to taint 500 nodes that fail at once",
        "burst_floor_s": "Floor: writing 500 taints directly",
        "burst_ratio": "Time to taint 500 nodes, relative to the floor",
        "burst_worst_ratio": "Time of the slowest burst, relative to the floor",
        "controller_rss_mb": "Peak memory (RSS) of the controller at rest and in bursts",
        "controller_growth_ratio": "CPU time for 5,000 nodes, relative to the CPU time for 500",
    },
    "busy": {
        "busy_first_hold_s": "Time from a controller's cold start to its first taint",
        "busy_first_hold_floor_s": "Floor: listing all Nodes and GpuNodes",
        "busy_first_hold_ratio": "Time from a cold start to the first taint, relative to the floor",
        "busy_taint_p99_ms": "Time from a Node's fault condition to its taint, p99",
        "busy_taint_floor_p99_ms": "Floor: writing a condition and a taint directly, p99",
        "busy_taint_p99_ratio": "Time to a taint in a busy cluster, p99, relative to the floor",
        "busy_taint_slowest_ms": "Time to the slowest taint",
        "busy_taint_floor_slowest_ms": "Floor: the slowest direct taint",
        "busy_failover_s": "Time to a taint when the leader is killed",
        "busy_handover_s": "Time to a taint when the leader is stopped cleanly",
        "busy_controller_rss_mb": "Peak memory (RSS) of the larger controller in a busy cluster",
        "busy_standby_rss_mb": "Peak memory (RSS) of the standby",
        "busy_controller_cpu_percent": "CPU of the leader in a busy cluster, as a share of one core",
        "busy_standby_cpu_percent": "CPU of the standby, as a share of one core",
        "busy_throttled_percent": "Requests that were answered with HTTP 429",
        "history_etcd_mb": "Size of all nodes' histories in etcd",
    },
    "capacity": {
        "capacity_series": "Series of the capacity metrics",
        "capacity_scrape_cpu_s": "CPU time of one scrape",
        "capacity_scrape_ratio": "CPU time of one scrape, relative to the floor",
    },
    "report": {
        "report_s": "Time for a 30-day report on 5,000 nodes",
        "report_floor_s": "Floor: fetching the same lists and parsing their JSON",
        "report_cpu_s": "CPU time of the report",
        "report_history_mb": "Size of the histories that the report reads",
    },
    "pairing": {
        "pairing_bad": "Bad adapters in the simulation",
        "pairing_named": "Bad adapters that were identified",
        "pairing_named_percent": "Share of the bad adapters that were identified",
        "pairing_missed": "Bad adapters that were missed, although the results sufficed to identify them",
        "pairing_sound_blamed": "Healthy adapters that were blamed",
    },
    "defects": {
        "stuck_bits_injected": "Stuck bits injected",
        "stuck_bits_caught": "Stuck bits caught",
        "flips_injected": "One-time bit flips injected",
        "flips_caught": "One-time bit flips caught",
    },
    "month": {
        "month_false_faults": "Faults raised for a healthy node in a simulated month",
        "month_real_fault_seen": "Faults raised for the one real fault at the end",
    },
}
# The figures of `busy` that are shown at both of its sizes, without the prefixes of their keys.
_GROWTH = {
    "nodes": "Nodes",
    "pods": "Pods",
    "churn_per_s": "Pod changes",
    "taint_median_ms": "Time from a Node's fault condition to its taint, median",
    "taint_floor_median_ms": "Floor: writing a condition and a taint directly, median",
    "controller_rss_mb": "Peak memory (RSS) of the larger controller",
    "controller_cpu_percent": "CPU of the leader, as a share of one core",
    "start_s": "Time from a cold start until the controller has listed all pods",
}
# What each figure of the soak test measures, by table.
_SOAK = {
    "soak_results": {
        "faults_missed": f"Faults whose node was not held within {verdict.TO_CATCH} s",
        "never_healed": f"Faults whose node was not released within {verdict.TO_HEAL} s",
        "released_too_soon": "Holds that ended before the fault had cleared or been repaired",
        "needless_repairs": "Repairs for a fault that cleared by itself",
        "false_quarantines": "Holds of a node that had no fault",
        "jobs_harmed": "Pods that were stopped with no fault on their own node to justify it",
        "jobs_stopped": "Pods that were stopped, for any reason",
        "workloads_scheduled_onto_held_node": "Pods that were scheduled onto a held node",
        "workloads_started_on_held_node": "Pods that were already on a node and started during its hold",
        "started_under_a_passing_fault": "Starts on a held node under a transient fault, with no drain due",
        "started_avoidably": "Starts on a held node that a timely eviction would have prevented",
        "webhook_growth_mb": "Growth of the webhook's memory",
        "controller_growth_mb": "Growth of the controller's memory",
        "agent_growth_mb": "Growth of the agent's memory",
    },
    "soak_coverage": {
        "faults_injected": "Faults injected",
        "fleet_faults": "Faults that hit all nodes at once",
        "workloads_started": "Pods that started",
        "workloads_turned_back": "Pods that were evicted from a held node before they could start",
        "gangs_tested": "Gangs whose network was tested",
        "odd_objects": "Malformed objects created",
        "webhook_kills": "Kills of the webhook",
        "controller_kills": "Kills of the controller",
        "agent_kills": "Kills of an agent",
        "runner_kills": "Kills of a runner",
        "kubelet_kills": "Kills of a kubelet",
        "apiserver_kills": "Kills of the API server",
    },
}
# The end of a key gives its unit. The first match counts.
_UNITS = {"_per_s": " per second", "_ms": " ms", "_s": " s", "_mb": " MB", "_percent": "%", "_ratio": "x"}

_Figures = Mapping[str, float]


class _Target(NamedTuple):
    words: str  # "at most" or "at least"
    compare: Callable[[float, float], bool]
    bound: float

    def is_met_by(self, figure: float) -> bool:
        return self.compare(figure, self.bound)


def files() -> dict[str, str]:
    bench, soak = (json.loads((_FIGURES / name).read_text()) for name in ("bench.json", "soak.json"))
    blocks = tables() | _benchmark_blocks(bench) | _soak_blocks(soak)
    figures = bench | soak
    defaults = Settings().model_dump(mode="json")

    def with_default(found: re.Match[str]) -> str:
        return f"`{found[1]}` ({reduce(dict.__getitem__, found[1].split('.'), defaults)})"

    def fill(page: str) -> str:
        page = re.sub(
            r"(?s)(<!-- generated: (\w+) -->\n).*?(?=<!-- end)", lambda m: m[1] + blocks[m[2]], page
        )
        page = re.sub(r"(<!-- figure: (\w+) -->)[^<]*", lambda m: m[1] + _round(figures[m[2]]), page)
        return re.sub(rf"`((?:{'|'.join(defaults)})\.[\w.]+)` \(\d[\w%.]*\)", with_default, page)

    pages = (path for path in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")) if path.name != "settings.md")
    return {str(path.relative_to(ROOT)): fill(path.read_text()) for path in pages}


def _benchmark_blocks(bench: _Figures) -> dict[str, str]:
    """Returns each benchmark's table, the list of missed targets, and `busy` at its two sizes."""
    targets = {key: _Target(words, compare, bound) for key, ((words, compare), bound) in TARGETS.items()}
    labels = _all_labels(_BENCHMARKS.values(), targets)
    blocks = {f"figures_{name}": _table(of_one, bench, targets) for name, of_one in _BENCHMARKS.items()}
    return blocks | {"missed": _missed(labels, bench, targets), "growth": _growth(bench)}


def _soak_blocks(soak: _Figures) -> dict[str, str]:
    """Returns the soak test's tables and its verdict."""
    targets = {key: _soak_target(text) for key, text in verdict.targets().items()}
    _all_labels(_SOAK.values(), targets)
    failed = verdict.failures(soak)
    outcome = f"**The recorded run failed: {'; '.join(failed)}.**" if failed else "The recorded run passed."
    blocks = {name: _table(labels, soak, targets) for name, labels in _SOAK.items()}
    return blocks | {"soak_verdict": f"{outcome}\n"}


def _soak_target(text: str) -> _Target:
    """Parses a target such as "at least 1" or "at most 5". A bare number is an upper limit."""
    words, _, bound = text.rpartition(" ")
    if words == "at least":
        return _Target(words, operator.ge, float(bound))
    return _Target("at most", operator.le, float(bound))


def _all_labels(groups: Iterable[Mapping[str, str]], targets: Mapping[str, _Target]) -> dict[str, str]:
    """Merges the labels of several tables. It fails if a target is in none, since that could hide a miss."""
    labels = {key: label for group in groups for key, label in group.items()}
    if unlisted := targets.keys() - labels.keys():
        raise SystemExit(
            f"Say in tools/generated/manual.py what these measure: {', '.join(sorted(unlisted))}"
        )
    return labels


def _missed(labels: Mapping[str, str], bench: _Figures, targets: Mapping[str, _Target]) -> str:
    """Returns how many targets were met, and a table of all the others."""
    not_met = {
        key: label
        for key, label in labels.items()
        if key in targets and not (key in bench and targets[key].is_met_by(bench[key]))
    }
    if not not_met:
        return f"The benchmarks met all of their {len(targets)} targets.\n"
    count = f"The benchmarks met {len(targets) - len(not_met)} of their {len(targets)} targets."
    return f"{count} They did not meet these:\n\n{_table(not_met, bench, targets)}"


def _table(labels: Mapping[str, str], figures: _Figures, targets: Mapping[str, _Target]) -> str:
    """Returns a table with a row for each labelled figure."""
    rows = (
        (label, *_judge(key, figures.get(key), targets.get(key)), f"`{key}`") for key, label in labels.items()
    )
    return table(("What is measured", "Measured", "Target", "Result", "Key"), rows)


def _judge(key: str, figure: float | None, target: _Target | None) -> tuple[str, str, str]:
    """Returns the cells for a figure, its target and the result. A miss is bold."""
    unit = _unit(key)
    if target is None:
        return "not measured" if figure is None else _round(figure) + unit, "", ""
    wanted = f"{target.words} {target.bound:g}{unit}"
    if figure is None:
        return "not measured", wanted, "**unknown**"
    shown = _round(figure)
    if float(shown.replace(",", "")) == target.bound:  # rounding would hide on which side of the target it is
        shown = f"{figure:g}"
    if target.is_met_by(figure):
        return shown + unit, wanted, "met"
    return f"**{shown}{unit}**", wanted, "**missed**"


def _growth(bench: _Figures) -> str:
    """Returns the table that compares the `busy` benchmark at a tenth of its size and at its full size."""
    rows = (
        (label, *(_round(bench[size + key]) + _unit(key) for size in ("busy_tenth_", "busy_")))
        for key, label in _GROWTH.items()
    )
    return table(("What is measured", "A tenth of the size", "Full size"), rows)


def _unit(key: str) -> str:
    return next((unit for suffix, unit in _UNITS.items() if key.endswith(suffix)), "")


def _round(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 10 else f"{figure:.3g}"
