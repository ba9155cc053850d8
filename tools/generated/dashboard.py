"""Generates the chart's Grafana dashboard. `SECTIONS` lists its panels.

No query turns missing data into a zero, and no query counts a standby controller.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_LEADER = "gpugate_controller_leader == 1"
_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_GRID_WIDTH = 24


def _from_leader(series: str, by: str = "") -> str:
    """Returns a query for a gauge of the leading controller.

    `max` counts the gauge once while the series of an earlier leader linger.
    """
    return f"max by ({by}) ({series} and on (instance) {_LEADER})"


def _while_there_is_a_leader(query: str) -> str:
    """Makes a query empty while no controller leads, because a standby's counters alone would sum to zero."""
    return f"{query} and on () {_LEADER}"


def _per_hour(counter: str, by: str = "") -> str:
    return _while_there_is_a_leader(f"sum by ({by}) (increase({counter}[1h]))")


def _quantile(share: float, histogram: str, window: str, by: str = "le") -> str:
    return f"histogram_quantile({share}, sum by ({by}) (increase({histogram}_bucket[{window}])))"


def _fleet_gpus(suffix: str) -> str:
    return f"sum({_from_leader(f'gpugate_fleet_gpus{suffix}', 'model')})"


def _or_zero(query: str) -> str:
    """Reads an absent series as zero while the leader counts GPUs. Some series exist only during trouble."""
    return f"({query}) or on () 0 * {_fleet_gpus('')}"


def _nodes_with(gauge: str) -> str:
    return _or_zero(f"count({_from_leader(f'gpugate_node_{gauge}', 'node')})")


def _of_node(gauge: str, by: str) -> str:
    return f'max by ({by}) ({gauge}{{node="$node"}})'


@dataclass(frozen=True)
class Panel:
    title: str
    queries: dict[str, str]  # by legend
    unit: str = "short"
    kind: str = "timeseries"
    above_zero: str = "text"  # the colour of a stat whose value is above zero


def _stat(title: str, query: str, above_zero: str = "text") -> Panel:
    return Panel(title, {"": query}, kind="stat", above_zero=above_zero)


def _percentiles(title: str, histogram: str, window: str) -> Panel:
    shares = {"median": 0.5, "99th percentile": 0.99}
    return Panel(title, {name: _quantile(share, histogram, window) for name, share in shares.items()}, "s")


_UNAVAILABLE_WATCHES = "sum((1 - gpugate_watch_armed) * gpugate_watch_applicable)"
_SCRAPED = 'up{job=~"gpugate-(webhook|agent|controller)"}'
_EXPIRY = "min(gpugate_webhook_certificate_expiry_timestamp_seconds) - time()"

