"""Which failures that the runner saw hold the node at once, and what it learns about a pod's neighbours."""

import pytest

from gpugate.api.result import CheckResult
from gpugate.checking.policy import Policies
from gpugate.config.root import Settings
from gpugate.kube.pod_resources import Device, PodDevices
from monitor.runner import tester
from monitor.runner.devices import Devices
from monitor.runner.neighbours import pids_of, share_adapters
from monitor.runner.session import is_proven, variables_for
from sandbox.hardware.sysfs import write

TENANTS = {"variables": {"NCCL_SOCKET_IFNAME": "eth0"}, "network": "/proc/1/ns/net"}


@pytest.mark.parametrize(
    ("code", "remedy", "test", "alone", "proven"),
    [
        ("WrongSums", "reset", TENANTS, False, True),
        ("RdmaWrongSums", "reset", TENANTS, True, True),
        ("WrongSums", "reset", {"variables": {"NCCL_NET_GDR_LEVEL": "SYS"}}, True, True),
        ("WrongSums", "reset", {"variables": {"NCCL_P2P_LEVEL": "SYS"}}, True, False),
        ("RdmaWrongSums", "reset", {"variables": {"NCCL_NET_GDR_LEVEL": "SYS"}}, True, False),
        ("UncorrectedEcc", "reset", TENANTS, True, True),
        ("RdmaPeerWrongSums", "none", {"group": "a gang"}, True, False),
        ("ThermalSlowdown", "wait", {}, True, False),
        ("BandwidthLow", "reset", {}, True, True),
        ("BandwidthLow", "reset", {}, False, False),
        ("BandwidthLow", "reset", TENANTS, True, False),
        ("CudaFailed", "reboot", {}, True, False),
    ],
)
def test_what_the_hardware_reports_needs_no_confirmation(code, remedy, test, alone, proven):
    result = CheckResult(check="nccl-loopback", verdict="unhealthy", code=code, remedy=remedy)
    test = tester.PlannedCheck("nccl-loopback", Policies(Settings()).of(""), Devices(gpus=()), **test)

    assert is_proven(result, test, alone=alone) == proven


def test_the_pods_interface_is_named_only_to_a_check_in_the_pods_network():
    variables = {"NCCL_SOCKET_IFNAME": "bond0", "NCCL_IB_TC": "106"}

    assert variables_for(variables, in_pods_network=True) == variables
    assert variables_for(variables, in_pods_network=False) == {"NCCL_IB_TC": "106"}


def test_a_pods_processes_are_found_under_either_cgroup_driver(tmp_path):
    groups = {
        7: "0::/kubepods/burstable/pod12-ab/c1",
        8: "0::/kubepods.slice/kubepods-pod12_ab.slice/cri-containerd-c2.scope",
        9: "0::/kubepods/burstable/pod34-cd/c3",
    }
    for pid, group in groups.items():
        write(tmp_path / str(pid), {"cgroup": group})

    assert pids_of("12-ab", tmp_path) == (7, 8)


@pytest.mark.parametrize(
    ("kind", "device", "shared"),
    [
        ("rdma/ib", "0000:20:00.0", False),  # an adapter of its own
        ("rdma/ib", "0000:10:00.2", True),  # another virtual function of the same port
        ("rdma/shared", "17", True),  # a token of a plugin that shares all adapters
        ("nvidia.com/gpu", "GPU-1", False),
    ],
)
def test_an_adapter_is_shared_unless_the_other_pods_are_known_to_use_other_ports(
    tmp_path, kind, device, shared
):
    devices = tmp_path / "sys/bus/pci/devices"
    for number, address in enumerate(("0000:10:00.1", "0000:10:00.2", "0000:20:00.0")):
        (devices / address).mkdir(parents=True)
        write(verbs := tmp_path / f"sys/class/infiniband_verbs/uverbs{number}", {"ibdev": f"mlx5_{number}"})
        (verbs / "device").symlink_to(devices / address)
        if address.startswith("0000:10"):
            (devices / address / "physfn").symlink_to("../0000:10:00.0")
    other = PodDevices("team", "other", (Device("main", kind, device),))

    assert share_adapters(["0000:10:00.1"], [other], tmp_path, Settings().resource_names) == shared
