"""A soak must be able to fail, in each of the ways that it looks for."""

from dataclasses import replace

import pytest

from benchmarks.soak import verdict
from benchmarks.soak.verdict import NEVER, SERVICES, VICTIMS, Fault, Harm, Hold, Life, TimelineEntry

HEAT, XID = Fault("overheat", "a", 100, cleared=110, healed=121), Fault("xid-119", "b", 200, healed=231)
COOLED = Hold("a", 103, 120, {"Quarantined": 103, "Draining": 103, "Verifying": 115})
RESET = Hold("b", 201, 230, {"Suspect": 201, "Quarantined": 205, "Repairing": 210})


def steady(size=lambda at: 40, began=0, seconds=300):
    return [(began + at, size(at)) for at in range(0, seconds, 10)]


def judge(
    faults=(HEAT, XID),
    holds=(COOLED, RESET),
    starts=(),
    scheduled=(),
    memory=None,
    kills=VICTIMS,
    outages=((20, 30),),
    harms=(),
):
    scheduled = [TimelineEntry("evicted", "a", 99), TimelineEntry("turned back", "b", 199), *scheduled]
    told_to_end = {"evicted": 103.2, "evicted late": 105, "turned back": 205.2}
    figures = {
        **verdict.fault_figures(faults, holds),
        **verdict.start_figures(
            [TimelineEntry("pod", "a", 50), *starts], scheduled, told_to_end, holds, faults, outages
        ),
        **verdict.memory_figures({Life(service, "0"): steady() for service in SERVICES} | (memory or {})),
        **{f"{victim}_kills": victim in kills for victim in VICTIMS},
        **dict.fromkeys(("fleet_faults", "odd_objects", "gangs_tested"), 1),
        "jobs_harmed": len(verdict.without_cause(harms, faults)),
    }
    return figures, verdict.failures(figures)


def test_a_sound_run_passes():
    figures, failures = judge(starts=[TimelineEntry("pod", "b", 110), TimelineEntry("pod", "a", 120.5)])

    assert failures == []
    assert (figures["faults_caught"], figures["slowest_catch_s"], figures["workloads_started"]) == (2, 3, 3)


@pytest.mark.parametrize(
    ("run", "failure"),
    [
        ({"holds": [RESET]}, "faults_missed is 1"),
        ({"holds": [Hold("a", 111, 120), RESET]}, "faults_missed is 1"),
        ({"holds": [Hold("a", 103, 109), RESET]}, "released_too_soon is 1"),
        ({"holds": [COOLED, Hold("b", 201, 230, {"Quarantined": 201})]}, "released_too_soon is 1"),
        ({"holds": [Hold("a", 103, 120, {"Repairing": 105}), RESET]}, "needless_repairs is 1"),
        ({"holds": [COOLED, RESET, Hold("b", 105, 106)]}, "false_quarantines is 1"),
        ({"holds": [COOLED, RESET, Hold("a", 125, 126)]}, "false_quarantines is 1"),
        ({"faults": [Fault("xid-79", "a", 1)], "holds": [Hold("a", 60, NEVER)]}, "never_healed is 1"),
        ({"starts": [TimelineEntry("pod", "a", 104.1)]}, "started_avoidably is 1"),
        ({"starts": [TimelineEntry("pod", "b", 206.1)]}, "started_avoidably is 1"),
        ({"starts": [TimelineEntry("evicted late", "a", 106)]}, "started_avoidably is 1"),
        ({"scheduled": [TimelineEntry("pod", "a", 104)]}, "workloads_scheduled_onto_held_node is 1"),
        (
            {"holds": [Hold("a", 103, 120, {"Draining": 103.1})], "faults": [HEAT]},
            "workloads_turned_back is 0",
        ),
        (
            {"holds": [COOLED, Hold("b", 295, 300)], "faults": [HEAT, Fault("x", "b", 200, 298, 301)]},
            "faults_missed is 1",
        ),
        (
            {"harms": [Harm("pod", "b", 105, "evicted", True), Harm("pod", "a", 105, "evicted", True)]},
            "jobs_harmed is 1",
        ),
        (
            {
                "faults": [Fault("overheat", "a", 100, 110, 121, True)],
                "harms": [Harm("pod", "a", 105, "evicted", True)],
            },
            "jobs_harmed is 1",
        ),
        ({"kills": SERVICES}, "the apiserver was never killed"),
        ({"faults": [], "holds": []}, "faults_injected is 0"),
        ({"memory": {Life("agent", "1"): steady(lambda at: 40 + 4 * at / 200)}}, "the agent grew by 4"),
        ({"memory": {Life("agent", "0"): steady(seconds=100)}}, "no agent lived long enough"),
    ],
)
def test_each_failure_is_named(run, failure):
    assert failure in "; ".join(judge(**run)[1])


