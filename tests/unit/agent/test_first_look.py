"""Hardware that was broken before the agent first saw it, and healthy shapes that look the same."""

import pytest

from gpugate.api.report import Shape
from monitor.agent.host import Host
from sandbox.hardware.faults import fault
from sandbox.hardware.faults.kernel_log import xid_line
from sandbox.hardware.sysfs import write

BOARD = {"gpus": 8, "ports": 8}


@pytest.fixture
def look(new_machine, new_rig):
    def codes(state=None, ports=None, *, usual=None, offers_rdma=False, **hardware):
        machine = new_machine(**(BOARD | hardware))
        machine.set(state or {})
        for index, name in (ports or {}).items():
            fault(name).inject(machine, index)
        codes.rig = rig = new_rig(machine)
        rig.monitor.facts.usual_shape, rig.monitor.facts.offers_rdma = usual and Shape(**usual), offers_rdma
        return set(rig.wait(60).wait(60).codes())

    return codes


@pytest.mark.parametrize(
    ("broken", "code"),
    [
        ({"ports": {5: "port-down"}}, "PortNeverUp"),
        ({"state": {"gpu.3.pcie_width": 4}}, "PcieNeverWide"),
        ({"gpus": 7}, "TooFewGpus"),
        ({"state": {"gpu.link.state": 0}, "model": "a100"}, "NvLinksNeverUp"),
        ({"state": {"gpu.2.link.state": 0}, "model": "a100"}, "NvLinkDown"),
        ({"ports": {1: "port-down", 2: "port-down"}, "usual": {"ports": 8}}, "PortNeverUp"),
        ({"state": {"gpu.pcie_width": 8}, "usual": {"pcie_lanes": 16}}, "PcieNeverWide"),
        ({"gpus": 4, "usual": {"gpus": 8}}, "TooFewGpus"),
        ({"ports": {0: "port-slow"}, "usual": {"ports": 8, "gbps": 3200}}, "PortSlow"),
        ({"ports": {0: "port-init"}, "offers_rdma": True}, "PortStuckInInit"),
    ],
)
def test_it_is_a_fault_beside_its_siblings_or_its_type(look, broken, code):
    assert look(**broken) == {code}


@pytest.mark.parametrize(
    "odd",
    [
        {"ports": {5: "port-down"}, "usual": {"ports": 7}},
        {"ports": dict.fromkeys(range(4), "port-down")},
        {"ports": dict.fromkeys(range(8), "port-init")},
        {"ports": {0: "port-slow"}},
        {"ports": {0: "port-slow"}, "offers_rdma": True, "usual": {"ports": 8, "gbps": 3000}},
        {"ports": {5: "interface-off"}, "fabric": "roce", "usual": {"ports": 8}},
        {"state": {"gpu.link.state": 0}, "gpus": 2, "model": "a100"},
        {"state": {"gpu.link.state": 0}, "model": "a100", "usual": {"gpus": 8}},
        {"state": {"gpu.link.state": 2, "gpu.3.pcie_generation": 1}},
        {"state": {"gpu.3.pcie_width": 8}, "model": "a100-pcie"},
        {"gpus": 7, "model": "l40s"},
    ],
)
def test_a_healthy_odd_shape_raises_nothing(look, odd):
    assert look(**odd) == set()


@pytest.mark.parametrize(
    "broken", [{"ports": {5: "port-down"}}, {"state": {"gpu.3.pcie_width": 4}}, {"gpus": 7}]
)
@pytest.mark.parametrize("accepted", [True, False])
def test_only_accepting_the_hardware_makes_it_the_normal(look, broken, accepted):
    found = look(**broken)

    look.rig.acknowledge(accepted=accepted)
    look.rig.wait(60).restart()

    assert set(look.rig.wait(60).wait(60).codes()) == (set() if accepted else found)


def test_the_report_has_the_nodes_shape(look):
    look(ports={5: "port-down"})

    assert look.rig.report().shape == Shape(gpus=8, nvlinks=18, pcie_lanes=16, ports=7, gbps=2800)


def test_a_fault_that_was_logged_long_before_the_first_start_is_reported_apart(new_machine, new_rig):
    machine = new_machine()
    lines = [xid_line(1, 74, "NVLink: fatal error"), xid_line(2, 13, "an application's")]
    machine.kernel_log.write_text("".join(f"4,{at},2400000000,-;{line}\n" for at, line in enumerate(lines)))

    report = new_rig(machine).wait(1).report()

    assert [(finding.code, finding.part.uuid) for finding in report.earlier_faults] == [
        ("Xid74", machine.uuids()[1])
    ]
    assert report.findings == ()


def test_a_hostengine_is_found_in_whatever_pod_it_runs(tmp_path):
    trie = "  |-- 127.0.0.1\n     /32 host LOCAL\n  |-- 10.4.0.255\n     /32 link BROADCAST\n"
    trie += "  |-- {}\n     /32 host LOCAL\n"
    for pid, name, address in ((7, "dcgm-exporter", "10.4.0.8"), (9, "nv-hostengine", "10.4.0.9")):
        assert Host(tmp_path).engine_ip() == ""
        write(tmp_path / f"proc/{pid}", {"comm": name})
        write(tmp_path / f"proc/{pid}/net", {"fib_trie": trie.format(address)})

    assert Host(tmp_path).engine_ip() == "10.4.0.9"
