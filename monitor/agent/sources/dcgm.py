"""Asks the node's DCGM hostengine for its health."""

import os

from gpugate.checking.channel import NODE_IP_VARIABLE
from gpugate.config.root import Settings
from gpugate.hardware.dcgm.health import HealthReader, HealthReading
from monitor.agent.facts import Facts
from monitor.agent.host import Host
from monitor.agent.readings import DCGM
from monitor.agent.sources.base import Source

_INTERVAL_WITHOUT_GPUS = 1.0  # seconds


class DcgmSource(Source):
    name = DCGM

    def __init__(self, settings: Settings, host: Host, facts: Facts, *, read_only: bool) -> None:
        super().__init__(interval=settings.agent.dcgm.interval, deadline=settings.agent.read_deadline)
        node_ip = os.environ.get(NODE_IP_VARIABLE, "")
        self._reader = HealthReader(settings.dcgm, node_ip=node_ip, read_only=read_only)
        self._facts, self._normal_interval, self._host = facts, self.interval, host
        self._needs_engine_ip = any("{engineIP}" in address for address in settings.dcgm.addresses)
        self._last_read_failed = True

    def read(self) -> HealthReading | None:
        """Returns DCGM's health report, or None while no GPU is known.

        A GPU's UUID is needed to tell this node's hostengine from another node's.
        """
        uuids = [gpu.uuid for gpu in self._facts.gpus[:1]]
        self.interval = self._normal_interval if uuids else min(self._normal_interval, _INTERVAL_WITHOUT_GPUS)
        if not uuids:
            return None
        if self._needs_engine_ip and self._last_read_failed:
            self._facts.engine_ip = self._host.engine_ip()
        reading = self._reader.read(uuids, self._facts.engine_ip)
        self._last_read_failed = reading.error is not None
        return reading