def test_a_start_that_gpugate_cannot_or_may_not_stop_is_counted_but_fails_no_run():
    figures, failures = judge(
        starts=[
            TimelineEntry("pod", "a", 103.4),
            TimelineEntry("pod", "b", 204),
            TimelineEntry("evicted", "a", 106),
        ]
    )

    assert failures == []
    assert figures["workloads_started_on_held_node"] == 3
    for cause in ("as_the_hold_began", "on_suspect_node", "though_evicted"):
        assert figures[f"started_{cause}"] == 1


def test_an_eviction_may_be_late_while_the_api_server_comes_back_but_must_precede_the_start():
    def avoidable(at):
        return judge(starts=[TimelineEntry("evicted late", "a", at)], outages=[(95, 104)])[0][
            "started_avoidably"
        ]

    assert (avoidable(104.5), avoidable(106)) == (1, 0)


@pytest.mark.parametrize(
    ("size", "passes"),
    [(lambda at: 46 + 8 * min(at, 2700) / 2700, True), (lambda at: 46 + 8 * at / 5400, False)],
    ids=["it flattens", "it goes on"],
)
def test_a_long_life_is_judged_by_its_second_half(size, passes):
    _, failures = judge(memory={Life("agent", "0"): steady(size, seconds=5400)})

    assert (failures == []) == passes


def test_warming_up_a_larger_successor_and_child_processes_that_come_and_go_are_no_growth():
    memory = {
        Life("controller", "1"): steady(lambda at: 55, began=300),
        Life("webhook", "0"): steady(lambda at: min(10 + at, 60)),
        Life("agent", "0"): steady(lambda at: {290: 60, 60: 30, 70: 30, 80: 30}.get(at, 40)),
    }

    figures, failures = judge(memory=memory)

    assert (failures, figures["largest_growth_mb"]) == ([], 0)
    assert (figures["controller_mb_at_start"], figures["controller_mb_at_end"]) == (40, 55)


@pytest.mark.parametrize(
    ("fault", "states", "avoidable"),
    [
        (HEAT, {"Draining": 106}, 1),
        (HEAT, {"Draining": 115}, 1),
        (HEAT, {}, 1),
        (replace(HEAT, cleared=105), {}, 0),
        (replace(HEAT, everywhere=True), {}, 0),
        (replace(HEAT, name="port-down"), {}, 0),
        (replace(HEAT, name="port-down"), {"Draining": 106}, 1),
    ],
)
def test_under_a_fault_that_passes_a_pod_may_start_until_a_drain_is_due(fault, states, avoidable):
    holds = [Hold("a", 103, 120, {"Quarantined": 103, **states}), RESET]
    starts = [TimelineEntry("pod", "a", at) for at in (105, 106.5, 110)]

    figures, _ = judge(faults=(fault, XID), holds=holds, starts=starts)

    assert (figures["started_under_a_passing_fault"], figures["started_avoidably"]) == (
        3 - avoidable,
        avoidable,
    )
