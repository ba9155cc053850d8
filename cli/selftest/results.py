"""The results of `gpugate selftest`. These records are also its JSON, so keys may only be added."""

import time
from typing import Literal

from gpugate.api.findings import Finding, Verdict
from gpugate.api.record import Record
from gpugate.api.speeds import Speeds
from preflight.outcome import CheckOutcome

StepKind = Literal["reader", "search", "check", "confined"]
KERNEL_LOG_STEP = "kernel-log"


class Moment(Record):
    """One line that a check printed, and when."""

    seconds: float  # since the step began
    text: str


class Step(Record):
    """The result of one step of the selftest.

    A step is one of the agent's readers, the search for libraries, a check, or a check that is run again in
    the runner's confinement.
    """

    kind: StepKind
    name: str
    verdict: Verdict | None = None  # None if the step cannot run on this machine
    saw: tuple[str, ...] = ()  # what the step read or tested, or why it did not run
    findings: tuple[Finding, ...] = ()
    seconds: float = 0
    peak_mib: int = 0  # the step's peak memory
    timeout: float | None = None  # the seconds that the settings allow a check
    timeline: tuple[Moment, ...] = ()  # when a check reached each of its parts
    busbw: float | None = None  # the bus bandwidth that an all-reduce reached, in GB/s
    floor: float | None = None  # the minimum bandwidth that was required, in GB/s
    speeds: Speeds | None = None

    @property
    def title(self) -> str:
        return self.name if self.kind in ("reader", "check") else f"{self.kind} {self.name}"


class Timeline:
    """Records each line that a check prints, with its time."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self.moments: list[Moment] = []

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self._started, 2)

    def say(self, text: str) -> None:
        self.moments.append(Moment(seconds=self.seconds, text=text))

    def step(self, kind: StepKind, name: str, outcome: CheckOutcome, timeout: float) -> Step:
        """Returns the step for a check that has just ended."""
        return Step(
            kind=kind,
            name=name,
            verdict=outcome.verdict,
            saw=tuple(moment.text for moment in self.moments),
            findings=outcome.findings,
            seconds=self.seconds,
            timeout=timeout,
            timeline=tuple(self.moments),
            busbw=outcome.busbw,
            floor=outcome.floor,
            speeds=outcome.speeds,
        )
