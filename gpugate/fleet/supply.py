"""Reads from Nodes, agents' reports and DRA objects the few fields that `capacity` needs to count GPUs."""

import re
import sys
from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.api.report import ReportedGpu
from gpugate.config.lifecycle import ForeignCondition
from gpugate.config.resources import ResourceNames, matches
from gpugate.util.quantity import parse_quantity
from gpugate.util.text import printable

DRA_DRIVER = "gpu.nvidia.com"

# GPU Feature Discovery sets these.
REPLICAS_LABEL = "nvidia.com/gpu.replicas"
_COUNT_LABEL = "nvidia.com/gpu.count"
_PRODUCT_LABEL = "nvidia.com/gpu.product"

_PROFILE = re.compile(r"(?:(\d)c\.)?(\d)g\.\d+gb")  # 3g.20gb, or 1c.3g.20gb for a third of that
_PRODUCT_SUFFIX = re.compile(r"(-MIG-.*|-SHARED)$")
_HOLDS = (names.UNHEALTHY_TAINT, *names.UNVERIFIED_TAINTS)
_CONDITIONS = frozenset(map(str, names.Condition))

DeviceId = tuple[str, str]  # pool and name


class Standing(StrEnum):
    """The health of a node's GPUs, as the capacity figures count it."""

    HEALTHY = "healthy"
    HELD = "held"  # tainted or cordoned by gpugate
    FAULTY = "faulty"  # a fault is active, but the node is not held
    UNKNOWN = "unknown"  # its GPUs cannot be read, or a failed check has no verdict yet


class Offer(NamedTuple):
    """One of a node's extended resources."""

    resource: str
    capacity: int  # this field and the next are in units of the resource, as in the Node's status
    allocatable: int
    slices: int = 0  # compute slices in one unit of a MIG resource; 0 for any other
    shared: bool = False  # a unit is a replica of a shared GPU


class Supply(NamedTuple):
    """What a Node says about its GPUs."""

    standing: Standing = Standing.UNKNOWN
    ready: bool = False
    schedulable: bool = False
    offers: tuple[Offer, ...] = ()
    replicas: int = 0  # this field and the rest come from Node labels, and are 0 or empty without the label
    gpus: int = 0
    product: str = ""
    slices: int = 0  # the compute slices in one unit, if MIG slices are offered under the name of whole GPUs

    @property
    def withdrawn(self) -> int:
        """How many devices the device plugin lists as unhealthy.

        It is 0 unless gpugate sees a healthy node.
        """
        unhealthy = sum(max(0, offer.capacity - offer.allocatable) for offer in self.offers)
        return unhealthy if self.standing is Standing.HEALTHY else 0


class Inventory(NamedTuple):
    """What the agent's report says about the node's GPUs."""

    gpus: int = 0
    mig: int = 0  # how many of them are in MIG mode
    model: str = ""


class Device(NamedTuple):
    """One device of a ResourceSlice. Several devices can be views of one GPU."""

    id: DeviceId
    gpu: str  # identifies the physical GPU, normally by its UUID
    slices: int = 0  # 0 for a whole GPU
    model: str = ""


def read_supply(node: Json, resources: ResourceNames, foreign: Sequence[ForeignCondition]) -> Supply:
    """Reads a Node. `foreign` lists the conditions of other tools that count as faults."""
    labels, spec, status = node["metadata"].get("labels", {}), node.get("spec", {}), node.get("status", {})
    conditions = {condition["type"]: condition["status"] for condition in status.get("conditions", ())}
    ready, product = conditions.get("Ready") == "True", labels.get(_PRODUCT_LABEL, "")
    is_held = names.HELD_LABEL in labels or any(taint["key"] in _HOLDS for taint in spec.get("taints", ()))
    standing = Standing.HELD if is_held else _health(conditions, foreign)
    offers = tuple(
        Offer(
            name,
            capacity=int(parse_quantity(amount)),
            allocatable=int(parse_quantity(status.get("allocatable", {}).get(name))),
            slices=(_slices(name) or 1) if matches(name, resources.mig) else 0,
            shared=matches(name, resources.shared),
        )
        for name, amount in status.get("capacity", {}).items()
        if "/" in name and resources.is_gpu(name)
    )
    return _one_copy(
        Supply(
            standing,
            ready=ready,
            schedulable=ready and not spec.get("unschedulable") and standing is not Standing.HELD,
            offers=offers,
            replicas=_number(labels.get(REPLICAS_LABEL, "")),
            gpus=_number(labels.get(_COUNT_LABEL, "")),
            product=_model(_PRODUCT_SUFFIX.sub("", product)),
            slices=_slices(product),
        )
    )


def _health(conditions: dict[str, str], foreign: Sequence[ForeignCondition]) -> Standing:
    """Judges a node that is not held by the statuses of its conditions."""
    foreign_fault = any(conditions.get(rule.type) == rule.status for rule in foreign)
    if foreign_fault or any(conditions.get(name) == "True" for name in _CONDITIONS):
        return Standing.FAULTY
    if conditions.get("Ready") == "True" and conditions.get(names.Condition.DEVICE) == "False":
        return Standing.HEALTHY
    return Standing.UNKNOWN


@lru_cache(maxsize=256)
def _one_copy(supply: Supply) -> Supply:
    """Returns one shared object for all equal values, since thousands of nodes are alike."""
    return supply


def read_inventory(gpus: Sequence[ReportedGpu]) -> Inventory:
    models = sorted({_model(gpu.model) for gpu in gpus} - {""})  # a lost GPU may have none
    return Inventory(len(gpus), sum(gpu.mig for gpu in gpus), sys.intern("+".join(models)))


def read_slice(resource_slice: Json) -> tuple[str, tuple[Device, ...]] | None:
    """Returns a node's name and GPUs from a ResourceSlice of any API version.

    Returns None if the slice is another driver's, or belongs to no single node.
    """
    spec = resource_slice["spec"]
    if spec["driver"] != DRA_DRIVER or not spec.get("nodeName"):
        return None
    pool = sys.intern(spec["pool"]["name"])
    return sys.intern(spec["nodeName"]), tuple(_device(pool, item) for item in spec.get("devices") or ())


def _device(pool: str, device: Json) -> Device:
    attributes = device.get("basic", device).get("attributes") or {}
    text = {key.rpartition("/")[2]: value.get("string", "") for key, value in attributes.items()}
    return Device(
        (pool, sys.intern(device["name"])),
        gpu=(text.get("parentUUID") or text.get("uuid") or device["name"]).lower(),
        slices=(_slices(text.get("profile", "")) or 1) if text.get("type") == "mig" else 0,
        model=_model(text.get("productName", "")),
    )


def read_claimed(claim: Json) -> tuple[DeviceId, ...] | None:
    """Returns the GPUs that a ResourceClaim keeps from other pods, or None. `adminAccess` keeps no GPU."""
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    taken = [result for result in results if result["driver"] == DRA_DRIVER and not result.get("adminAccess")]
    return tuple((sys.intern(result["pool"]), sys.intern(result["device"])) for result in taken) or None


def _slices(text: str) -> int:
    """Returns the number of compute slices in the MIG profile that the text names, or 0."""
    profile = _PROFILE.search(text)
    return int(profile[1] or profile[2]) if profile else 0


def _number(label: str) -> int:
    return int(label) if label.isdecimal() else 0


def _model(name: str) -> str:
    """Spells a model's name as the Node's product label does.

    The name then stays the same when the agent cannot read it and the label is used instead.
    """
    return sys.intern("-".join(printable(name, 63).split()))
