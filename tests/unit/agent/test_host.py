import pytest

from gpugate.api.names import Condition
from gpugate.config.agent import NvmlSettings
from monitor.agent.host import Host, link_device_nodes, resolve
from sandbox.hardware.sysfs import gpu_address, write

ROOTS = NvmlSettings().driver_roots


@pytest.mark.parametrize(
    ("folder", "link"),
    [
        ("run/nvidia/driver/usr/lib", "/usr/lib/libnvidia-ml.so.580"),
        ("home/kubernetes/bin/nvidia/lib64", "/home/kubernetes/bin/nvidia/lib64/libnvidia-ml.so.580"),
        ("usr/lib64", "/usr/lib64/libnvidia-ml.so.580"),
        ("usr/lib64", "../lib64/libnvidia-ml.so.580"),
    ],
)
def test_nvml_is_loaded_from_wherever_the_host_has_it_without_the_hosts_libc(new_rig, folder, link):
    rig = new_rig()
    place = rig.machine.root / folder
    place.parent.mkdir(parents=True, exist_ok=True)
    rig.machine.libraries.rename(place)
    (place / "libnvidia-ml.so.1").rename(place / "libnvidia-ml.so.580")
    (place / "libnvidia-ml.so.1").symlink_to(link)
    (place / "libc.so.6").write_text("of another distribution")

    assert rig.poll().status(Condition.DEVICE) == "False"


def test_links_neither_leave_the_root_nor_loop(tmp_path):
    (tmp_path / "up").symlink_to("../../../etc")
    (tmp_path / "loop").symlink_to("/loop")

    assert resolve(tmp_path, "/up/hostname") == tmp_path / "etc/hostname"
    assert not resolve(tmp_path, "loop/file").is_file()
    assert Host(tmp_path).find_driver(ROOTS) is None


def test_device_nodes_that_appeared_later_are_linked_in(tmp_path):
    host, own = tmp_path / "host", tmp_path / "own"
    write(host, {"nvidia-notes": "no device"})
    write(own, {"nvidia0": "the container's own"})
    for name in ("nvidiactl", "nvidia0", "tty"):
        (host / name).symlink_to("/dev/null")
    (own / "nvidiactl").symlink_to("/gone/with/the/old/driver")

    link_device_nodes([host], own)

    assert {node.name: node.is_char_device() for node in own.iterdir()} == {
        "nvidia0": False,
        "nvidiactl": True,
    }


def test_only_gpus_count_on_the_bus(new_machine):
    machine = new_machine(gpus=5)
    switch, console, virtual, unprobed = (machine.sysfs.function(gpu_address(index)) for index in range(4))
    write(switch, {"class": "0x068000"})
    write(console, {"class": "0x030000"})
    (console / "driver").unlink()
    (virtual / "physfn").symlink_to("../parent")
    (unprobed / "driver").unlink()

    assert [gpu.pci for gpu in Host(machine.root).bus_gpus()] == [gpu_address(3), gpu_address(4)]


def test_the_library_path_is_the_last_resort(new_rig, monkeypatch):
    rig = new_rig(agent={"nvml": {"driverRoots": ["/nowhere"]}})
    assert rig.poll().reason(Condition.DEVICE) == "DriverNotLoaded"

    monkeypatch.setenv("LD_LIBRARY_PATH", str(rig.machine.libraries))
    assert rig.poll().status(Condition.DEVICE) == "False"
