"""The `nvml` check: what the driver already knows about the pod's GPUs."""

import time
from collections.abc import Iterator

from gpugate.api.findings import Finding, Part, Remedy, Verdict, overall
from gpugate.api.names import NVML, Condition
from gpugate.hardware.nvml.judges import judge_library, judge_snapshot
from gpugate.hardware.nvml.readings import Snapshot
from preflight.gpus import check_idle, describe, given_count, given_uuids, own_snapshot
from preflight.run import CheckRun, NotTested

_POLL_INTERVAL = 0.3
# These findings say that a GPU lacks a signal, for example because ECC is off. They count as healthy, because
# the check would otherwise always be inconclusive on such a GPU.
_NOT_OFFERED = ("EccUnavailable", "NoThermalLimit", "NoClockEvents")


def check(run: CheckRun) -> None:
    snapshot = _read_until_settled(run)
    run.say(f"Testing: the driver's view of {describe(snapshot.gpus) or 'the GPUs'}")
    run.gpus = given_uuids() or [gpu.uuid for gpu in snapshot.gpus if gpu.uuid]
    unlisted = [uuid for uuid in run.gpus if uuid not in {gpu.uuid for gpu in snapshot.gpus}]
    findings = _judge_gpus(snapshot, unlisted)
    if not judge_library(snapshot):
        findings += _judge_count(run, snapshot, unlisted)
    # A GPU that answers shows that the test can pass here, so a missing GPU needs no other baseline.
    run.record(run.test_id(NVML, "status"), findings, has_own_baseline=bool(snapshot.gpus))
    unshared = run.request.node.whole or run.request.has_whole_node
    if unshared and overall(run.findings) is Verdict.HEALTHY:
        check_idle(run, snapshot.gpus)


def _judge_gpus(snapshot: Snapshot, unlisted: list[str]) -> list[Finding]:
    """Judges NVML's readings.

    A lost GPU no longer tells its UUID. Its fault gets the UUID of one of the pod's GPUs that NVML did not
    list, which is then removed from `unlisted`.
    """
    findings = []
    for finding in judge_snapshot(snapshot):
        if finding.code in _NOT_OFFERED:
            finding = finding.model_copy(update={"verdict": Verdict.HEALTHY})
        elif finding.verdict is Verdict.UNHEALTHY and finding.part == Part() and unlisted and snapshot.gpus:
            finding = finding.model_copy(update={"part": Part(uuid=unlisted.pop(0))})
        findings.append(finding)
    return findings


def _read_until_settled(run: CheckRun) -> Snapshot:
    """Reads NVML again until no GPU is slowed down, or until a slowdown has lasted long enough to count.

    NVML shows only the present instant. The agent waits for the same time before it reports a slowdown.
    """
    started, request = time.monotonic(), run.request
    while True:
        snapshot = own_snapshot(run)
        debounces = [
            request.power_debounce if finding.condition is Condition.POWER else request.heat_debounce
            for finding in judge_snapshot(snapshot)
            if finding.remedy is Remedy.WAIT
        ]
        if time.monotonic() - started >= min(debounces, default=0):
            return snapshot
        if run.seconds_left < 3 * _POLL_INTERVAL:
            raise NotTested(
                "TimedOut", "a GPU is slowed down, and the check's deadline is too short to tell for how long"
            )
        time.sleep(_POLL_INTERVAL)


def _judge_count(run: CheckRun, snapshot: Snapshot, unlisted: list[str]) -> Iterator[Finding]:
    """Judges whether the container sees as many GPUs as it should."""
    seen, given = len(snapshot.gpus), given_count()
    asked = run.request.gpus or given or seen
    # Replicas or slices of one GPU appear as a single GPU, so the container may rightly see fewer GPUs than
    # it asked for.
    sliced = run.request.shared or any(gpu.mig for gpu in snapshot.gpus)
    expected = min(asked, given or (seen if sliced else asked))
    if seen >= expected:
        shares = f", which hold the {asked} shares that the pod asked for" if seen < asked else ""
        yield Finding(code="GpusPresent", verdict=Verdict.HEALTHY, message=f"GPUs present: {seen}{shares}")
        return
    for part in [Part(uuid=uuid) for uuid in unlisted] or [Part()]:
        yield Finding(
            code="GpuMissing",
            verdict=Verdict.UNHEALTHY,
            message=f"the container sees {seen} of its {expected} GPUs",
            condition=Condition.DEVICE,
            remedy=Remedy.REBOOT,
            part=part,
        )
