"""NVLink domains, in which the GPUs of several nodes share one fabric, as in a GB200 rack."""

import re

from pydantic import Field

from gpugate.api.names import Condition
from gpugate.api.record import Record

# The code of a domain's own fault is this prefix, followed by the domain's UUID.
DOMAIN_FAULT_PREFIX = "NvLinkDomain-"
LINK_XIDS = frozenset(f"Xid{number}" for number in (74, *range(144, 151), 155))
_OTHER_LINK_CODES = re.compile(r"(?i:nvlink)|^Fabric|^FatalSxid$")
# These codes say that a GPU or a node is stuck or needs a restart, but not why.
_FABRIC_SYMPTOMS = re.compile(
    r"(Reset|Reboot|Recovery)Required|GpuUnusable|NvmlHung|NodeUnresponsive|Xid(119|120|154)"
)
_WRONG_ANSWER_OR_BAD_MEMORY = re.compile(r"Wrong|Ecc|Remap|Retire|Sram|Memory")


class Domain(Record):
    """A node's place in its NVLink domain."""

    uuid: str = Field(pattern=r"^[0-9a-f-]{36}$")  # NVML calls it the cluster UUID
    clique: int  # the domain's partition. Two GPUs reach each other only if both this and the UUID match
    chassis: str = ""  # the rack's serial number
    slot: int | None = None  # the node's position in the rack, counting the switch trays too
    tray: int | None = None  # the node's position among the compute trays


class Echo(Record):
    """A GPU has begun to log NVLink errors that are not fatal, as it does when a peer's link has died."""

    gpu: str
    xid: int
    at: float


class UnstableLink(Record):
    """A link that keeps recovering from errors while the node's other links do not."""

    gpu: str
    link: int
    at: float  # when the errors were seen, in epoch seconds; updated now and then while they go on

    def __str__(self) -> str:
        return f"NVLink {self.link} of {self.gpu} keeps recovering from errors, unlike its peers"


def is_nvlink_fault(code: str) -> bool:
    """Says whether a fault's code names a link, a switch or the fabric."""
    return code in LINK_XIDS or _OTHER_LINK_CODES.search(code) is not None


def may_come_from_fabric(signature: str) -> bool:
    """Says whether a broken fabric would explain a failure, which is given as condition/code.

    A broken fabric can make a check fail in many ways, but it never causes bad memory or a miscalculation.
    """
    condition, _, code = signature.rpartition("/")
    if condition == Condition.LINK or is_nvlink_fault(code) or _FABRIC_SYMPTOMS.fullmatch(code):
        return True
    return condition == Condition.PREFLIGHT and not _WRONG_ANSWER_OR_BAD_MEMORY.search(code)


def domain_fault_code(uuid: str) -> str:
    return DOMAIN_FAULT_PREFIX + uuid
