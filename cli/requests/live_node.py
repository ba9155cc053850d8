"""Reads a node's present state for a command, with the same code as the controller."""

from dataclasses import dataclass

from cli.views.installation import if_allowed, installed_settings
from gpugate.api.names import AGENT_CONDITIONS, Condition
from gpugate.api.record import Json
from gpugate.api.stored import open_spec
from gpugate.config.root import Settings
from gpugate.kube.client import NODES, Api
from gpugate.util.errors import GpugateError, InputError
from monitor.controller import pauses
from monitor.controller.cache.read_nodes import read_gpunode, read_node
from monitor.controller.cache.snapshot import NodeSnapshot


@dataclass(frozen=True)
class LiveNode:
    """A node as it is now, and the settings that were used to interpret it."""

    view: NodeSnapshot
    settings: Settings
    knows_settings: bool = True  # false if `settings` are inferred, and not the installed ones

    @property
    def name(self) -> str:
        return self.view.node.name

    def require_known_version(self) -> None:
        """Raises an error if a newer release wrote the GpuNode. The controller leaves such a node alone."""
        if self.view.damage and self.view.damage.newer:
            raise GpugateError(
                f"{self.name} accepts no request from this release of gpugate: {self.view.damage.problem}"
            )


class NodeReader:
    """Reads nodes with the installed settings, or with inferred settings if those cannot be read."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        try:
            self._settings = if_allowed(lambda: installed_settings(api, namespace))
        except GpugateError:  # the settings are in another namespace, or this release cannot read them
            self._settings = None

    @property
    def knows_settings(self) -> bool:
        return self._settings is not None

    def read(self, name: str) -> LiveNode:
        """Reads a Node and its GpuNode. A GpuNode of an earlier Node with the same name is ignored."""
        gpunode = pauses.get_gpunode(self._api, name)
        found = self._api.find(f"{NODES}/{name}")
        if found is None:
            raise InputError(f"the Node {name} has been deleted")
        settings = self._settings or _inferred_settings(found, gpunode)
        node, record = read_node(found, settings), read_gpunode(gpunode)
        if not record.belongs_to(node):
            return LiveNode(NodeSnapshot(node), settings, self.knows_settings)
        spec, damage = open_spec(gpunode.get("spec", {}))
        return LiveNode(NodeSnapshot(node, record, spec, damage), settings, self.knows_settings)


def _inferred_settings(node: Json, gpunode: Json) -> Settings:
    """Returns the default settings, plus a rule for each foreign condition that the GpuNode shows as a fault.

    A foreign condition is a Node condition that another tool sets. A GpuRequest must name those faults too,
    even if the operator may not read the setting `quarantine.conditions`.
    """
    spec, _ = open_spec(gpunode.get("spec", {}))
    recorded = {waiver.condition for waiver in spec.waivers}
    if spec.incident:
        recorded.update(fault.condition for fault in spec.incident.faults)
    recorded -= {*AGENT_CONDITIONS, Condition.PREFLIGHT}
    rules = [
        {"type": condition["type"], "status": condition["status"]}
        for condition in node.get("status", {}).get("conditions", ())
        if condition["type"] in recorded
    ]
    return Settings.model_validate({"quarantine": {"conditions": rules}})
