"""Turns one reading of the RDMA ports into findings. The agent's watches add comparisons with the past.

A data port is a port that jobs use; see `roles.py`. A parameter named `data` lists the node's data ports.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpugate.api.findings import Finding, Part, Remedy, Verdict
from gpugate.api.names import Condition
from gpugate.config.agent import RdmaSettings
from gpugate.hardware.rdma.reader import ARMED, INIT, Port
from gpugate.hardware.rdma.roles import ignored_ports

_RAILS = 8  # a GPU server's data ports come in sets of eight
_COUNTER_MAXIMUMS = {
    "link_downed": 255,
    "link_error_recovery": 255,
    "symbol_error": 65535,
    "port_rcv_errors": 65535,
    "local_link_integrity_errors": 15,
    "excessive_buffer_overrun_errors": 15,
}


def part_of(port: Port) -> Part:
    return Part(device=port.adapter.name, port=port.number, pci=port.adapter.pci or None)


def port_finding(
    part: Part, code: str, message: str, evidence: str = "", verdict: Verdict = Verdict.UNHEALTHY
) -> Finding:
    """Returns a finding about a port.

    A fault's remedy is to wait: no reboot repairs a cable or a switch, and a port often comes back by itself.
    """
    return Finding(
        code=code,
        verdict=verdict,
        message=message,
        condition=Condition.RDMA_PORT,
        remedy=Remedy.WAIT if verdict is Verdict.UNHEALTHY else Remedy.NONE,
        part=part,
        evidence=evidence,
    )


def judge_copy(ports: Sequence[Port], settings: RdmaSettings) -> list[Finding]:
    """Judges the ports in a saved copy of sysfs, for `gpugate explain`.

    Without history, a port that is down cannot be told from one that was never cabled, so it is no fault.
    """
    ignored = ignored_ports(ports, settings)
    data = [port for port in ports if port.key not in ignored]
    findings = list(judge_count(data, settings))
    for port in ports:
        if port.key in ignored:
            message = f"not judged: {ignored[port.key]}"
            findings.append(port_finding(part_of(port), "PortIgnored", message, verdict=Verdict.HEALTHY))
        else:
            findings += _judge_without_history(port, max(peers_rate(port, data), settings.min_rate_gbps))
    if not any(port.active or port.parked for port in data):
        message = "no data port is active" if ports else "there is no RDMA device with a port here"
        findings.append(port_finding(Part(), "NoActivePorts", message, verdict=Verdict.INCONCLUSIVE))
    return findings


def _judge_without_history(port: Port, expected_rate: float) -> list[Finding]:
    findings = [*judge_port(port, expected_rate=expected_rate), *judge_saturation(port, Verdict.HEALTHY)]
    if findings or port.active:
        return findings
    cause = "its interface is switched off or in a pod" if port.parked else "it may never have been cabled"
    message = f"the port is down; {cause}"
    return [port_finding(part_of(port), "PortUnused", message, port.physical, Verdict.HEALTHY)]


def judge_port(port: Port, *, expected_rate: float) -> Iterator[Finding]:
    """Reports a port that cannot be read, is stuck before ACTIVE, or is slower than expected.

    The caller decides about a port that is down.
    """
    if port.state is None:
        message = "the port's state cannot be read"
        yield port_finding(part_of(port), "PortUnreadable", message, verdict=Verdict.INCONCLUSIVE)
    elif port.state in (INIT, ARMED):
        message = "the link is up, but no subnet manager has configured the port"
        evidence = f"{'INIT' if port.state == INIT else 'ARMED'}, {port.physical}"
        yield port_finding(part_of(port), "PortStuckInInit", message, evidence)
    elif 0 < port.rate_gbps < expected_rate:
        evidence = f"{port.rate_gbps:g} Gb/s, not {expected_rate:g}"
        yield port_finding(part_of(port), "PortSlow", "the port is slower than it should be", evidence)


def judge_saturation(port: Port, verdict: Verdict) -> Iterator[Finding]:
    """Reports error counters that have reached their maximum, at which they stay."""
    if full := [name for name, value in port.counters.items() if value == _COUNTER_MAXIMUMS.get(name)]:
        message = "counters are at their maximum, and show nothing more until they are reset"
        yield port_finding(part_of(port), "CounterSaturated", message, ", ".join(full), verdict)


def judge_count(data: Sequence[Port], settings: RdmaSettings, *, in_pods: int = 0) -> Iterator[Finding]:
    """Reports fewer active data ports than `minActivePorts`.

    `in_pods` counts the ports that the host cannot see at all, because a pod has their adapter.
    """
    # A spare Ethernet port is often switched off, and must not stand in for a data port that is dead.
    usual_kind = [kind for kind, _ in Counter(map(_kind, data)).most_common(1)]
    active = in_pods + sum(port.active or (port.parked and _kind(port) in usual_kind) for port in data)
    if active < settings.min_active_ports and all(port.state is not None for port in data):
        evidence = f"{active} active, not {settings.min_active_ports}"
        yield port_finding(Part(), "TooFewPorts", "too few data ports are active", evidence)


def peers_rate(port: Port, data: Sequence[Port]) -> float:
    """Returns the best rate that a quarter of the ports of this kind reach.

    Taking a quarter keeps a single fast port from making all others look slow.
    """
    rates = sorted(peer.rate_gbps for peer in data if peer.rate_gbps and _kind(peer) == _kind(port))
    return rates[len(rates) * 3 // 4] if rates else 0


def is_lone_dead_port(port: Port, data: Sequence[Port]) -> bool:
    """Says whether a port is the only inactive one in a set of eight.

    Nobody cables just seven of eight ports, so such a port has failed.
    """
    siblings = [other for other in data if other is not port and _kind(other) == _kind(port)]
    return len(siblings) % _RAILS == _RAILS - 1 and all(other.active for other in siblings)


def _kind(port: Port) -> tuple[str, str, str, bool]:
    """Returns a key that is equal for ports that should perform alike.

    The board is part of it, because storage cards often have the data cards' chip on a slower network.
    """
    adapter = port.adapter
    return port.link_layer, adapter.model or adapter.name[:4], adapter.board, "bond" in adapter.name
