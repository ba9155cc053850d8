"""Extracts what the agent needs from its Node and its GpuNode. The informers cache only these views."""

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
# In the earlier states of an upgrade, a node can wait for days with its jobs still running.
_UPGRADING = ("pod-deletion-required", "drain-required", "pod-restart-required")


@dataclass(frozen=True)
class NodeView:
    """The parts of the Node that the agent uses."""

    conditions: dict[str, Json]  # only the conditions that the agent writes, by type
    release_reason: str  # why the GPU Operator needs the agent to close NVML; empty if it does not
    offers_rdma: bool  # the Node's capacity includes an RDMA resource


@dataclass(frozen=True)
class GpuNodeView:
    """The parts of the GpuNode that the agent uses: the controller's instructions and the last report."""

    uid: str
    instructions: AgentInstructions
    report: Report


def view_node(node: Json, kinds: ResourceNames) -> NodeView:
    offered = [name for name, amount in node.get("status", {}).get("capacity", {}).items() if amount != "0"]
    reason = release_reason(node["metadata"].get("labels", {}))
    return NodeView(own_conditions(node), reason, any(map(kinds.is_rdma, offered)))


def view_gpunode(gpunode: Json) -> GpuNodeView:
    return GpuNodeView(
        uid=gpunode["metadata"]["uid"],
        instructions=_parse_or_default(AgentInstructions, gpunode.get("spec")),
        report=_parse_or_default(Report, gpunode.get("status")),
    )


def release_reason(labels: Mapping[str, str]) -> str:
    """Returns why the GPU Operator needs the agent to release the driver, or "".

    The GPU Operator stops its own clients of the driver through these Node labels. It cannot stop the agent,
    so the agent follows the labels too.
    """
    if labels.get(_UPGRADE_LABEL) in _UPGRADING:
        return "the GPU Operator is upgrading the driver"
    if any(
        key.startswith("nvidia.com/gpu.deploy.") and "paused-for-" in value for key, value in labels.items()
    ):
        return "the GPU Operator has paused the driver's clients"
    return ""


def _parse_or_default(kind: type[R], data: Json | None) -> R:
    try:
        return kind.model_validate(data or {})
    except ValidationError as error:
        log.warning("part of the GpuNode is unreadable", extra={"error": str(error)[:300]})
        return kind()
