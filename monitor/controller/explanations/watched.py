"""Works out whether a node's GPUs were watched and healthy when a program exited. There is no I/O here.

The agent is gpugate's pod on each GPU node that watches the hardware. The `record` is the node's GpuNode.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gpugate.api import names
from gpugate.api.explanations import FAULT_LAG, REVIEWED_WITHIN
from gpugate.api.record import Json
from gpugate.api.report import UNTRACED_XID_INTERVAL, PodXid
from gpugate.config.root import Settings
from gpugate.kube.events import epoch
from monitor.controller.cache.snapshot import GpuNode, Node, NodeCondition, NodeSnapshot
from monitor.controller.node.causes.fault import raised_conditions

SILENT = "gpugate's agent there was silent"
_PARTLY_WATCHED = "gpugate's agent there could not watch everything"
# These reasons mean that DCGM has reported nothing. NVML and the kernel log are then enough for a verdict.
_DCGM_IS_ABSENT = (names.NOTHING_TO_WATCH, names.DCGM_WARMING_UP, "DcgmUnreachable")


class Agent(NamedTuple):
    """The agent's pod on one node."""

    node: str
    ready: bool
    running_since: float  # 0 while its container is not running


class Window(NamedTuple):
    """The period in which a fault could have caused an exit, by the node's clock. It ends at the exit."""

    start: float
    exit: float


def read_agent(pod: Json) -> Agent | None:
    if not (node := pod["spec"].get("nodeName")):
        return None
    status: Json = next(iter(pod.get("status", {}).get("containerStatuses", ())), {})
    running = status.get("state", {}).get("running", {})
    return Agent(node, bool(status.get("ready")), epoch(running.get("startedAt")))


def doubt(
    node: Node | None,
    record: GpuNode | None,
    agents: tuple[Agent, ...],
    window: Window,
    settings: Settings,
    fault_free: Mapping[str, float],
) -> str:
    """Returns why a node cannot be called watched and healthy throughout `window`, or "" if it can.

    `fault_free` has, for each condition, the time since which it is known to have shown no fault. The
    reason is stored on the pod and read long afterwards, so it is in the past tense.
    """
    if node is None:
        return "the node was gone"
    if not node.managed:
        return "gpugate did not manage the node"
    check = node.conditions.get(names.Condition.PREFLIGHT)
    if raised_conditions(NodeSnapshot(node), settings) or (check and check.status == "True"):
        return "the node had a fault, although gpugate had not traced it to this pod's devices"
    if record and any(echo.at >= window.start for echo in record.echoes):
        return "a GPU there had logged NVLink errors, which a fault on another node can cause"
    if record and any(_may_have_ended_program(xid, window) for xid in record.pod_xids):
        return "a GPU there had a memory error that ends a program, and gpugate could not tell whose"
    if not node.supply.ready:
        return "the node was not Ready"
    if node.supply.withdrawn:
        return "the device plugin there had withdrawn a GPU"
    # One of the agent's pods must be running now, and must have started before the exit.
    if agents and not any(0 < agent.running_since <= window.exit for agent in agents):
        return "gpugate's agent there was not running, or had restarted since"
    doubts = (
        _doubt_of(node, name, window, fault_free.get(name, math.inf)) for name in names.AGENT_CONDITIONS
    )
    return next(filter(None, doubts), "")


def _may_have_ended_program(xid: PodXid, window: Window) -> bool:
    """Says whether an Xid that was traced to no pod can have come while the program ran, and lately."""
    earliest = max(window.start - UNTRACED_XID_INTERVAL, window.exit - REVIEWED_WITHIN)
    return not xid.uid and xid.at >= earliest


def may_show_fault(name: str, condition: NodeCondition) -> bool:
    """Says whether a condition shows a fault, or something from DCGM that the agent cannot judge."""
    if name == names.Condition.DCGM and condition.status == "Unknown":
        return condition.reason not in _DCGM_IS_ABSENT
    return condition.status == "True"


def _doubt_of(node: Node, name: str, window: Window, fault_free_since: float) -> str:
    """Returns why one condition does not show a healthy node throughout `window`, or "" if it does."""
    condition, had_no_fault = node.conditions.get(name), fault_free_since <= window.start
    if condition is None:
        return f"gpugate's agent there had not reported {name}"
    if name == names.Condition.DCGM and had_no_fault and not may_show_fault(name, condition):
        return ""
    if condition.status != "False" and condition.reason != names.NOTHING_TO_WATCH:
        return SILENT if condition.reason == "AgentSilent" else f"{_PARTLY_WATCHED} ({name} was Unknown)"
    if condition.since <= window.start:
        return ""
    if had_no_fault:
        return f"no fault was seen, but {_PARTLY_WATCHED} for some of that time ({name} was Unknown)"
    return f"the node had a fault or was not watched for some of that time ({name} had changed)"


def has_reported_since(record: GpuNode | None, window: Window) -> bool:
    """Says whether the agent has reported so long after the exit that it would have found any cause."""
    return record is not None and record.heartbeat >= window.exit + FAULT_LAG


def is_alive(record: GpuNode | None, agents: tuple[Agent, ...], window: Window, settings: Settings) -> bool:
    """Says whether the agent is ready and its heartbeat is on time, so that it would have reported a fault.

    The heartbeat may be older than the exit, because the agent seldom writes while nothing changes.
    """
    on_time = record is not None and record.heartbeat >= window.exit - settings.agent.heartbeat - FAULT_LAG
    return on_time and any(agent.ready for agent in agents)
