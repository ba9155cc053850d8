"""Finds the driver in which the kernel crashed or locked up, from the stack trace that follows the report.

The wordings are those of Linux on x86 and arm64. Some kernel messages begin with the name of a process, so
each pattern that leads to blame is anchored, and needs more than the 15 characters of such a name.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from gpugate.hardware.kernel_log import policy
from gpugate.hardware.kernel_log.policy import LineMatch, LinePolicy

# A soft lock-up is first reported after 20 s. Busy hosts recover from short ones, as when a driver unpins
# much memory, so only one of this length is a fault.
SOFT_LOCKUP_FAULT_SECONDS = 120
# How many functions at the top of a trace count. A driver is blamed if it was running, or if it called the
# kernel function that was running, such as kfree or a spin lock. Further down a trace, an adapter's driver
# has merely delivered a packet on which other code failed.
MAX_DEPTH = 4
# A hard lock-up is reported once, after about 10 s. A second one on the same CPU within this many seconds is
# a fault.
HARD_LOCKUP_WINDOW = 3600
_MAX_REPORT_LINES = 200
_MAX_TRACKED_LOCKUPS = 1024
_REPEAT_SLACK = 15  # seconds: the watchdog's own period, and a margin

_EXCEPTION = (
    r"(?:Oops|Internal error|(?:segment-related )?general protection fault|invalid opcode|divide error"
    r"|double fault|stack segment|stack guard page)"
)
_CRASH = re.compile(
    rf"{_EXCEPTION}[^\[\n]*: [0-9a-f]{{4,16}} \[#\d+\](?:$| +(?:PREEMPT|SMP|(?:NO)?PTI))"
    r"|BUG: (?:kernel NULL pointer dereference|unable to handle|(?:\w+ )?stack guard page was hit)"
    r"|Unable to handle kernel |kernel BUG at \S+:\d+!",
    re.IGNORECASE,
)
_WATCHDOG = r"(?:(?:NMI )?watchdog: (?:CPU\d+: )?)?"
_SOFT_LOCKUP = re.compile(
    rf"{_WATCHDOG}BUG: soft lockup - CPU#(?P<cpu>\d{{1,5}}) stuck for (?P<seconds>\d{{1,10}})s!(?P<task>.*)",
    re.IGNORECASE,
)
_HARD_LOCKUP = re.compile(
    rf"{_WATCHDOG}Watchdog detected hard LOCKUP on cpu (?P<cpu>\d{{1,5}})", re.IGNORECASE
)
_PANIC = re.compile(r"Kernel panic - not syncing: Hard LOCKUP", re.IGNORECASE)
_HUNG_TASK = re.compile(r"INFO: task .{1,30} blocked for more than \d+ seconds", re.IGNORECASE)
# The end of a report, or the start of one that is no crash.
_END = re.compile(
    r"-+\[ (?:end trace|cut here)|</TASK>|WARNING: (?:CPU: \d|(?:at )?\S+\.[ch]:\d+ )"
    r"|BUG: (?:scheduling while atomic|sleeping function)|(?:rcu: )?INFO: rcu_",
    re.IGNORECASE,
)
# A trace has each of these lines once, so a second one belongs to another report.
_LANDMARK = re.compile(r"(?P<task>CPU: \d+ (?:UID: \d+ )?PID: )|(?P<trace>Call Trace:)", re.IGNORECASE)
# A line with `?` before the name is a leftover on the stack and no caller, and so does not match.
_FRAME = re.compile(
    r"(?:R?IP: (?:0010:)?|pc : |lr : |<(?:IRQ|EOI)> +)?(?:\[<[0-9a-f]+>\] +)*"
    r"(?P<function>[\w.]+)\+0x[0-9a-f]+/0x[0-9a-f]+(?: \[(?P<module>\w+)(?: [0-9a-f]+)?\])?(?: \([A-Z]+\))?$",
    re.IGNORECASE,
)


class _Kind(Enum):
    CRASH = auto()
    LOCKUP = auto()
    FIRST_HARD_LOCKUP = auto()
    STALL = auto()


@dataclass
class _Report:
    """The kernel's report of one crash or lock-up, while its lines are still coming."""

    kind: _Kind
    heading: str
    lines: int = 0
    functions: set[str] = field(default_factory=set)  # a set, as arm64 prints the first two frames twice
    landmarks: set[str | None] = field(default_factory=set)


def is_part_of_a_trace(text: str) -> bool:
    """Says whether the text has the form of a line in the kernel's report of a crash or a lock-up."""
    patterns = (_CRASH, _SOFT_LOCKUP, _HARD_LOCKUP, _PANIC, _HUNG_TASK, _END, _LANDMARK, _FRAME)
    return any(pattern.match(text) for pattern in patterns)


