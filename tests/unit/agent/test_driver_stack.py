"""A dead Fabric Manager and a mismatched driver are faults, and nothing that only looks like one is."""

import shutil

import pytest

from gpugate.api.names import Condition
from gpugate.util.errors import InputError
from monitor.agent.state import State
from sandbox.hardware.fabric_manager import start_fabric_manager, stop_fabric_manager
from sandbox.hardware.sysfs import write

DEVICE, LINK = Condition.DEVICE, Condition.LINK
DEAD, MISMATCH = "fabric-manager-dead", "driver-mismatch"
OLD, NEW = "580.95.05", "580.105.08"
DAY = 86_400


def add_process(machine, root):
    """Starts a process that has the Fabric Manager's name, with this folder as its root."""
    root.mkdir(parents=True, exist_ok=True)
    process = machine.root / "proc/777"
    write(process, {"comm": "nv-fabricmanage"})
    (process / "root").symlink_to(root)
    return process


def watch(rig, name):
    return next(watch for watch in rig.report().watches if watch.name == name)


@pytest.mark.parametrize("model", ["a100", "h100", "b200"])
def test_a_dead_fabric_manager_is_a_fault_although_the_gpus_show_none(new_rig, model):
    rig = new_rig(model=model).poll()
    assert rig.status(LINK) == "False"

    assert rig.inject(DEAD).wait(44).codes() == []
    rig.poll(2)

    assert rig.codes() == ["FabricManagerDown"]
    assert (rig.status(LINK), rig.faults()[0].remedy) == ("True", "none")
    assert rig.clear(DEAD).wait(29).status(LINK) == "True"
    assert rig.poll(2).status(LINK) == "False"


def test_a_fabric_manager_on_the_host_counts_too(new_rig, new_machine):
    machine = new_machine()
    stop_fabric_manager(machine.root)
    process = add_process(machine, machine.root)
    rig = new_rig(machine).poll()

    shutil.rmtree(process)

    assert rig.wait(60).codes() == ["FabricManagerDown"]


@pytest.mark.parametrize(("name", "condition"), [(DEAD, LINK), (MISMATCH, DEVICE)])
def test_the_fault_has_the_sites_remedy_outlives_the_agent_and_ends_with_a_reboot(new_rig, name, condition):
    rig = new_rig(agent={"driverStack": {"remedy": "reboot"}}).poll()
    rig.inject(name).restart()  # before the agent has noticed

    assert [fault.remedy for fault in rig.wait(2000).faults()] == ["reboot"]
    rig.restart()
    assert rig.wait(DAY).status(condition) == "True"

    rig.reboot()
    assert rig.poll().status(condition) == "False"


def test_the_fault_outlives_the_agents_file(rig):
    report = rig.inject(DEAD).wait(60).report()

    rig.stop()
    rig.start(State(report=report))  # as from the GpuNode, which has no baselines

    assert rig.wait(DAY).codes() == ["FabricManagerDown"]


def test_restarts_of_the_service_are_no_fault(rig):
    for _ in range(5):
        assert rig.inject(DEAD).wait(30).faults() == ()
        assert rig.clear(DEAD).wait(60).status(LINK) == "False"


def test_a_service_that_keeps_crashing_is_a_fault(rig):
    for _ in range(4):
        rig.inject(DEAD).poll(10)
        rig.clear(DEAD).poll(10)

    assert rig.codes() == ["FabricManagerDown"]


@pytest.mark.parametrize("cause", ["upgrade", "reset", "unloaded", "boot"])
def test_the_fabric_manager_gets_time_to_start_with_the_driver(rig, cause):
    if cause == "boot":
        rig.reboot(uptime=10)
    stop_fabric_manager(rig.machine.root)
    if cause == "unloaded":
        assert rig.inject("driver-unloaded").wait(DAY).faults() == ()
        rig.clear("driver-unloaded")
    elif cause != "boot":
        rig.loops.nvml.release(cause)
        assert rig.wait(DAY).faults() == ()
        rig.loops.nvml.release("")

    assert rig.wait(250).faults() == ()
    assert (rig.status(LINK), rig.reason(LINK)) == ("Unknown", "FabricManagerStarting")
    assert rig.wait(60).poll(60).codes() == ["FabricManagerDown"]  # it never came back
    start_fabric_manager(rig.machine.root, "h100")
    assert rig.wait(60).status(LINK) == "False"


@pytest.mark.parametrize("model", ["l40s", "a100-pcie", "h100"])
def test_a_node_that_shows_no_fabric_manager_is_healthy(new_rig, new_machine, model):
    machine = new_machine(model=model)
    stop_fabric_manager(machine.root)  # an H100 in a cloud whose hypervisor runs it
    rig = new_rig(machine).wait(DAY)

    assert (rig.faults(), rig.warnings, rig.status(LINK)) == ((), [], "False")
    assert not watch(rig, "fabric-manager").applicable
    with pytest.raises(InputError, match="no Fabric Manager runs"):
        rig.inject(DEAD)


