"""The targets of the benchmarks."""

import operator

_AT_MOST, _AT_LEAST = ("at most", operator.le), ("at least", operator.ge)
TARGETS = {
    "admission_latency_ratio": (_AT_MOST, 1.3),
    "admission_throughput_ratio": (_AT_LEAST, 0.7),
    "xid_to_taint_ms": (_AT_MOST, 100),
    "xid_to_pod_condition_ms": (_AT_MOST, 150),
    "heat_to_replacement_s": (_AT_MOST, 12),
    "preflight_overhead_s": (_AT_MOST, 3.3),
    "preflight_floor_ratio": (_AT_MOST, 1.15),
    "preflight_reused_ratio": (_AT_MOST, 1.15),
    "gang_overhead_s": (_AT_MOST, 4),
    "pairing_sound_blamed": (_AT_MOST, 0),
    "pairing_missed": (_AT_MOST, 0),
    "pairing_named_percent": (_AT_LEAST, 94),
    "burst_ratio": (_AT_MOST, 2),
    "controller_rss_mb": (_AT_MOST, 250),
    "controller_growth_ratio": (_AT_MOST, 12),
    "busy_taint_p99_ratio": (_AT_MOST, 1.5),
    "busy_failover_s": (_AT_MOST, 20),
    "busy_handover_s": (_AT_MOST, 2),
    "busy_first_hold_ratio": (_AT_MOST, 2),
    "busy_controller_rss_mb": (_AT_MOST, 300),
    "busy_controller_cpu_percent": (_AT_MOST, 25),
    "report_s": (_AT_MOST, 10),
    "agent_pss_mb": (_AT_MOST, 80),
    "node_pss_mb": (_AT_MOST, 100),
    "agent_cpu_percent": (_AT_MOST, 1),
    "xid_to_condition_ms": (_AT_MOST, 50),
    "nvml_s": (_AT_MOST, 0.5),
    "dcgm_diag_s": (_AT_MOST, 0.5),
    "nccl_loopback_s": (_AT_MOST, 0.5),
    "idle_writes_between_heartbeats_per_s": (_AT_MOST, 0),
    "month_false_faults": (_AT_MOST, 0),
}
