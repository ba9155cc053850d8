"""Tests single GPUs and pairs of them, to find the part that made an all-reduce fail."""

from collections.abc import Mapping, Sequence
from itertools import islice

from gpugate.api.findings import Finding, Verdict
from gpugate.hardware.nccl.blame import Pair, blame, pairs, settled
from gpugate.hardware.nccl.topology import usable_nvlinks
from gpugate.hardware.nvml.judges import part_of
from gpugate.hardware.nvml.readings import Gpu
from preflight.nccl_trials import Trial, Trials

# A pair is slow if it reaches less than this fraction of the best pair with as many NVLinks, even if it meets
# its minimum bandwidth.
_SHARE_OF_BEST = 0.5

Suspects = list[tuple[Gpu | None, str]]  # each GPU at fault, or None if none can be named, and the reason


def try_pairs(
    trials: Trials, gpus: Sequence[Gpu], *, by_speed: bool, limit: int | None = None
) -> dict[Pair, bool]:
    """Returns whether each tested pair is healthy. It stops once further pairs would add nothing.

    A pair is two positions in `gpus`. With `by_speed`, a slow pair is unhealthy too. `limit` is the most
    pairs to test.
    """
    results: dict[Pair, Trial] = {}
    healthy: dict[Pair, bool] = {}
    for pair in islice(pairs(len(gpus)), limit):
        if not trials.have_time or settled(healthy, len(gpus)):
            break
        trial = trials.of_part(_gpus_of(gpus, pair), by_speed=by_speed)
        if trial.is_only_slow:  # a pair counts as slow only if it is slow twice
            trial = trials.of_part(_gpus_of(gpus, pair), by_speed=by_speed)
        if trial.verdict is not Verdict.INCONCLUSIVE:
            results[pair] = trial
        healthy = {
            tested: result.verdict is Verdict.HEALTHY
            and not (by_speed and _is_behind_others(gpus, tested, results))
            for tested, result in results.items()
        }
    return healthy


def _gpus_of(gpus: Sequence[Gpu], pair: Pair) -> list[Gpu]:
    return [gpus[position] for position in pair]


def _is_behind_others(gpus: Sequence[Gpu], pair: Pair, results: Mapping[Pair, Trial]) -> bool:
    """Says whether a pair is far slower than the best pair that has as many NVLinks."""
    links = usable_nvlinks(_gpus_of(gpus, pair))
    if not links:  # over PCIe, even healthy pairs differ too much to be compared
        return False
    comparable = [
        trial.measurement.busbw or 0
        for other, trial in results.items()
        if usable_nvlinks(_gpus_of(gpus, other)) == links
    ]
    return (results[pair].measurement.busbw or 0) < _SHARE_OF_BEST * max(comparable)


def locate(trials: Trials, gpus: Sequence[Gpu], *, by_speed: bool) -> Suspects:
    """Finds the GPUs or links that are at fault, by testing pairs."""
    if len(gpus) == 1:
        return [(gpus[0], "")]
    if len(gpus) == 2:
        return [(None, "it is one of the two GPUs or the link between them")]
    healthy = try_pairs(trials, gpus, by_speed=by_speed)
    blamed = blame(healthy)
    suspects: Suspects = [
        (gpus[position], f"GPU {gpus[position].pci} fails with every partner") for position in blamed.gpus
    ]
    for one, other in blamed.links:
        link = f"the link between GPUs {gpus[one].pci} and {gpus[other].pci} fails"
        suspects += [(gpus[one], link), (gpus[other], link)]
    if healthy and not any(healthy.values()):
        return [(None, "every tested pair of GPUs fails, so the fault is in a part that they share")]
    return suspects or [(None, "testing pairs did not single out a part")]


def fails_alone(trials: Trials, gpu: Gpu) -> bool | None:
    """Says whether a GPU by itself fails twice with no explanation. Returns None if that cannot be told."""
    for _ in range(2):
        if not trials.have_time:
            return None
        trial = trials.of_part([gpu], by_speed=False)
        if not trial.failed_unexplained:
            return False if trial.verdict is Verdict.HEALTHY else None
    return True


def with_parts(findings: Sequence[Finding], suspects: Suspects) -> list[Finding]:
    """Returns the findings, with a copy of each fault for each suspect."""
    result = [finding for finding in findings if finding.verdict is not Verdict.UNHEALTHY]
    for fault in (finding for finding in findings if finding.verdict is Verdict.UNHEALTHY):
        for gpu, reason in suspects:
            message = f"{fault.message}: {reason}" if reason else fault.message
            result.append(
                fault.model_copy(update={"part": part_of(gpu) if gpu else fault.part, "message": message})
            )
    return result