class StackTraces:
    """Follows the kernel's reports, and blames a module near the top of a report's stack.

    Give it the messages in order. A report also lists all loaded modules, which blames none of them.
    """

    def __init__(self) -> None:
        self._report: _Report | None = None
        # By CPU and task: when the soft lock-up began, and when it was last reported.
        self._lockups: dict[tuple[str, str], tuple[float, float]] = {}
        self._hard_lockups: dict[str, float] = {}  # by CPU, when it was last reported
        # The fault to report if the last hard lock-up turns into a kernel panic.
        self._on_panic: LineMatch | None = None

    def feed(self, text: str, uptime: float | None) -> Iterator[LineMatch]:
        text = text.strip()
        if self._on_panic and _PANIC.match(text):
            yield self._on_panic
        if kind := self._kind_of_report(text, uptime):
            self._report, self._on_panic = _Report(kind, text), None
        elif self._report:
            yield from self._continue_report(self._report, text)

    def _continue_report(self, report: _Report, text: str) -> Iterator[LineMatch]:
        """Takes the next line of a report.

        The blame is decided at the first frame that is in a module, or else at frame number `MAX_DEPTH`.
        """
        report.lines += 1
        if _END.match(text) or report.lines > _MAX_REPORT_LINES:
            self._report = None
        elif landmark := _LANDMARK.match(text):
            if landmark.lastgroup in report.landmarks:
                self._report = None
            report.landmarks.add(landmark.lastgroup)
        elif frame := _FRAME.match(text):
            report.functions.add(frame["function"])
            if frame["module"] or len(report.functions) >= MAX_DEPTH:
                self._report = None
                yield from self._blame(report, (frame["module"] or "").lower(), text)

    def _blame(self, report: _Report, module: str, frame: str) -> Iterator[LineMatch]:
        evidence = f"{report.heading} ... {frame}"
        if line := _policy_for(report.kind, module):
            yield LineMatch(line, evidence=evidence)
        if report.kind is _Kind.FIRST_HARD_LOCKUP and (line := _policy_for(_Kind.LOCKUP, module)):
            self._on_panic = LineMatch(line, evidence=evidence)

    def _kind_of_report(self, text: str, uptime: float | None) -> _Kind | None:
        """Returns the kind of report that this line begins, or None if it begins none."""
        if _CRASH.match(text):
            return _Kind.CRASH
        if lockup := _SOFT_LOCKUP.match(text):
            return (
                _Kind.LOCKUP if self._duration(lockup, uptime) >= SOFT_LOCKUP_FAULT_SECONDS else _Kind.STALL
            )
        if lockup := _HARD_LOCKUP.match(text):
            return _Kind.LOCKUP if self._is_repeat(lockup["cpu"], uptime or 0) else _Kind.FIRST_HARD_LOCKUP
        return _Kind.STALL if _HUNG_TASK.match(text) else None

    def _is_repeat(self, cpu: str, uptime: float) -> bool:
        """Notes a hard lock-up, and says whether this CPU had one shortly before."""
        earlier = self._hard_lockups.get(cpu)
        self._hard_lockups[cpu] = uptime
        return earlier is not None and 0 <= uptime - earlier <= HARD_LOCKUP_WINDOW

    def _duration(self, lockup: re.Match[str], uptime: float | None) -> float:
        """Returns how long the CPU has been stuck. Older kernels count from zero again after each report."""
        seconds = int(lockup["seconds"])
        if uptime is None:
            return seconds
        key = lockup["cpu"], lockup["task"]
        began, reported = self._lockups.pop(key, (uptime - seconds, uptime))
        # If this report does not closely follow the last one, a new lock-up has begun.
        if not 0 <= uptime - reported <= seconds + _REPEAT_SLACK:
            began = uptime - seconds
        self._lockups[key] = began, uptime
        if len(self._lockups) > _MAX_TRACKED_LOCKUPS:
            del self._lockups[next(iter(self._lockups))]
        return max(seconds, uptime - began)


def _policy_for(kind: _Kind, module: str) -> LinePolicy | None:
    """Returns the policy for a report that blames this kernel module. The module "" is the kernel itself."""
    if module in policy.GPU_MODULES:
        crash, lockup = policy.GPU_DRIVER_CRASH, policy.GPU_DRIVER_LOCKUP
    elif module in policy.ADAPTER_MODULES:
        crash, lockup = policy.ADAPTER_DRIVER_CRASH, policy.ADAPTER_DRIVER_LOCKUP
    elif kind is _Kind.STALL:
        return None
    else:
        return policy.OTHER_VENDOR_ERROR if module in policy.OTHER_GPU_MODULES else policy.OTHER_KERNEL_ERROR
    return {_Kind.CRASH: crash, _Kind.LOCKUP: lockup}.get(kind, policy.DRIVER_STALL)
