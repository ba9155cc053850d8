"""The rendered rules under `promtool test rules`. Series have one sample a minute."""

import json
import re

import pytest

from sandbox.paths import PROJECT
from sandbox.shell import run
from tests.unit.monitoring.programs import dashboard_in, of_kind, program, queries

LEADER, STANDBY = 'instance="a"', 'instance="b"'
DAY = 86400

STANDBY_ALONE = {
    f'up{{job="gpugate-controller",{STANDBY}}}': "1x300",
    f"gpugate_controller_leader{{{STANDBY}}}": "0x300",
    f"gpugate_injection_suspended_namespaces{{{STANDBY}}}": "0x300",
    f"gpugate_unchecked_pods_total{{{STANDBY}}}": "0x300",
    f'gpugate_repairs_total{{rung="reset",{STANDBY}}}': "0x300",
    f'gpugate_check_start_failures_total{{check="nvml",cause="image",{STANDBY}}}': "0x300",
    f'gpugate_checks_total{{check="nvml",verdict="healthy",{STANDBY}}}': "0x300",
}


def state(name, instance=LEADER):
    return f'gpugate_node_state{{node="n1",state="{name}",{instance}}}'


def checks(verdict):
    return f'gpugate_checks_total{{check="nvml",verdict="{verdict}",{LEADER}}}'


def watch(gauge, name="xid"):
    return f'gpugate_watch_{gauge}{{node="n1",watch="{name}"}}'


def led(name, labels=""):
    return f"gpugate_{name}{{{labels}{LEADER}}}"


def stops(node):
    return led("roll_stopped", f'maintenance="firmware",node="{node}",')


def up(component, instance=LEADER):
    return f'up{{job="gpugate-{component}",{instance}}}'


EXPIRY = "gpugate_webhook_certificate_expiry_timestamp_seconds{%s}"
START_FAILURES = led("check_start_failures_total", 'check="nvml",cause="image",')
WAITING = led("budget_waiting_nodes", 'budget="held",')
GPUS = led("fleet_gpus", 'model="H100",')

HEALTHY = {
    **STANDBY_ALONE,
    **{up(component): "1x300" for component in ("webhook", "agent", "controller")},
    led("controller_leader"): "1x300",
    GPUS: "8x300",
    state("Healthy"): "1x300",
    WAITING: "0x300",
    led("correlated_nodes"): "0x300",
    led("paused"): "0x300",
    led("silent_agents"): "0x300",
    led("unchecked_pods_total"): "3x300",
    led("injection_suspended_namespaces"): "0x300",
    START_FAILURES: "3x300",
    checks("healthy"): "0+1x300",
    watch("armed"): "1x300",
    watch("applicable"): "1x300",
    watch("armed", "rdma"): "0x300",
    watch("applicable", "rdma"): "0x300",
    EXPIRY % LEADER: f"{90 * DAY}x300",
}

# What a technician's work on a node can cause, all at once.
WORKED_ON = {
    state("Healthy"): None,
    state("Maintenance"): "1x299",
    led("node_acknowledged", 'node="n1",'): "1x299",
    led("node_slow", 'node="n1",'): "1x299",
    led("node_rma_candidate", 'node="n1",'): "1x299",
    watch("armed"): "0x299",
    'gpugate_api_problems{job="gpugate-agent",node="n1"}': "1x299",
    'gpugate_dcgm_unknown_failures{node="n1"}': "1x299",
    'up{job="gpugate-runner",node="n1"}': "0x299",
}

