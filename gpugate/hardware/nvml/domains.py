"""Finds a node's NVLink domain: the group of nodes, such as a GB200 rack, whose GPUs share one fabric."""

from collections.abc import Sequence

from gpugate.api.nvlink import Domain
from gpugate.hardware.nccl.topology import BOARD
from gpugate.hardware.nvml.judges import judge_fabric
from gpugate.hardware.nvml.readings import Fabric, Gpu
from gpugate.util.text import printable


def domain_of(gpus: Sequence[Gpu], expected: int, remembered: Domain | None) -> Domain | None:
    """Returns the node's domain, given the GPUs that can be read and how many there should be.

    A GPU that has left the fabric may name no domain, or another clique. So the remembered domain stays
    until every GPU is healthy and all of them agree on something else.
    """
    if expected >= BOARD:  # an HGX board's switches end at its own GPUs, whatever UUID its fabric has
        return None
    found = [_named_by(gpu.fabric) for gpu in gpus]
    agree = len({domain and (domain.uuid, domain.clique) for domain in found}) == 1
    if agree and len(gpus) >= expected and all(map(_is_healthy, gpus)):
        return found[0]
    return remembered or next(filter(None, found), None)


def _named_by(fabric: Fabric | None) -> Domain | None:
    if fabric is None or not fabric.cluster_uuid:
        return None
    chassis = printable(fabric.chassis, 16)
    return Domain(
        uuid=fabric.cluster_uuid, clique=fabric.clique, chassis=chassis, slot=fabric.slot, tray=fabric.tray
    )


def _is_healthy(gpu: Gpu) -> bool:
    return gpu.fabric is not None and not any(judge_fabric(gpu)) and all(link.up for link in gpu.links)
