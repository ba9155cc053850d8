import errno
import os

import pytest

from gpugate.api.names import Condition
from gpugate.hardware.rdma import reader
from sandbox.hardware.faults.ports import DOWN
from sandbox.hardware.sysfs import adapter_address, increase, write

RDMA = Condition.RDMA_PORT
ROUTES = "Iface Destination Gateway Flags RefCnt Use Metric Mask\n{} 00000000 0100000A 0003 0 0 0 00000000"


@pytest.fixture
def new_rig(new_rig):
    """With no driver, since no GPU is needed and NVML is most of a test's time."""

    def make(*machine, agent=None, **hardware):
        return new_rig(*machine, agent={"nvml": {"driverRoots": []}, **(agent or {})}, **hardware)

    return make


@pytest.mark.parametrize(
    ("fabric", "name", "code"),
    [
        ("roce", "port-down", "PortDown"),
        ("roce", "port-slow", "PortSlow"),
        ("roce", "flapping-port", "PortFlapping"),
        ("roce", "port-bounce", None),
        ("efa", "port-vanished", "PortVanished"),
    ],
)
def test_roce_and_efa_are_watched_too(new_rig, fabric, name, code):
    rig = new_rig(fabric=fabric).poll()
    assert rig.status(RDMA) == "False"

    assert rig.inject(name).wait(30).codes() == ([code] if code else [])


def test_an_efa_command_that_never_completes_is_a_fault(new_rig):
    rig = new_rig(fabric="efa")
    counters = rig.machine.sysfs.infiniband / "efa_1/hw_counters"
    write(counters, {"no_completion_cmds": 0})
    rig.poll()

    increase(counters / "no_completion_cmds", 1)

    assert rig.poll().codes() == ["PortErrors"]


def test_an_uncabled_port_is_no_fault_until_it_has_been_in_use(new_rig):
    rig = new_rig().inject("port-down").wait(1000)
    assert rig.inject("flapping-port").poll().status(RDMA) == "False"

    assert rig.clear("port-down").poll().inject("port-down").wait(30).codes() == ["PortDown"]


def test_fewer_active_ports_than_configured_catches_a_port_that_was_always_dead(new_rig):
    rig = new_rig(agent={"rdma": {"minActivePorts": 4}}).inject("port-down").wait(30)
    assert rig.codes() == ["TooFewPorts"]

    assert rig.clear("port-down").wait(30).codes() == []


def test_ports_that_all_slow_down_together_are_told_by_their_past(rig):
    for index in range(4):
        rig.inject("port-slow", index)

    assert rig.wait(30).codes() == ["PortSlow"] * 4


def virtual(machine):
    (machine.sysfs.function(adapter_address(2)) / "physfn").symlink_to("../parent")


def switch_manager(machine):
    (machine.sysfs.function(adapter_address(2)) / "vpd").write_bytes(b"\x82\x00SMDL=SW_MNG\x00")


def default_route(machine):
    write(machine.root / "proc/1/net", {"route": ROUTES.format("eth2")})


def bonded_default_route(machine):
    write(machine.root / "proc/1/net", {"route": ROUTES.format("bond0")})
    write(machine.root / "sys/class/net/bond0", {"lower_eth2": ""})


def far_from_gpus(machine):
    write(machine.sysfs.function(adapter_address(2)), {"numa_node": 3})


@pytest.mark.parametrize(
    "mark", [virtual, switch_manager, default_route, bonded_default_route, far_from_gpus]
)
def test_a_port_that_carries_no_data_is_never_judged(new_machine, new_rig, mark):
    machine = new_machine(fabric="roce")
    mark(machine)
    rig = new_rig(machine).poll()

    for name in ("port-slow", "flapping-port", "mlx5-dead", "port-down"):
        assert rig.inject(name).wait(100).status(RDMA) == "False"
    assert [bool(port.ignored) for port in rig.report().ports] == [False, False, True, False]
    assert rig.inject("port-vanished").wait(100).status(RDMA) == "False"


@pytest.mark.parametrize("choice", [{"devices": ["mlx5_[01]"]}, {"ignoreDevices": ["MLX5_3", "0001:12:*"]}])
def test_the_settings_choose_the_data_ports(new_rig, choice):
    rig = new_rig(agent={"rdma": choice}).poll()

    for index in (1, 2, 3):
        rig.inject("port-down", index)

    assert [finding.part.device for finding in rig.wait(30).faults()] == ["mlx5_1"]


def test_one_bounce_with_its_burst_of_errors_is_no_fault(rig):
    rig.inject("port-down").inject("port-bounce").inject("port-errors").poll(5).poll(5)
    rig.inject("port-errors").clear("port-down")

    assert rig.wait(100).codes() == []


def test_drops_that_are_far_apart_are_no_flapping(rig):
    for _ in range(6):
        rig.inject("port-bounce").poll(1000)

    assert rig.codes() == []