HELD, ROLL = 'NodeHeld node="n1"', 'RollStopped maintenance="firmware"'
INCIDENT = 'node="n1",incident="17",fault="Xid79",serial="165"'
NEEDS_HUMAN, PAGE = led("incident_needs_human", f"{INCIDENT},"), f"NodeNeedsHuman {INCIDENT}"
TRIPPED, SHARED_PAGE = (
    led("braked_nodes", 'fault="Xid79",shared="pool a",'),
    'CorrelatedFault fault="Xid79"',
)
# The leader goes after minute 4, and the next one reports from minute 7 on.
ELECTION = {GPUS: "8x4 stale _ 8x9", led("correlated_nodes"): "3x4 stale _ 3x9"}
# What differs from a healthy fleet (None: no such series), a minute, and all that fires then.
CASES = {
    "a healthy fleet": ({}, 299, []),
    "a stopped roll": ({stops("n1"): "1x29", stops("n2"): "1x29"}, 16, [ROLL]),
    "a roll that its selector stops": ({stops(""): "1x29"}, 16, [ROLL]),
    "a roll that goes on soon": ({stops("n1"): "1x9 stale"}, 16, []),
    "a roll whose node pages": ({stops("n1"): "1x29", NEEDS_HUMAN: "1x29"}, 16, [PAGE]),
    "a roll that another node stops too": (
        {stops("n1"): "1x29", stops("n2"): "1x29", NEEDS_HUMAN: "1x29"},
        16,
        [PAGE, ROLL],
    ),
    "a short hold": ({state("Suspect"): "1x3 stale"}, 6, []),
    "a hold through several states": (
        {state("Quarantined"): "1x2 stale", state("Draining"): "_x3 1x9"},
        6,
        [HELD],
    ),
    "a hold across a change of leader": (
        {state("Quarantined"): "1x4 stale", state("Quarantined", STANDBY): "_x3 1x9"},
        6,
        [HELD],
    ),
    "a node for a human": ({state("NeedsHuman"): "1x9", NEEDS_HUMAN: "1x9"}, 6, [HELD, PAGE]),
    "pages during an election": (
        ELECTION | {NEEDS_HUMAN: "1x4 stale _ 1x9", TRIPPED: "3x4 stale _ 3x9"},
        6,
        [PAGE, SHARED_PAGE],
    ),
    "pages just after an election": (
        ELECTION | {NEEDS_HUMAN: "1x4 stale _ 1x9", TRIPPED: "3x4 stale _ 3x9"},
        7,
        [PAGE, SHARED_PAGE],
    ),
    "incidents that end during an election": (
        ELECTION | {NEEDS_HUMAN: "1x4 stale", TRIPPED: "3x4 stale"},
        7,
        [],
    ),
    "a node in maintenance": (WORKED_ON, 298, []),
    "the state Maintenance alone": ({state("Maintenance"): "1x9"}, 6, []),
    "the verification after maintenance": (
        {
            state("Maintenance"): "1x9 stale",
            state("Verifying"): "_x10 1x30",
            led("node_acknowledged", 'node="n1",'): "1x40",
            watch("armed"): "0x40",
        },
        35,
        [],
    ),
    "a fault that the verification after maintenance finds": (
        {
            state("Maintenance"): "1x9 stale",
            state("Quarantined"): "_x10 1x30",
            led("node_acknowledged", 'node="n1",'): "1x9 stale",
        },
        16,
        [HELD],
    ),
    "another node's trouble during maintenance": (
        WORKED_ON | {'up{job="gpugate-agent",node="n2"}': "0x20", up("webhook"): "0x20"},
        11,
        ['ScrapeFailing job="gpugate-agent"', 'ScrapeFailing job="gpugate-webhook"'],
    ),
    "a fault beyond the budget": (
        {state("Deferred"): "1x9", WAITING: "1x9"},
        6,
        ['FaultyNodeInService node="n1"', 'BudgetSpent budget="held"'],
    ),
    "a device plugin that restarts": ({led("node_devices_withdrawn", 'node="n1",'): "8x4 stale"}, 11, []),
    "a withdrawn GPU": (
        {led("node_devices_withdrawn", 'node="n1",'): "1x20"},
        11,
        ['GpuWithdrawn node="n1"'],
    ),
    "a new kind of DCGM failure": (
        {f'gpugate_dcgm_unknown_failures{{node="n{n}"}}': f"{n}x9" for n in range(3)},
        6,
        ["DcgmUnknownFailure"],
    ),
    "a slow part": ({led("node_slow", 'node="n1",'): "1x9"}, 2, ['SlowPart node="n1"']),
    "a node that a person has seen": (
        {
            state("NeedsHuman"): "1x9",
            led("node_slow", 'node="n1",'): "1x9",
            led("node_acknowledged", 'node="n1",'): "1x9",
        },
        6,
        [],
    ),
    "a GPU to return": ({led("node_rma_candidate", 'node="n1",'): "1x9"}, 2, ['RmaCandidate node="n1"']),
    "a receiver that is briefly away": ({led("notifications_backlog", 'receiver="a",'): "3x5 0x9"}, 11, []),
    "a dead receiver": (
        {led("notifications_backlog", 'receiver="a",'): "3x20"},
        11,
        ['NotificationsStuck receiver="a"'],
    ),
    "a shared fault": (
        {
            TRIPPED: "3x9",
            state("Quarantined"): "1x9",
            led("node_state", 'node="n2",state="Deferred",'): "1x9",
            **{led("node_shared_fault", f'node="{node}",'): "1x9" for node in ("n1", "n2")},
        },
        6,
        [SHARED_PAGE],
    ),
    "an intermittent GPU": (
        {led("node_intermittent_gpu", 'node="n1",'): "1x9"},
        2,
        ['IntermittentGpu node="n1"'],
    ),
    "a short API outage": ({'gpugate_api_problems{job="gpugate-agent"}': "0 1 1 0x9"}, 6, []),
    "a missing right": (
        {'gpugate_api_problems{job="gpugate-controller"}': "1x9"},
        6,
        ['ApiProblem job="gpugate-controller"'],
    ),
    "a record from a later release": (
        {
            led("set_aside_objects", 'resource="gpunodes",'): "1x9",
            led("set_aside_objects", 'resource="pods",'): "0x9",
        },
        6,
        ['ObjectSetAside resource="gpunodes"'],
    ),
    "a pause for maintenance": ({led("paused"): "1x300"}, 120, []),
    "a forgotten pause": ({led("paused"): "1x300"}, 241, ["Paused"]),
    "a driver upgrade": ({watch("armed"): "0x10 1x20"}, 16, []),
    "an unavailable watch": ({watch("armed"): "0x20"}, 16, ['WatchBlind node="n1",watch="xid"']),
    "a silent agent": ({led("silent_agents"): "1x9"}, 6, ["AgentSilent"]),
    "zero GPUs": ({GPUS: "0x20"}, 16, ["NoGpus"]),
    "no capacity at all": ({GPUS: None}, 16, ["NoGpus"]),
    "one unchecked pod": ({led("unchecked_pods_total"): "0 0 1x30"}, 3, ["PodsAdmittedUnchecked"]),
    "one unchecked pod long ago": ({led("unchecked_pods_total"): "0 0 1x30"}, 20, []),
    "a restart that resets counters": ({led("unchecked_pods_total"): "3 3 0x9"}, 4, []),
    "an image that cannot be pulled": (
        {START_FAILURES: "0 3x9", led("injection_suspended_namespaces"): "0 1x9"},
        3,
        ['ChecksNotStarting check="nvml",cause="image"', "InjectionSuspended"],
    ),
    "mostly inconclusive": ({checks("inconclusive"): "0+2x60"}, 30, ['ChecksInconclusive check="nvml"']),
    "no DCGM installed": ({checks("not_run"): "0+9x60"}, 30, []),
    "a check that has never passed on a type": (
        {led("never_passed_nodes", 'type="8 x H100",check="nccl-loopback",last_error="CudaFailed",'): "1x20"},
        15,
        ['CheckNeverPassed type="8 x H100",check="nccl-loopback",last_error="CudaFailed"'],
    ),
    "one node below an unproven minimum bandwidth": ({led("nodes_under_floor"): "1x9"}, 6, []),
    "a minimum bandwidth that is too high": ({led("nodes_under_floor"): "20x9"}, 6, ["FloorUnproven"]),
    "a runner that is away": ({led("runner_unavailable_total"): "0 0 3x9"}, 3, ["RunnerUnavailable"]),
    "mostly killed": ({checks("no_result"): "0+2x60"}, 30, ['ChecksInconclusive check="nvml"']),
    "sometimes inconclusive": ({checks("inconclusive"): "0+0.5x60"}, 30, []),
    "two runs, both inconclusive": ({checks("healthy"): "0x60", checks("inconclusive"): "0 2x60"}, 30, []),
    "one replica with an old certificate": ({EXPIRY % STANDBY: f"{6 * DAY}x20"}, 16, ["CertificateExpiring"]),
    "no certificate": ({EXPIRY % LEADER: "0x20"}, 16, ["CertificateExpiring"]),
    "a quick election": ({led("controller_leader"): "1 0 0 1x9"}, 7, []),
    "only standbys": ({led("controller_leader"): "0x30"}, 20, ["NoLeader"]),
    "a failing scrape": ({up("agent"): "0x20"}, 11, ['ScrapeFailing job="gpugate-agent"']),
    "nothing scraped": (
        dict.fromkeys(HEALTHY),
        20,
        ["NoLeader", *(f'NotScraped job="gpugate-{job}"' for job in ("webhook", "agent", "controller"))],
    ),
}