# Each section is a list of lines. The panels of one line share its width.
SECTIONS: dict[str, list[list[Panel]]] = {
    "Fleet": [
        [
            _stat("GPUs", _fleet_gpus("")),
            _stat("Healthy", _fleet_gpus("_healthy"), "green"),
            _stat("Held", _fleet_gpus("_held"), "orange"),
            _stat("Faulty, in service", _fleet_gpus("_faulty"), "red"),
            _stat("Health unknown", _fleet_gpus("_unknown"), "orange"),
            _stat("Allocated", _fleet_gpus("_allocated")),
            _stat("Free", _fleet_gpus("_free")),
            _stat("Nodes that need a person", _from_leader('gpugate_nodes{state="NeedsHuman"}'), "red"),
        ],
        [
            _stat("Nodes in maintenance", _from_leader('gpugate_nodes{state="Maintenance"}'), "blue"),
            _stat("Unavailable watches", _UNAVAILABLE_WATCHES, "orange"),
            _stat("Silent agents", _from_leader("gpugate_silent_agents"), "orange"),
            _stat("Failing scrapes", f"sum(1 - {_SCRAPED})", "red"),
            _stat("Nodes under the circuit breaker", _from_leader("gpugate_correlated_nodes"), "red"),
            _stat("Paused", _from_leader("gpugate_paused"), "orange"),
            Panel("Certificate expires in", {"": _EXPIRY}, "s", "stat"),
        ],
        [
            Panel(
                "GPUs by model",
                {
                    "{{model}}": _from_leader("gpugate_fleet_gpus", "model"),
                    "{{model}}, healthy": _from_leader("gpugate_fleet_gpus_healthy", "model"),
                    "{{model}}, free": _from_leader("gpugate_fleet_gpus_free", "model"),
                },
            ),
            Panel(
                "Nodes that are not Healthy",
                {"{{state}}": _from_leader('gpugate_nodes{state!="Healthy"}', "state")},
            ),
            Panel(
                "Nodes by fault",
                {"{{condition}}": 'sum by (condition) (gpugate_condition{status="True"})'},
            ),
        ],
    ],
    "History and workloads": [
        [
            _stat("Nodes on probation", _nodes_with("probation")),
            _stat("Repeat offenders", _nodes_with("repeat_offender"), "orange"),
            _stat("RMA candidates", _nodes_with("rma_candidate"), "red"),
            _stat("Nodes with a slow part", _nodes_with("slow"), "orange"),
            _stat(
                "Undelivered notifications",
                _or_zero(f"sum({_from_leader('gpugate_notifications_backlog', 'receiver')})"),
                "orange",
            ),
        ],
        [
            Panel(
                title,
                {
                    "{{workload_namespace}} {{cause}}": _or_zero(
                        _per_hour(counter, "workload_namespace, cause")
                    )
                },
            )
            for title, counter in (
                ("Interrupted pods per hour", "gpugate_interruptions_total"),
                ("Interrupted GPU-hours per hour", "gpugate_interrupted_gpu_hours_total"),
            )
        ],
    ],
    "Holds and repairs": [
        [
            Panel(
                "Budgets, in nodes",
                {
                    "{{budget}} {{pool}}: used": _from_leader("gpugate_budget_used_nodes", "budget, pool"),
                    "{{budget}} {{pool}}: limit": _from_leader("gpugate_budget_limit_nodes", "budget, pool"),
                    "{{budget}}: waiting": _from_leader("gpugate_budget_waiting_nodes", "budget"),
                },
            ),
            Panel("Repairs per hour", {"{{rung}}": _per_hour("gpugate_repairs_total", "rung")}),
            _percentiles("Time to hold a node, over the last day", "gpugate_time_to_block_seconds", "1d"),
            _percentiles("Time to recover, over the last day", "gpugate_time_to_recover_seconds", "1d"),
        ]
    ],
    "Admissions and checks": [
        [
            Panel(
                "Admissions per hour",
                {"{{outcome}}": "sum by (outcome) (increase(gpugate_admissions_total[1h]))"},
            ),
            _percentiles("Admission latency", "gpugate_admission_duration_seconds", "$__rate_interval"),
            Panel(
                "Unchecked pods per hour",
                {
                    "admitted unchecked": _per_hour("gpugate_unchecked_pods_total"),
                    "check cannot start: {{cause}}": _per_hour("gpugate_check_start_failures_total", "cause"),
                },
            ),
        ],
        [
            Panel(
                "Verdicts per hour",
                {"{{check}}: {{verdict}}": _per_hour("gpugate_checks_total", "check, verdict")},
            ),
            Panel(
                "Median duration of a check",
                {"{{check}}": _quantile(0.5, "gpugate_check_duration_seconds", "1h", "check, le")},
                "s",
            ),
            Panel(
                "Bus bandwidth",
                {
                    name: _quantile(share, "gpugate_check_bus_bandwidth_bytes_per_second", "1h")
                    for name, share in (("median", 0.5), ("5th percentile", 0.05))
                },
                "Bps",
            ),
        ],
    ],
    "Node $node": [
        [
            Panel(
                "GPUs of the node",
                {
                    "total": _from_leader('gpugate_node_gpus{node="$node"}'),
                    **{
                        name: _from_leader(f'gpugate_node_gpus_{name}{{node="$node"}}')
                        for name in ("healthy", "held", "allocated", "free")
                    },
                },
            ),
            Panel("Working watches", {"{{watch}}": _of_node("gpugate_watch_armed", "watch")}),
            Panel(
                "RDMA port rate",
                {"{{device}}/{{port}}": _of_node("gpugate_rdma_port_rate_bytes_per_second", "device, port")},
                "Bps",
            ),
        ],
        [
            Panel(title, {"{{gpu}}": _of_node(f"gpugate_gpu_{gauge}", "gpu")}, unit)
            for title, gauge, unit in (
                ("Temperature", "temperature_celsius", "celsius"),
                ("Degrees left before a slowdown", "thermal_headroom_celsius", "celsius"),
                ("Power", "power_watts", "watt"),
                ("Uncorrected ECC errors", "uncorrected_ecc_errors", "short"),
            )
        ],
    ],
}


def files() -> dict[str, str]:
    dashboard = {
        "uid": "gpugate",
        "title": "gpugate",
        "schemaVersion": 39,
        "refresh": "1m",
        "time": {"from": "now-6h", "to": "now"},
        "templating": {
            "list": [
                {"name": "datasource", "type": "datasource", "query": "prometheus"},
                {
                    "name": "node",
                    "type": "query",
                    "datasource": _SOURCE,
                    "query": "label_values(gpugate_node_gpus, node)",
                    "refresh": 2,  # whenever the time range changes
                    "sort": 1,
                },
            ]
        },
        "panels": [{"id": number, **panel} for number, panel in enumerate(_layout(), start=1)],
    }
    return {"charts/gpugate/files/dashboard.json": json.dumps(dashboard, indent=1) + "\n"}


def _layout() -> Iterator[dict[str, Any]]:
    """Yields the title row of each section and then its panels, each with its position in the grid."""
    top = 0
    for title, lines in SECTIONS.items():
        yield {"type": "row", "title": title, "gridPos": {"x": 0, "y": top, "w": _GRID_WIDTH, "h": 1}}
        top += 1
        for line in lines:
            height = 4 if line[0].kind == "stat" else 8
            for column, panel in enumerate(line):
                left, right = _GRID_WIDTH * column // len(line), _GRID_WIDTH * (column + 1) // len(line)
                yield {**_panel_json(panel), "gridPos": {"x": left, "y": top, "w": right - left, "h": height}}
            top += height


def _panel_json(panel: Panel) -> dict[str, Any]:
    # Over a range, a stat would go on showing the last value that there was.
    instant = panel.kind == "stat"
    defaults: dict[str, Any] = {"unit": panel.unit, "noValue": "NO DATA"}
    if instant:
        steps = [{"color": "text", "value": None}, {"color": panel.above_zero, "value": 1}]
        missing = {"match": "null+nan", "result": {"text": "NO DATA", "color": "red"}}
        defaults["thresholds"] = {"mode": "absolute", "steps": steps}
        defaults["mappings"] = [{"type": "special", "options": missing}]
    return {
        "type": panel.kind,
        "title": panel.title,
        "datasource": _SOURCE,
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "targets": [
            {"refId": letter, "expr": query, "legendFormat": legend, "instant": instant, "range": not instant}
            for letter, (legend, query) in zip("ABCDEFGH", panel.queries.items(), strict=False)
        ],
    }