def test_a_saturated_counter_is_unknown_and_flapping_is_still_seen(new_rig):
    rig = new_rig()
    write(rig.machine.sysfs.port(2) / "counters", {"link_downed": 255, "symbol_error": 65535})
    assert rig.wait(100).codes() == []
    assert (rig.status(RDMA), rig.reason(RDMA)) == ("Unknown", "CounterSaturated")

    for _ in range(3):
        rig.inject("port-down").poll(5).clear("port-down").poll(5)
    assert rig.codes() == ["PortFlapping"]


def test_a_counter_that_is_reset_or_has_no_value_raises_nothing(new_rig):
    rig = new_rig()
    for value in (200, 0, "N/A (no PMA)", 0):
        write(rig.machine.sysfs.port(2) / "counters", {"link_downed": value, "symbol_error": value})
        assert rig.poll().status(RDMA) == "False"


def test_a_counter_that_firmware_restricts_is_read_only_once(new_rig, monkeypatch):
    attempts, read = [], reader._read

    def restricted(path):
        if not path.endswith("mlx5_2/ports/1/counters/symbol_error"):
            return read(path)
        attempts.append(path)
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    monkeypatch.setattr(reader, "_read", restricted)

    assert new_rig().poll().poll().poll().status(RDMA) == "False"
    assert len(attempts) == 1


def test_ports_get_time_to_come_up_after_a_boot(rig):
    rig.reboot(uptime=10)
    write(rig.machine.sysfs.port(0), DOWN)
    rig.inject("port-init")

    assert (rig.wait(200).status(RDMA), rig.reason(RDMA)) == ("Unknown", "PortsTraining")
    assert rig.poll(100).poll(30).codes() == ["PortDown", "PortStuckInInit"]


def test_a_reload_of_the_driver_is_unknown_and_no_fault(rig):
    for link in list(rig.machine.sysfs.infiniband.iterdir()):
        link.unlink()
    assert (rig.wait(1000).status(RDMA), rig.reason(RDMA)) == ("Unknown", "RdmaDriverNotLoaded")

    rig.machine.restore()
    assert rig.poll().status(RDMA) == "False"


def test_a_node_with_no_rdma_says_so(new_rig):
    rig = new_rig(ports=0).poll()

    assert (rig.status(RDMA), rig.reason(RDMA)) == ("Unknown", "NothingToWatch")
    assert not any(watch.applicable for watch in rig.report().watches if watch.name.startswith("rdma"))


@pytest.mark.parametrize("name", ["port-down", "port-init", "port-slow", "port-vanished", "flapping-port"])
def test_a_release_accepts_the_port_as_it_is(rig, name):
    assert rig.inject(name).wait(30).codes()

    rig.acknowledge()
    assert rig.poll().codes()
    rig.acknowledge(accepted=True)
    assert rig.poll().codes() == []
    assert rig.wait(100).status(RDMA) == "False"


def test_an_accepted_port_is_watched_again_once_it_has_worked(rig):
    rig.inject("port-down").wait(30).acknowledge(accepted=True)

    rig.poll().clear("port-down").poll().inject("port-down")

    assert rig.wait(30).codes() == ["PortDown"]


def test_adapters_that_come_back_at_other_addresses_have_not_vanished(rig):
    for index in range(4):
        rig.machine.sysfs.remove_adapter(index)
        rig.machine.sysfs.add_adapter(index + 4)
    rig.reboot()

    assert rig.wait(100).status(RDMA) == "False"


PARKED = ["interface-off", "interface-in-pod", "adapter-in-pod"]


@pytest.mark.parametrize("name", PARKED)
@pytest.mark.parametrize("indices", [[2], range(4)], ids=["one", "all"])
def test_a_roce_interface_that_jobs_take_and_give_back_is_no_fault(new_rig, name, indices):
    rig = new_rig(fabric="roce", agent={"rdma": {"minActivePorts": 4}}).poll()

    for _ in range(4):
        for index in indices:
            rig.inject(name, index)
        assert rig.wait(100).codes() == []
        assert all(
            watch.armed or not watch.applicable for watch in rig.report().watches if "rdma" in watch.name
        )
        for index in indices:
            rig.clear(name, index)
        assert rig.wait(10).status(RDMA) == "False"

    assert "PortDown" in rig.inject("port-down").wait(30).codes()


@pytest.mark.parametrize("name", PARKED)
def test_an_infiniband_port_is_not_excused_by_its_interface(rig, name):
    assert rig.inject(name).inject("port-down").wait(30).codes() == ["PortDown"]


def test_a_roce_adapter_that_loses_only_its_port_has_vanished(new_rig):
    rig = new_rig(fabric="roce").poll()

    (rig.machine.sysfs.infiniband / "mlx5_2").unlink()

    assert rig.wait(30).codes() == ["PortVanished"]


def test_a_spare_ethernet_port_that_is_switched_off_does_not_make_up_for_a_dead_port(new_rig):
    rig = new_rig(agent={"rdma": {"minActivePorts": 4}}).inject("port-down")
    rig.machine.sysfs.add_adapter(4, fabric="roce")
    write(rig.machine.sysfs.port(4), DOWN)
    write(rig.machine.sysfs.function(adapter_address(4)) / "net/eth4", {"flags": "0x1002"})

    assert rig.wait(30).codes() == ["TooFewPorts"]
