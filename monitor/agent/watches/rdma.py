"""Checks for RDMA ports that are down, stuck, slow or gone. This watch also keeps the inventory of ports.

A *data port* is one that jobs use. `hardware/rdma/roles.py` tells those from the others, which are ignored.
"""

from collections.abc import Iterator

from gpugate.api.findings import Finding, Part, Verdict
from gpugate.api.names import NOTHING_TO_WATCH, Condition
from gpugate.api.report import ReportedPort
from gpugate.hardware.rdma.judge import (
    is_lone_dead_port,
    judge_count,
    judge_port,
    part_of,
    peers_rate,
    port_finding,
)
from gpugate.hardware.rdma.reader import DOWN, Port
from gpugate.hardware.rdma.roles import exclusion
from monitor.agent.ledger import Debounce
from monitor.agent.readings import RDMA, PortReading
from monitor.agent.watches.base import Watch, as_warning, unavailable

_ACCEPTED = "/accepted"  # the suffix of the baseline's key for a port whose state an operator has accepted


def port_key(port: Part | ReportedPort) -> str:
    """Returns the same key as `Port.key`, for a port that is known from a finding or from the inventory."""
    return f"{port.pci or port.device}/{port.port}"


class PortWatch(Watch[PortReading]):
    """Compares each data port with its own past, the node's other ports, and other nodes of the same type.

    The watch's baseline (its saved memory) has the best rate of each data port that has ever been active, in
    Gb/s. A port in the baseline is therefore known to be cabled.
    """

    name = "rdma"
    source = RDMA
    conditions = (Condition.RDMA_PORT,)

    def start(self) -> None:
        self._active_in: dict[str, str] = {}  # the id of the boot in which each port was last active
        self._drivers: dict[str, str] = {}  # each adapter's kernel driver, by PCI address
        # When each port lost its driver; kept until it is active again.
        self._unloaded_at: dict[str, float] = {}

    def judge(self, reading: PortReading, now: float) -> Iterator[Finding]:
        data = [port for port in reading.ports if port.key not in reading.ignored]
        absent = self._update_inventory(reading, data)
        gone = [port for port in absent if port.pci not in reading.in_pods]
        findings = [finding for port in data for finding in self._judge_against_past(port)]
        findings += self._judge_against_peers(data)
        if self._driver_unloaded(reading, gone):
            self._unloaded_at |= dict.fromkeys(map(port_key, gone), now)
            yield unavailable("RdmaDriverNotLoaded", "the adapters are there, but their driver shows no port")
        else:
            findings += [_vanished(port, reading) for port in gone]
            findings += judge_count(data, self.settings.agent.rdma, in_pods=len(absent) - len(gone))
        for finding in findings:
            yield self._unless_training(finding, now)
        if not gone and _is_unused(data, findings):
            yield unavailable(NOTHING_TO_WATCH, "this node has no RDMA data port in use")

    def _unless_training(self, finding: Finding, now: float) -> Finding:
        """Makes a fault inconclusive while its port may still be coming up."""
        if finding.verdict is Verdict.UNHEALTHY and self._is_training(finding.part, now):
            message = "the port is still coming up"
            return port_finding(finding.part, "PortsTraining", message, verdict=Verdict.INCONCLUSIVE)
        return finding

    def debounce(self, fault: Finding) -> Debounce:
        return Debounce(self.settings.agent.rdma.debounce, self.settings.agent.rdma.recovery)

    def accept(self, fault: Finding) -> None:
        if fault.part.device:
            self.baseline.pop(port_key(fault.part), None)
            self.baseline[port_key(fault.part) + _ACCEPTED] = 1

    def _driver_unloaded(self, reading: PortReading, gone: list[ReportedPort]) -> bool:
        """Says whether the ports are gone only because their driver was unloaded.

        Their adapters are then still on the bus, and their driver shows no port at all. Another vendor's
        adapter may keep its ports meanwhile.
        """
        self._drivers |= {port.adapter.pci: port.adapter.driver for port in reading.ports}
        working_drivers = {port.adapter.driver for port in reading.ports}
        return bool(gone) and all(
            port.pci in reading.idle_functions
            and not any(self._drivers.get(port.pci, driver) == driver for driver in working_drivers)
            for port in gone
        )

    def _is_training(self, part: Part, now: float) -> bool:
        """Says whether a port has not been active yet since a recent boot or a recent load of its driver."""
        key, grace = port_key(part), self.settings.agent.boot_grace
        reloading = {port for port, unloaded_at in self._unloaded_at.items() if now - unloaded_at < grace}
        if key in reloading or (reloading and not part.device):  # a fault with no device concerns all ports
            return True
        return now - self.facts.boot.time < grace and self._active_in.get(key) != self.facts.boot.id

    def _judge_against_past(self, port: Port) -> Iterator[Finding]:
        """Reports a port that is worse than it has been, or that cannot be read."""
        has_been_active = port.key in self.baseline
        if self._is_accepted(port) and not has_been_active:
            return
        if has_been_active or port.state is None:
            expected = max(self.baseline.get(port.key, 0), self.settings.agent.rdma.min_rate_gbps)
            yield from judge_port(port, expected_rate=expected)
        if has_been_active and _is_down(port):
            yield port_finding(part_of(port), "PortDown", "the port is down", port.physical)

    def _is_accepted(self, port: Port) -> bool:
        return port.key + _ACCEPTED in self.baseline

    def shape(self) -> dict[str, float]:
        rates = [rate for key, rate in self.baseline.copy().items() if not key.endswith(_ACCEPTED)]
        return {"ports": len(rates), "gbps": sum(rates)}

    def _judge_against_peers(self, data: list[Port]) -> Iterator[Finding]:
        """Reports ports that have always been down, stuck or slow, and so have no better past to go by.

        The node may have been built that way. A comparison with other nodes of its type shows whether it is a
        fault.
        """
        too_few, too_slow = self._compare_with_type(data)
        self.uneven = False
        for port in data:
            if port.state is None or self._is_accepted(port):
                continue
            if port.key in self.baseline:
                # The port runs at the best rate that it has ever had, and is still slower than its peers.
                if port.rate_gbps == self.baseline[port.key] < peers_rate(port, data):
                    yield from self._judge_weak_port(port, data, unlike_type=too_slow)
            elif _is_down(port):
                yield from self._judge_never_up(port, data, unlike_type=too_few)
            else:
                yield from self._judge_weak_port(port, data, unlike_type=too_few)

    def _compare_with_type(self, data: list[Port]) -> tuple[bool, bool]:
        """Says whether the node has fewer ports than others of its type, and whether its ports are slower."""
        usual = self.facts.usual_shape
        if usual is None:
            return False, False
        own = self.shape()
        # Ports that have never been active are not counted as missing if they are `parked` (switched off, or
        # in a pod), or if an operator has accepted them.
        excused = sum(
            port.key not in self.baseline and (port.parked or self._is_accepted(port)) for port in data
        )
        return own["ports"] + excused < usual.ports, own["ports"] == usual.ports and own["gbps"] < usual.gbps

    def _judge_never_up(self, port: Port, data: list[Port], *, unlike_type: bool) -> Iterator[Finding]:
        usual, is_lone = self.facts.usual_shape, is_lone_dead_port(port, data)
        if is_lone:
            self.uneven = True
        if unlike_type or (is_lone and usual is None):
            active = self.shape()["ports"]
            evidence = f"{active:g} ports are active, not {usual.ports if usual else active + 1:g}"
            yield port_finding(part_of(port), "PortNeverUp", "the port has never come up", evidence)

    def _judge_weak_port(self, port: Port, data: list[Port], *, unlike_type: bool) -> Iterator[Finding]:
        """Reports a port that is stuck, or slower than its siblings.

        That is a fault if other nodes of the type do better. Without such nodes, it is a fault if the
        Node offers RDMA to pods. Otherwise it is a warning.
        """
        is_fault = unlike_type or (self.facts.usual_shape is None and self.facts.offers_rdma)
        for finding in judge_port(port, expected_rate=peers_rate(port, data)):
            self.uneven = True
            yield finding if is_fault else as_warning(finding)

    def _update_inventory(self, reading: PortReading, data: list[Port]) -> list[ReportedPort]:
        """Updates the inventory, and returns the data ports that were in use and are no longer there."""
        self._update_baseline(reading, data)
        adapters = self.facts.spare_adapters | {port.adapter.pci for port in reading.ports}
        self.facts.spare_adapters = adapters - {port.adapter.pci for port in data}
        absent = self._absent_ports(reading, data)
        present = [_inventory_entry(port, reading.ignored.get(port.key, "")) for port in reading.ports]
        self.facts.ports = (*present, *absent)
        self.facts.ports_read = True
        return absent

    def _update_baseline(self, reading: PortReading, data: list[Port]) -> None:
        for port in data:
            if port.active:
                self.baseline[port.key] = max(self.baseline.get(port.key, 0), port.rate_gbps)
                self._active_in[port.key] = self.facts.boot.id
                self._unloaded_at.pop(port.key, None)
        for key in reading.ignored:
            self.baseline.pop(key, None)

    def _absent_ports(self, reading: PortReading, data: list[Port]) -> list[ReportedPort]:
        present = {port.key for port in reading.ports}
        absent = [
            port.model_copy(update={"active": False, "rate_gbps": 0.0})
            for port in self.facts.ports
            if port_key(port) in self.baseline
            and port_key(port) not in present
            and reading.idle_functions.get(port.pci) != "vfio-pci"  # passed through to a virtual machine
            and not exclusion(port.device, port.pci, self.settings.agent.rdma)
        ]
        # A cloud machine can come back with its adapters at other addresses, so new ports offset lost ones.
        new_ports = {port.key for port in data} - {port_key(port) for port in self.facts.ports}
        return absent[len(new_ports) :]


def _is_down(port: Port) -> bool:
    """Says whether a port is down, unless that is only because its interface is switched off or in a pod."""
    return port.state is not None and port.state <= DOWN and not port.parked


def _is_unused(data: list[Port], findings: list[Finding]) -> bool:
    """Says whether no data port is active, and nothing suggests that one should be."""
    only_warnings = all(finding.verdict is Verdict.HEALTHY for finding in findings)
    return only_warnings and not any(port.active for port in data)


def _vanished(port: ReportedPort, reading: PortReading) -> Finding:
    part = Part(device=port.device, port=port.port, pci=port.pci or None)
    evidence = "on the PCI bus, with no port" if port.pci in reading.idle_functions else ""
    return port_finding(part, "PortVanished", "the adapter has vanished", evidence)


def _inventory_entry(port: Port, ignored: str) -> ReportedPort:
    return ReportedPort(
        device=port.adapter.name,
        port=port.number,
        pci=port.adapter.pci,
        model=port.adapter.model,
        link_layer=port.link_layer,
        rate_gbps=port.rate_gbps,
        active=port.active,
        ignored=ignored,
    )
