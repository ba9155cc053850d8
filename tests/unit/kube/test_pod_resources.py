"""The pod-resources decoder, on bytes that gpugate's own encoder did not write.

The answers are those of a real kubelet 1.34.3 in the sandbox, whose devices are simulated.
"""

import json
from collections import Counter
from pathlib import Path

from gpugate.kube.pod_resources import Device, PodDevices, read_offered_devices, read_pod_devices

ANSWERS = json.loads(Path(__file__).with_name("kubelet_answers.json").read_text())
NAMESPACE, GPU = "test-0876db", "nvidia.com/gpu"
# The pod printed these as its NVIDIA_VISIBLE_DEVICES.
GIVEN = ("GPU-b6cc757a-89da-5a82-96f3-c2dfe9de824a", "GPU-3e41639c-c01e-55c9-b1c7-35e401444dd2")


def test_a_pod_has_the_devices_that_its_plugins_gave_it():
    devices = (*(Device("train", GPU, uuid) for uuid in GIVEN), Device("train", "rdma/ib", "32"))

    pods = read_pod_devices(bytes.fromhex(ANSWERS["plugin-list"]))

    assert pods == [PodDevices(NAMESPACE, "h100-train", devices)]


def test_a_pod_has_the_device_that_was_allocated_to_its_claim():
    device = Device("train", "gpu.nvidia.com", "gpu-1", by_dra=True)

    pods = read_pod_devices(bytes.fromhex(ANSWERS["dra-list"]))

    assert pods == [PodDevices(NAMESPACE, "dra-train", (device,))]


def test_a_device_is_offered_whether_or_not_a_pod_has_it():
    offered = read_offered_devices(bytes.fromhex(ANSWERS["plugin-allocatable"]))

    assert Counter(device.kind for device in set(offered)) == {GPU: 8, "rdma/ib": 64}
    assert set(GIVEN) <= {device.id for device in offered}
