"""Runs and judges the single all-reduces, called trials, of which `nccl-loopback` is made."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

from gpugate.api.findings import Finding, Remedy, Verdict, overall
from gpugate.hardware import raw
from gpugate.hardware.nccl.allreduce import all_reduce
from gpugate.hardware.nccl.judge import (
    CUDA_FAILED,
    SLOW,
    is_unexplained,
    judge_measurement,
    most_relevant_errors,
)
from gpugate.hardware.nccl.measurement import MIB, Measurement
from gpugate.hardware.nccl.min_bandwidth import MinBandwidth
from gpugate.hardware.nvml.readings import Gpu
from preflight.nccl_paths import NcclPath
from preflight.partitions import cuda_uuid
from preflight.run import CheckRun
from preflight.worker import Worker, WorkerFailed

# Launched kernels count as hung after this fraction of the check's time-out. The rest of the time is for
# finding the GPU at fault.
_HANG_SHARE = 1 / 6


@dataclass(frozen=True)
class Trial:
    """One all-reduce, with its findings."""

    measurement: Measurement
    minimum: MinBandwidth
    findings: list[Finding]

    @property
    def verdict(self) -> Verdict:
        return overall(self.findings)

    @property
    def is_only_slow(self) -> bool:
        faults = [finding for finding in self.findings if finding.verdict is Verdict.UNHEALTHY]
        return bool(faults) and all(fault.code.endswith(SLOW) for fault in faults)

    @property
    def proves_fault(self) -> bool:
        """Says whether the trial had wrong sums or a hardware error.

        Such a fault counts at once, because a repeat could miss it.
        """
        return self.verdict is Verdict.UNHEALTHY and not self.is_only_slow

    @property
    def failed_unexplained(self) -> bool:
        """Says whether the trial hung, or failed with an error that the environment does not explain."""
        return self.verdict is Verdict.INCONCLUSIVE and is_unexplained(self.measurement)

    def as_cuda_failure(self) -> list[Finding]:
        """Returns the findings as CUDA faults. Call it only for an unexplained failure that has repeated."""
        as_fault = {"code": CUDA_FAILED, "verdict": Verdict.UNHEALTHY, "remedy": Remedy.REBOOT}
        return [finding.model_copy(update=as_fault) for finding in self.findings]

    def __str__(self) -> str:
        return next(finding.message for finding in self.findings if finding.verdict is self.verdict)


class Trials:
    """All-reduces along one path. They share a child process, until one of them fails."""

    def __init__(self, run: CheckRun, path: NcclPath) -> None:
        self._run, self._path = run, path
        self._worker = Worker(path.variables)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.close()

    @property
    def have_time(self) -> bool:
        return self._run.seconds_left > 0

    def drop_variables(self, names: Sequence[str]) -> None:
        """Runs all later trials without these variables."""
        self._worker.close()
        self._worker = Worker({**dict.fromkeys(names), **self._path.variables})

    def of_all(self, gpus: Sequence[Gpu]) -> Trial:
        """Tests the GPUs against the minimum bandwidth for a pod that has just these."""
        measurement = self._measure(gpus)
        return self._judge(measurement, self._path.minimum(gpus, self._worker.log))

    def of_part(self, gpus: Sequence[Gpu], *, by_speed: bool) -> Trial:
        """Tests some of a pod's GPUs. With `by_speed`, they must reach the built-in minimum bandwidth."""
        measurement = self._measure(gpus)
        minimum = self._path.pair_minimum(gpus, self._worker.log) if by_speed else MinBandwidth(None, "")
        return self._judge(measurement, minimum)

    def _measure(self, gpus: Sequence[Gpu]) -> Measurement:
        settings = self._run.request.checks.nccl_loopback
        arguments = (
            [cuda_uuid(gpu) for gpu in gpus],
            settings.size_mib * MIB,
            settings.timeout * _HANG_SHARE,
        )
        try:
            measurement = self._worker.call(all_reduce, *arguments, timeout=self._run.seconds_left)
        except WorkerFailed as error:
            return Measurement(len(gpus), error=str(error), cut_short=True)
        finally:
            raw.keep("nccl.log", self._worker.log)
        raw.keep("nccl.jsonl", json.dumps(asdict(measurement)) + "\n")
        if not measurement.error:
            return measurement
        self._worker.close()  # CUDA's errors persist in a process, so the next trial needs a new one
        # The error names only the last call that failed. Add NCCL's warning, which names the cause.
        warning = "".join(most_relevant_errors(re.findall("NCCL WARN (.*)", self._worker.log), 1))
        if warning in measurement.error:
            return measurement
        return replace(measurement, error=f"{measurement.error} / {warning}")

    def _judge(self, measurement: Measurement, minimum: MinBandwidth) -> Trial:
        findings = judge_measurement(measurement, minimum)
        return Trial(
            measurement, minimum, self._path.review(findings, measurement, minimum, self._worker.log)
        )
