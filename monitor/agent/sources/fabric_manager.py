"""Looks for NVIDIA's Fabric Manager among the host's processes."""

from functools import cached_property
from pathlib import Path

from gpugate.config.agent import AgentSettings
from gpugate.util.paths import resolve
from monitor.agent.host import FABRIC_MANAGER_PROCESS, Host, process_name
from monitor.agent.readings import FABRIC_MANAGER, FabricManagerReading
from monitor.agent.sources.base import Source

# A search reads the name of every process, so it runs less often until a Fabric Manager is found.
_SLOW_POLL_FACTOR = 6


class FabricManagerSource(Source):
    name = FABRIC_MANAGER

    def __init__(self, settings: AgentSettings, host: Host) -> None:
        super().__init__(
            interval=settings.nvml.detail_interval * _SLOW_POLL_FACTOR, deadline=settings.read_deadline
        )
        self._settings, self._host = settings.nvml, host
        self._process: Path | None = None

    def read(self) -> FabricManagerReading:
        if self._process and self._is_fabric_manager(self._process):
            return FabricManagerReading(running=True)
        same_name = self._host.processes_named(FABRIC_MANAGER_PROCESS)
        self._process = next(filter(self._is_fabric_manager, same_name), None)
        if self._process:
            self.interval = self._settings.detail_interval
            return FabricManagerReading(running=True)
        return FabricManagerReading(running=False, needed=not same_name and self._has_switches)

    @cached_property
    def _has_switches(self) -> bool:
        return self._host.has_nvswitches()

    def _is_fabric_manager(self, process: Path) -> bool:
        """Says whether a process has the Fabric Manager's name, and runs on the host or in the driver's root.

        The name alone is not enough. Any pod could give a process that name, and then get its node taken out
        of service by ending the process.
        """
        roots = (resolve(self._host.root, name) for name in ("/", *self._settings.driver_roots))
        return process_name(process) == FABRIC_MANAGER_PROCESS and any(
            _is_same_folder(process / "root", root) for root in roots
        )


def _is_same_folder(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:  # the process has ended, or the node has no such folder
        return False
