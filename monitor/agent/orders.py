"""What the cluster tells the agent, through its Node and its GpuNode."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from pydantic import ValidationError

from gpugate.api.record import Json, Record
from gpugate.api.report import AgentInstructions, Report
from gpugate.config.resources import ResourceNames
from monitor.agent.publish.conditions import own_conditions

log = logging.getLogger(__name__)

R = TypeVar("R", bound=Record)

_UPGRADE_LABEL = "nvidia.com/gpu-driver-upgrade-state"
# In the states before these, a node can wait for days with its jobs still running.
_UPGRADING = ("pod-deletion-required", "drain-required", "pod-restart-required")


@dataclass(frozen=True)
class NodeView:
    conditions: dict[str, Json]
    release_reason: str
    offers_rdma: bool


@dataclass(frozen=True)
class GpuNodeView:
    uid: str
    orders: AgentInstructions
    report: Report


def view_node(node: Json, kinds: ResourceNames) -> NodeView:
    offered = [name for name, amount in node.get("status", {}).get("capacity", {}).items() if amount != "0"]
    reason = release_reason(node["metadata"].get("labels", {}))
    return NodeView(own_conditions(node), reason, any(map(kinds.is_rdma, offered)))


def view_gpunode(gpunode: Json) -> GpuNodeView:
    orders, report = _read(AgentInstructions, gpunode.get("spec")), _read(Report, gpunode.get("status"))
    return GpuNodeView(gpunode["metadata"]["uid"], orders, report)


def release_reason(labels: Mapping[str, str]) -> str:
    """The GPU Operator stops its own clients of the driver by these labels, and cannot stop the agent."""
    if labels.get(_UPGRADE_LABEL) in _UPGRADING:
        return "the GPU Operator is upgrading it"
    if any(
        key.startswith("nvidia.com/gpu.deploy.") and "paused-for-" in value for key, value in labels.items()
    ):
        return "the GPU Operator has paused the driver's clients"
    return ""


def _read(kind: type[R], data: Json | None) -> R:
    try:
        return kind.model_validate(data or {})
    except ValidationError as error:
        log.warning("part of the GpuNode is unreadable", extra={"error": str(error)[:300]})
        return kind()
