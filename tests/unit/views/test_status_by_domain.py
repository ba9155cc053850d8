import json

import pytest

from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.incident import SharedFault
from gpugate.api.nvlink import Domain, domain_fault_code
from gpugate.api.runs import Purpose, Run, RunPlan
from tests.unit.views.fleets import healthy_node
from tests.unit.views.objects import GPU, NOW, held, pod
from tests.unit.views.test_status import shown, status_of

RACK = "7b1c0a52-93de-4f6a-8c11-00d2a4e6f801"


def in_rack(*pairs, cliques=(1, 1, 1, 1)):
    for tray, (_, gpunode) in enumerate(pairs):
        gpunode["status"]["domain"] = Domain(
            uuid=RACK, clique=cliques[tray], tray=tray, chassis="182"
        ).to_json()
    return pairs


def test_it_shows_what_a_domain_can_still_run():
    pairs = in_rack(healthy_node("a"), healthy_node("b"), held("c"), healthy_node("d"))
    status = status_of(*pairs, healthy_node("hgx"), pods=[pod({GPU: 3}, "a")])

    assert (
        "DOMAIN    NODES  OUT  LIMIT  GPUS  LARGEST JOB  FITS NOW\n"
        "7b1c0a52      4    1      2    32           24        21\n"
        "7b1c0a52: out of service or under test: c (tray 2).\n"
    ) in shown(status, by="domain")
    [domain] = json.loads(status.model_dump_json())["domains"]
    assert (domain["domain"], domain["chassis"], domain["largestJob"]) == (RACK, ["182"], 24)


@pytest.mark.parametrize(
    ("purpose", "ended", "out"),
    [(Purpose.IDLE, None, ["b"]), (Purpose.IDLE, NOW, []), (Purpose.BOOT, None, [])],
)
def test_a_node_under_test_is_out_as_it_is_for_the_budget(purpose, ended, out):
    pairs = in_rack(healthy_node("a"), healthy_node("b"))
    plan = RunPlan(purpose=purpose, level="deep", checks=("nvml",))
    run = Run(plan=plan, number=1, step="test", gpus=8, started=NOW - 60, ended=ended)
    pairs[1][1]["spec"] = GpuNodeSpec(run=run).to_json()

    [domain] = status_of(*pairs).domains

    assert ([member.node for member in domain.out_of_service], domain.largest_job) == (out, 16 - 8 * len(out))


def test_no_job_spans_two_cliques():
    [domain] = status_of(*in_rack(*map(healthy_node, "abcd"), cliques=(1, 2, 2, 2))).domains
    assert (domain.gpus, domain.largest_job) == (32, 24)


def test_it_tells_of_a_failed_fabric_and_how_to_resume():
    code = domain_fault_code(RACK)
    marks = {"shared": [SharedFault(signature=f"GpuLinkFault/{code}", latched=True)]}
    text = shown(status_of(*in_rack(*(held(name, incident=marks) for name in "abc"))), 300, by="domain")
    assert ("its fabric has failed" in text, f"resume --fault {code}" in text) == (True, True)


def test_a_fleet_with_no_domain_says_so():
    assert "None of these nodes is in an NVLink domain" in shown(status_of(healthy_node("a")), by="domain")