@pytest.fixture(scope="module")
def rule_file(chart):
    return of_kind(chart, "PrometheusRule")["gpugate-alerts"]["spec"]


@pytest.fixture(scope="module")
def alerts(rule_file):
    return [rule["alert"] for rule in rule_file["groups"][0]["rules"]]


def promtool_test(folder, rule_file, tests):
    (folder / "rules.json").write_text(json.dumps(rule_file))
    (folder / "test.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": tests}))
    return run(program("promtool"), "test", "rules", folder / "test.json")


def scenario(series, minute, expectations):
    """`expectations` maps each query to its samples: their values by their labels."""
    return {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items() if values],
        "promql_expr_test": [
            {
                "expr": query,
                "eval_time": f"{minute}m",
                "exp_samples": [{"labels": labels, "value": value} for labels, value in samples.items()],
            }
            for query, samples in expectations.items()
        ],
    }


@pytest.mark.parametrize("case", CASES)
def test_just_the_right_alerts_fire(case, rule_file, tmp_path):
    changes, minute, expected = CASES[case]
    firing = {
        f'{{alertname="Gpugate{name}",{labels}}}': 1
        for name, _, labels in (alert.partition(" ") for alert in expected)
    }
    query = 'count without (alertstate, severity) (ALERTS{alertstate="firing"})'
    test = scenario({**HEALTHY, **changes}, minute, {query: firing})
    assert "SUCCESS" in promtool_test(tmp_path, rule_file, [test])


