from gpugate.hardware.nvml.domains import domain_of
from sandbox.hardware.machine import Machine
from tests.unit.selftest.replay import replay_nvml
from tests.unit.selftest.test_selftest import UNCONFINED, selftest

RACK = "7b1c0a52-93de-4f6a-8c11-00d2a4e6f801"


def test_a_capture_has_the_clique_the_tray_and_the_recoveries_but_does_not_identify_the_rack(
    tmp_path, monkeypatch
):
    machine, folder = Machine.create(tmp_path / "node", model="gb200", gpus=2, ports=0), tmp_path / "saved"
    machine.join_domain(RACK, tray=12, clique=7)
    machine.set({"gpu.1.link.7.successful_recoveries": 505})
    selftest(machine, "--save", folder, wrapper=UNCONFINED)

    gpus = replay_nvml(folder, monkeypatch).gpus
    domain = domain_of(gpus, 2, None)
    assert (domain.clique, domain.tray, gpus[1].links[7].recovery_events) == (7, 12, 505)
    assert domain.uuid != RACK
    assert machine.state()["chassis"] not in (folder / "nvml.jsonl").read_text()
