"""From the kubelet's answer to a pod's own GPUs and adapters."""

import json
from base64 import b64encode

import pytest

from gpugate.config.resources import ResourceNames
from gpugate.kube.pod_resources import Device, PodDevices, read_pod_devices
from gpugate.kube.protobuf import encode
from gpugate.util.errors import GpugateError
from monitor.agent.device_ids import driver_gpus
from monitor.agent.host import Host
from monitor.runner.devices import devices_of
from monitor.runner.driver import DriverLinks
from monitor.runner.pods import PendingPod
from sandbox.hardware.machine import Machine
from sandbox.hardware.sysfs import adapter_address, gpu_address

GPU, DRA = "nvidia.com/gpu", "gpu.nvidia.com"
UUID = "GPU-00000000-1111-2222-3333-444444444444"
POD = PendingPod("team", "train", "uid", (), frozenset({"app"}), False, ())


@pytest.fixture
def machine(tmp_path):
    return Machine.create(tmp_path / "node")


def resolve(machine, *devices, others=(), known=None):
    listed = [PodDevices("team", "train", devices), *others]
    gpus = driver_gpus(machine.root, known or {})
    return devices_of(POD, POD.apps, listed, host_root=machine.root, gpus=gpus, kinds=ResourceNames())


@pytest.mark.parametrize(
    ("kind", "spelling", "shared"),
    [
        (GPU, "{uuid}", False),
        (GPU, "{uuid}::3", True),
        (GPU, "nvidia{minor}", False),
        (GPU, "nvidia{minor}/gi2", True),
        (GPU, "nvidia{minor}/vgpu0", True),
        (DRA, "gpu-{minor}", False),
        (DRA, "gpu-{minor}-mig-1g.10gb-19-0", True),
    ],
)
def test_each_kind_of_id_leads_to_its_gpu_and_no_other(machine, kind, spelling, shared):
    uuids, minor = machine.uuids(), machine.minor(2)
    own = Device("app", kind, spelling.format(uuid=uuids[2], minor=minor), by_dra=kind == DRA)
    neighbour = PodDevices("other", "train", (Device("app", GPU, uuids[4]),))

    found = resolve(machine, own, Device("sidecar", GPU, uuids[3]), others=[neighbour])

    assert (found.gpus, found.shared, found.files) == ((uuids[2],), shared, (f"nvidia{minor}",))


def test_a_lost_gpu_that_no_longer_tells_its_uuid_is_known_from_the_agent(machine):
    information = machine.root / f"proc/driver/nvidia/gpus/{gpu_address(0)}/information"
    information.write_text("GPU UUID: \t GPU-????????-????\nDevice Minor: \t 1\n")

    assert resolve(machine, Device("app", GPU, "nvidia1"), known={gpu_address(0): UUID}).gpus == (UUID,)


@pytest.mark.parametrize(
    ("devices", "twin", "words"),
    [
        ((), False, "no GPU"),
        ((Device("app", GPU, f"{UUID}-3"),), False, "not a GPU"),
        ((Device("app", GPU, "7"),), False, "not a GPU"),
        ((), True, "2 pods of this name"),
    ],
)
def test_it_never_guesses(machine, devices, twin, words):
    with pytest.raises(GpugateError, match=words):
        resolve(machine, *devices, others=[PodDevices("team", "train", ())] * twin)


@pytest.mark.parametrize(
    ("device", "adapters"),
    [
        (Device("app", "nvidia.com/hostdev", adapter_address(3)), [3]),
        (Device("app", "vpc.amazonaws.com/efa", "mlx5_4"), [4]),
        (Device("app", "dra.net", "pci-0001-15-00-0", by_dra=True), [5]),
        (Device("app", "rdma/shared", "17"), []),
    ],
)
def test_an_adapter_is_found_by_its_address_or_name(machine, device, adapters):
    found = resolve(machine, Device("app", GPU, UUID), device)

    assert (found.wants_rdma, found.adapters) == (True, tuple(map(adapter_address, adapters)))


def test_a_shared_plugins_token_stands_for_the_files_that_it_granted_this_pod(machine):
    def entry(uid, name):
        granted = encode(3, encode(1, f"/dev/infiniband/{name}"))
        return {"PodUID": uid, "ContainerName": "app", "AllocResp": b64encode(granted).decode()}

    checkpoint = machine.root / "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
    checkpoint.parent.mkdir(parents=True)
    entries = [entry("uid", "uverbs1"), entry("another", "uverbs2")]
    checkpoint.write_text(json.dumps({"Data": {"PodDeviceEntries": entries}}))

    found = resolve(machine, Device("app", GPU, UUID), Device("app", "rdma/shared", "17"))

    assert (found.adapters, found.files) == (
        (adapter_address(1),),
        ("infiniband/uverbs1", "infiniband/rdma_cm"),
    )


def test_the_kubelets_answer_is_read_past_fields_that_are_not_needed():
    cpus, claim = b"\x18\x96\x01", encode(5, encode(4, encode(2, DRA), encode(4, "gpu-0")))
    app = encode(
        3, encode(1, "app"), cpus, encode(2, encode(1, GPU), encode(2, "a" * 200), encode(2, "b")), claim
    )

    [pod] = read_pod_devices(encode(1, encode(1, "train"), encode(2, "team"), app))

    assert (pod.namespace, pod.name, [device.id for device in pod.devices]) == (
        "team",
        "train",
        ["a" * 200, "b", "gpu-0"],
    )


def test_only_the_drivers_own_libraries_are_linked_and_an_upgrade_is_followed(machine, tmp_path):
    (machine.libraries / "libc.so.6").touch()
    (machine.libraries / "libcuda.so").symlink_to("/usr/lib64/libcuda.so.1")
    (folder := tmp_path / "links").mkdir()
    links = DriverLinks(Host(machine.root), ["/run/nvidia/driver"], folder)

    before = links.refresh()
    assert (folder / "libcuda.so").readlink() == machine.libraries / "libcuda.so.1"
    (machine.libraries / "libcuda.so").unlink()
    machine.reinstall_driver()

    assert links.refresh().version != before.version
    assert {link.name for link in folder.iterdir()} == {"libcuda.so.1", "libnvidia-ml.so.1"}