def test_an_alert_names_its_node_and_by_default_has_no_link(rule_file, tmp_path):
    expected = {
        "exp_labels": {"severity": "warning", "node": "n1"},
        "exp_annotations": {
            "summary": "GPU node n1 is held and gets no new work.",
            "description": "Run `gpugate why n1` to see the fault and what happens next.",
        },
    }
    test = scenario({state("Draining"): "1x9"}, 6, {})
    test["alert_rule_test"] = [{"eval_time": "6m", "alertname": "GpugateNodeHeld", "exp_alerts": [expected]}]
    assert "SUCCESS" in promtool_test(tmp_path, rule_file, [test])


def test_a_shared_faults_alert_says_what_its_nodes_share_and_whom_it_has_hit(rule_file, tmp_path):
    series = {
        TRIPPED: "3x9",
        led("node_shared_fault", 'node="n1",'): "1x9",
        led("incident_workload", 'node="n1",workload="b/job/tune",'): "1x9",
        led("incident_workload", 'node="n1",workload="a/job/train",'): "1x9",
        led("incident_workload", 'node="n2",workload="c/job/elsewhere",'): "1x9",
    }
    expected = {
        "exp_labels": {"severity": "critical", "fault": "Xid79"},
        "exp_annotations": {
            "summary": "Many GPU nodes have the fault Xid79, so they are neither drained nor repaired.",
            "description": "It is on 3 nodes, which share pool a. The circuit breaker has tripped. "
            "Look for a common cause, such as a driver, a switch or the cooling. "
            "Run `gpugate resume --fault Xid79` to allow the drains and repairs that their mode permits.",
            "workloads": "a/job/train, b/job/tune",
        },
    }
    test = scenario(series, 2, {})
    test["alert_rule_test"] = [
        {"eval_time": "2m", "alertname": "GpugateCorrelatedFault", "exp_alerts": [expected]}
    ]
    assert "SUCCESS" in promtool_test(tmp_path, rule_file, [test])


def test_every_alert_fires_in_some_case(alerts):
    fired = {"Gpugate" + alert.split()[0] for _, _, expected in CASES.values() for alert in expected}
    assert fired == set(alerts)


def test_the_runbook_has_a_section_for_each_alert(alerts):
    assert re.findall(r"^### (\w+)$", (PROJECT / "docs/runbook.md").read_text(), re.MULTILINE) == alerts


@pytest.fixture(scope="module")
def panels(chart):
    return queries(dashboard_in(chart), node="n1", __rate_interval="5m")


def test_no_panel_reads_zero_when_its_data_is_missing(panels, rule_file, tmp_path):
    empty = {query: {} for panel in panels.values() for query in panel}
    (scrapes,) = panels["Failing scrapes"]
    tests = [scenario({}, 9, empty), scenario(STANDBY_ALONE, 9, {**empty, scrapes: {"{}": 0}})]
    assert "SUCCESS" in promtool_test(tmp_path, rule_file, tests)


def test_panels_count_once_while_two_controllers_claim_to_lead(panels, rule_file, tmp_path):
    series = {f"gpugate_controller_leader{{{labels}}}": "1x9" for labels in (LEADER, STANDBY)} | {
        f'gpugate_fleet_gpus{{model="{model}",{labels}}}': "8x9"
        for model in ("A100", "H100")
        for labels in (LEADER, STANDBY)
    }
    (gpus,) = panels["GPUs"]
    assert "SUCCESS" in promtool_test(tmp_path, rule_file, [scenario(series, 5, {gpus: {"{}": 16}})])


def test_the_dashboard_counts_the_nodes_in_maintenance(panels, rule_file, tmp_path):
    series = {
        led("controller_leader"): "1x9",
        led("nodes", 'state="Maintenance",'): "3x9",
        led("nodes", 'state="Quarantined",'): "1x9",
    }
    (query,) = panels["Nodes in maintenance"]
    assert "SUCCESS" in promtool_test(tmp_path, rule_file, [scenario(series, 5, {query: {"{}": 3}})])
