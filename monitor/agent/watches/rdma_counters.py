"""Checks the counters of RDMA ports for flaps and errors, which may come and go between two polls."""

from collections.abc import Iterator

from gpugate.api.findings import Finding, Verdict
from gpugate.api.names import NOTHING_TO_WATCH, Condition
from gpugate.hardware.rdma.judge import judge_saturation, part_of, port_finding
from gpugate.hardware.rdma.reader import CARRIER_CHANGES, Port
from monitor.agent.ledger import Debounce
from monitor.agent.readings import RDMA, PortReading
from monitor.agent.watches.base import Watch, unavailable
from monitor.agent.watches.rates import Rates
from monitor.agent.watches.rdma import port_key

_FLAPPING = "PortFlapping"
_OBSERVED_DROPS = "drops seen"
# Three counters of the same link drops, each with the amount by which one drop raises it. The highest count
# is used, because any counter can be missing or saturated. The last counter is the watch's own.
_DROP_COUNTERS = {"link_downed": 1, CARRIER_CHANGES: 2, _OBSERVED_DROPS: 1}


class PortCounterWatch(Watch[PortReading]):
    """Reports a data port that keeps dropping its link, or whose error counters rise too fast."""

    name = "rdma-counters"
    source = RDMA
    conditions = (Condition.RDMA_PORT,)

    def start(self) -> None:
        self._drops = Rates(self.settings.agent.rdma.flap_window)
        self._errors = Rates(self.settings.agent.rdma.error_window)
        self._previous: dict[str, Port] = {}  # each data port's previous reading, by the port's key
        self._in_use: set[str] = set()  # the ports that have been active since their last expected link drop

    def judge(self, reading: PortReading, now: float) -> Iterator[Finding]:
        data = {port.key: port for port in reading.ports if port.key not in reading.ignored}
        for port in data.values():
            if port.active:
                yield from judge_saturation(port, Verdict.INCONCLUSIVE)
            yield from self._judge_counters(port, now)
        self._previous = data
        self._in_use |= {key for key, port in data.items() if port.active}
        if not data:
            vanished = any(not port.ignored and port.pci not in reading.in_pods for port in self.facts.ports)
            yield unavailable(
                "NoPorts" if vanished else NOTHING_TO_WATCH, "this node shows no RDMA data port"
            )

    def _judge_counters(self, port: Port, now: float) -> Iterator[Finding]:
        """Compares a port with its previous reading, except during a boot or an expected link drop."""
        previous = self._previous.get(port.key)
        # A link drop is expected when the driver reloads, or when the interface moves into or out of a pod.
        if previous is None or previous.adapter != port.adapter or port.parked:
            self._in_use.discard(port.key)
        booting = now - self.facts.boot.time < self.settings.agent.boot_grace
        if booting or previous is None or port.key not in self._in_use:
            self._rebase(port)
        elif self._count_drops(previous, port, now):
            yield from self._judge_drops(port, now)
            self._rebase(port)  # a link drop brings a burst of errors, which must not count as well
        elif previous.active and port.active:
            yield from self._judge_errors(port, now)
        else:
            self._rebase(port)

    def debounce(self, fault: Finding) -> Debounce:
        limits = self.settings.agent.rdma
        window = limits.flap_window if fault.code == _FLAPPING else limits.error_window
        return Debounce(recovery=window, episodic=True)

    def accept(self, fault: Finding) -> None:
        for name in (*_DROP_COUNTERS, *self.settings.agent.rdma.max_errors):
            self._drops.forget((port_key(fault.part), name))
            self._errors.forget((port_key(fault.part), name))

    def _rebase(self, port: Port) -> None:
        """Takes the port's current counters as the starting point, without counting their rise."""
        for name, value in port.counters.items():
            self._drops.rebase((port.key, name), value)
            self._errors.rebase((port.key, name), value)

    def _count_drops(self, previous: Port, port: Port, now: float) -> bool:
        """Records the link drops since the previous reading, and says whether there were any."""
        counted = [name for name in _DROP_COUNTERS if name in port.counters]
        rises = [self._drops.update((port.key, name), port.counters[name], now) for name in counted]
        went_down = previous.active and not port.active and port.state is not None
        if went_down:
            self._drops.add((port.key, _OBSERVED_DROPS), 1, now)
        return went_down or any(rises)

    def _judge_drops(self, port: Port, now: float) -> Iterator[Finding]:
        limits = self.settings.agent.rdma
        drops = max(
            self._drops.total((port.key, name), now) // steps for name, steps in _DROP_COUNTERS.items()
        )
        if drops >= limits.flaps:
            evidence = f"{drops} drops within {limits.flap_window:g} s"
            yield port_finding(part_of(port), _FLAPPING, "the port is flapping", evidence)

    def _judge_errors(self, port: Port, now: float) -> Iterator[Finding]:
        limits = self.settings.agent.rdma
        excesses = []
        for name, limit in limits.max_errors.items():
            if name not in port.counters:
                continue
            rise = self._errors.update((port.key, name), port.counters[name], now)
            total = self._errors.total((port.key, name), now)
            if rise and total > limit:
                excesses.append(f"{name} rose by {total}")
        if excesses:
            evidence = f"{', '.join(excesses)} within {limits.error_window:g} s"
            yield port_finding(part_of(port), "PortErrors", "the port has too many errors", evidence)