def test_switches_with_no_fabric_manager_from_the_first_look_are_only_a_warning(new_rig, new_machine):
    machine = new_machine()
    stop_fabric_manager(machine.root)
    write(machine.root / "sys/bus/pci/devices/0000:05:00.0", {"vendor": "0x10de", "class": "0x068000"})

    rig = new_rig(machine).wait(DAY)

    assert (rig.faults(), {warning.code for warning in rig.warnings}) == ((), {"NoFabricManager"})


def test_a_pods_process_of_the_same_name_holds_no_node(new_rig, tmp_path):
    rig = new_rig(model="l40s")
    process = add_process(rig.machine, tmp_path / "image")
    rig.wait(DAY)

    shutil.rmtree(process)

    assert rig.wait(DAY).faults() == ()


def test_a_pods_process_of_the_same_name_hides_no_fault(rig, tmp_path):
    add_process(rig.machine, tmp_path / "image")

    assert rig.inject(DEAD).wait(60).codes() == ["FabricManagerDown"]


def test_an_operator_can_say_that_the_node_now_has_no_fabric_manager(rig):
    rig.inject(DEAD).wait(60).acknowledge()
    assert rig.wait(60).status(LINK) == "True"

    rig.acknowledge(accepted=True)
    rig.poll().restart()

    assert rig.wait(DAY).status(LINK) == "False"


def test_a_mismatch_is_unknown_for_as_long_as_an_upgrade_may_take(rig):
    rig.inject(MISMATCH).wait(1799)
    assert (rig.status(DEVICE), rig.reason(DEVICE)) == ("Unknown", "DriverNotLoaded")

    assert (rig.poll(2).status(DEVICE), rig.reason(DEVICE)) == ("True", "DriverMismatch")
    assert rig.clear(MISMATCH).inject("driver-unloaded").wait(DAY).codes() == ["DriverMismatch"]
    assert rig.clear("driver-unloaded").poll().status(DEVICE) == "False"


def test_an_upgrade_by_the_gpu_operator_may_take_any_time(rig):
    rig.inject(MISMATCH).wait(60)
    rig.loops.nvml.release("the GPU Operator is upgrading the driver")

    assert rig.wait(DAY).faults() == ()
    rig.loops.nvml.release("")
    assert rig.wait(60).faults() == ()


def install(machine, folder, version, *, works):
    """Puts a versioned NVML into a folder. The stand-in reads the state that lies beside it."""
    folder.mkdir(parents=True, exist_ok=True)
    state = (machine.libraries / "machine.state").read_text()
    (folder / "machine.state").write_text(state + ("" if works else "driver.error=18\n"))
    write(machine.root / "sys/module/nvidia", {"version": OLD})
    return shutil.copy(machine.libraries / "libnvidia-ml.so.1", folder / f"libnvidia-ml.so.{version}")


def link(machine, folder, library):
    path = machine.root / folder / "libnvidia-ml.so.1"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(f"/{library.relative_to(machine.root)}")


def test_the_agent_follows_the_link_to_a_new_library_although_its_own_still_works(new_rig, new_machine):
    machine = new_machine()
    link(machine, "usr/lib64", install(machine, machine.root / "opt/old", OLD, works=True))
    rig = new_rig(machine, agent={"nvml": {"driverRoots": ["/"]}}).poll()
    assert rig.status(DEVICE) == "False"

    link(machine, "usr/lib64", install(machine, machine.root / "opt/new", NEW, works=False))

    (fault,) = rig.wait(2000).faults()
    assert fault.evidence.endswith(f"kernel module {OLD}, library {NEW}")


def test_a_leftover_library_beside_the_right_one_holds_no_node(new_rig, new_machine):
    machine = new_machine()
    link(machine, "usr/lib", install(machine, machine.root / "opt/old", OLD, works=True))
    rig = new_rig(machine, agent={"nvml": {"driverRoots": ["/"]}}).poll()

    link(machine, "usr/lib64", install(machine, machine.root / "opt/new", NEW, works=False))

    assert (rig.wait(DAY).faults(), rig.status(DEVICE)) == ((), "Unknown")


def test_a_library_that_has_never_worked_for_the_agent_holds_no_node(new_rig):
    rig = new_rig().inject(MISMATCH).wait(DAY)

    assert (rig.faults(), rig.status(DEVICE)) == ((), "Unknown")


def test_a_library_in_a_pods_image_holds_no_node(rig):
    rig.machine.log(
        f"NVRM: API mismatch: the client has the version {NEW}, but\n"
        f"NVRM: this kernel module has the version {OLD}.  Please\n"
        "NVRM: make sure that this kernel module and all NVIDIA driver\n"
        "NVRM: components have the same version."
    )

    assert (rig.wait(DAY).faults(), rig.status(DEVICE)) == ((), "False")
