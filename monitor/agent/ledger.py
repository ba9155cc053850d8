"""Debounces the watches' findings into faults that have a beginning and an end.

A finding is first a *suspicion*. It is *raised* as a fault once it has lasted long enough, and the fault ends
once it has been absent for long enough. A *latched* fault, such as an Xid, is reported only once, so its
absence proves nothing. A reset, a reboot or the controller's acknowledgement ends it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gpugate.api.findings import Finding, Part, Remedy
from gpugate.api.report import Acknowledgement, ReportedFinding
from gpugate.hardware.cures import Cure

_MAX_PARTS_PER_CODE = 32  # so that a flood of findings cannot grow the ledger
_REPAIRS = (Remedy.RESET, Remedy.REBOOT, Remedy.POWER_CYCLE)


@dataclass(frozen=True)
class Debounce:
    """The rules for how one kind of fault begins and ends. Times are in seconds."""

    onset: float = 0  # the finding must last this long to become a fault
    recovery: float = 0  # the fault ends when its part has been read, without the finding, for this long
    latched: bool = False  # the fault is a single event and not a state, so its absence proves nothing
    episodic: bool = False  # it is found only during an episode, and stays active for the recovery time


@dataclass
class _Entry:
    """A suspicion or a fault on one part."""

    finding: Finding
    watch: str  # the name of the watch that found it
    debounce: Debounce
    since: float  # when it was first found
    # The published time of the latest occurrence. It changes only when the fault recurs, because each change
    # causes a write to the API server.
    last_seen: float
    last_found: float  # the time of the latest reading that had the finding
    raised: bool = False  # it is a fault, and no longer a suspicion
    absent_since: float | None = None  # since when readings have lacked the finding; None while they have it
    # A repair has been done. The fault then ends without the recovery time, and finding it again counts as a
    # recurrence.
    repaired: bool = False

    def reported(self) -> ReportedFinding:
        return ReportedFinding(
            **dict(self.finding),
            since=self.since,
            last_seen=self.last_seen,
            watch=self.watch,
            latched=self.debounce.latched,
            episodic=self.debounce.episodic,
        )

    def is_superseded_by(self, finding: Finding) -> bool:
        """Says whether a finding is worse than this one, or is as bad and names the part differently."""
        if finding.remedy is self.finding.remedy:
            return finding.part != self.finding.part
        return finding.remedy.rank > self.finding.remedy.rank

    def is_recurrence(self, debounce: Debounce, now: float) -> bool:
        """Says whether finding this fault again is news that the controller needs."""
        # Report a new episode only after a quarter of the fault's duration so far has passed. A fault that
        # goes on for long then causes fewer and fewer writes.
        is_new_episode = debounce.episodic and now - self.last_seen >= (self.last_seen - self.since) / 4
        return debounce.latched or self.repaired or is_new_episode


class Ledger:
    """Keeps the node's suspicions and faults. The caller supplies the time, and this class does no I/O.

    `revision` rises whenever the result of `faults()` changes.
    """

    def __init__(self) -> None:
        self._entries: dict[tuple[object, ...], _Entry] = {}
        self.revision = 0

    def faults(self) -> list[ReportedFinding]:
        """Returns the active faults, the worst first."""
        raised = (entry.reported() for entry in self._entries.values() if entry.raised)
        return sorted(raised, key=lambda fault: (-fault.remedy.rank, fault.since, fault.key))

    def suspicions(self) -> list[Finding]:
        """Returns the findings that have not yet lasted long enough to be faults."""
        return [entry.finding for entry in self._entries.values() if not entry.raised]

    def restore(self, fault: ReportedFinding, debounce: Debounce) -> None:
        """Adds a fault that was active before the agent restarted."""
        finding = Finding(**{name: getattr(fault, name) for name in Finding.model_fields})
        times = (fault.since, fault.last_seen, fault.last_seen)
        self._entries[_identity(finding)] = _Entry(finding, fault.watch, debounce, *times, raised=True)

    def record(self, watch: str, finding: Finding, debounce: Debounce, now: float) -> None:
        """Records an unhealthy finding, and raises it as a fault once it has lasted for `debounce.onset`."""
        entry = self._entries.get(_identity(finding))
        if entry is None:
            same_code = sum(other.finding.code == finding.code for other in self._entries.values())
            if same_code >= _MAX_PARTS_PER_CODE:
                return
            entry = _Entry(finding, watch, debounce, since=now, last_seen=now, last_found=now)
            self._entries[_identity(finding)] = entry
        if entry.raised:
            # The fault keeps its first evidence unless it is superseded, or every poll would cause a write.
            if entry.is_superseded_by(finding):
                entry.finding, entry.debounce = finding, debounce
                self.revision += 1
            if entry.is_recurrence(debounce, now):
                entry.last_seen = now
                self.revision += 1
        else:
            entry.finding, entry.debounce = finding, debounce
            if now - entry.since >= debounce.onset:
                entry.raised, entry.last_seen = True, now
                self.revision += 1
        entry.last_found, entry.absent_since, entry.repaired = now, None, False

    def sweep(self, watch: str, unreadable: Iterable[Part], now: float) -> None:
        """Ends the watch's entries that its reading at `now` lacks, if they have been absent for long enough.

        A fault on an `unreadable` part does not recover. An empty `Part()` stands for every part.
        """
        unreadable = set(unreadable)
        entries = [entry for entry in self._entries.values() if entry.watch == watch]
        # One fault may be turning into another, and the node must not look healthy in between.
        has_suspicion = any(not entry.raised and entry.last_found == now for entry in entries)
        for entry in entries:
            if entry.last_found != now and _track_absence(
                entry, unreadable, now, has_suspicion=has_suspicion
            ):
                self._remove(entry)

    def cure(self, cure: Cure) -> None:
        """Ends the latched faults that the cure covers."""
        self._drop(lambda entry: entry.debounce.latched and cure.ends(entry.finding))

    def rebooted(self) -> None:
        """Ends the suspicions and the latched faults, except for a latched fault that needs a replacement."""
        self._drop(lambda entry: entry.debounce.latched and entry.finding.remedy is not Remedy.REPLACE)
        self._drop(lambda entry: not entry.raised)
        for entry in self._entries.values():
            entry.repaired = entry.finding.remedy in _REPAIRS

    def acknowledge(self, ack: Acknowledgement) -> list[ReportedFinding]:
        """Applies the controller's acknowledgement, and returns the faults that it covers.

        A latched fault ends at once. Any other fault ends only when a reading no longer has it. A fault that
        has recurred since `ack.through` is not covered.
        """
        entries = [
            entry
            for entry in self._entries.values()
            if entry.raised and entry.finding.key == ack.key and entry.last_seen <= ack.through
        ]
        for entry in entries:
            was_repaired = entry.finding.remedy in _REPAIRS and not ack.waived
            if was_repaired or ack.mended or ack.accepted:
                entry.repaired = True
            if entry.debounce.latched:
                self._remove(entry)
        return [entry.reported() for entry in entries]

    def _drop(self, has_ended: Callable[[_Entry], bool]) -> None:
        for entry in list(filter(has_ended, self._entries.values())):
            self._remove(entry)

    def _remove(self, entry: _Entry) -> None:
        del self._entries[_identity(entry.finding)]
        if entry.raised:
            self.revision += 1


def _track_absence(entry: _Entry, unreadable: set[Part], now: float, *, has_suspicion: bool) -> bool:
    """Notes that a reading did not have the entry's finding, and says whether the entry has now ended."""
    if not entry.raised:
        # A suspicion survives a gap of up to half the onset time. A GPU that keeps throttling cools a little
        # each time, and such a gap must not restart the count.
        return now - entry.last_found >= entry.debounce.onset / 2
    if entry.debounce.latched:
        # A latched fault expires by itself only if its remedy is to wait.
        return entry.finding.remedy is Remedy.WAIT and now - entry.last_seen >= entry.debounce.recovery
    if Part() in unreadable or any(_same_part(part, entry.finding.part) for part in unreadable):
        entry.absent_since = None
        return False
    if entry.absent_since is None:
        entry.absent_since = now
    has_recovered = entry.repaired or now - entry.absent_since >= entry.debounce.recovery
    return has_recovered and not has_suspicion


def _identity(finding: Finding) -> tuple[object, ...]:
    """Returns a fault's key. It prefers the PCI address, since a part's UUID may be learnt only later."""
    return finding.condition, finding.code, finding.part.pci or str(finding.part), finding.part.port


def _same_part(unreadable: Part, faulty: Part) -> bool:
    """Says whether a fault concerns an unreadable part. A fault that names no part concerns all of them."""
    if faulty == Part():
        return True
    if unreadable.pci and faulty.pci:
        return unreadable.pci == faulty.pci
    return str(unreadable) == str(faulty)
