"""`nccl-loopback` on GPUs that MIG or MPS divides: an all-reduce on each device by itself.

NCCL cannot join MIG slices, and MPS gives a client only a share of each GPU. So this shows that CUDA works
and that the sums are right, and judges no speed.
"""

from collections.abc import Sequence

from gpugate.api.findings import Finding, Verdict
from gpugate.api.names import NCCL_LOOPBACK
from gpugate.hardware.nvml.readings import Gpu
from preflight.nccl_locate import with_parts
from preflight.nccl_paths import LocalPath
from preflight.nccl_trials import Trial, Trials
from preflight.partitions import count_in_words, cuda_devices, cuda_uuid
from preflight.run import CheckRun

# After one slice of each GPU, further slices are tested only while this fraction of the check's time-out
# remains. That is enough time to repeat a test that hangs.
_SPARE_SHARE = 0.5


def run_on_each_device(run: CheckRun, gpus: Sequence[Gpu]) -> None:
    """Tests one device of every GPU, and then the other slices for as long as there is time."""
    settings, devices = run.request.checks.nccl_loopback, cuda_devices(gpus)
    run.say(f"Testing: an all-reduce of {settings.size_mib} MiB on {count_in_words(devices)}, one at a time")
    passed: list[Gpu] = []
    failed: dict[str, list[Finding]] = {}  # by the GPU's UUID
    try:
        for position, device in enumerate(devices):
            if position >= len(gpus) and run.seconds_left < settings.timeout * _SPARE_SHARE:
                break
            if device.uuid in failed:
                continue
            if findings := _problems_of(run, device):
                failed[device.uuid] = findings
            else:
                passed.append(device)
    finally:  # what was found still counts if the check is stopped
        test = run.test_id(NCCL_LOOPBACK, f"{settings.size_mib}mib")._replace(gpus=1)
        if failed:
            problems = [finding for findings in failed.values() for finding in findings]
            run.record(test, problems, has_own_baseline=bool(passed))
    if not failed:
        run.record(test, [])
        run.note("SumsRight", f"every sum is right on {count_in_words(passed)}")
        run.note("SpeedNotJudged", "speed was not judged: the GPUs are divided by MIG or MPS")
        if untested := devices[len(passed) :]:
            run.note("SlicesLeftOut", f"there was no time for another {count_in_words(untested)}")


def _problems_of(run: CheckRun, device: Gpu) -> list[Finding]:
    """Tests a device in a process of its own. An unexplained failure must repeat without NCCL's settings."""
    path = LocalPath(run.request.checks.nccl_loopback, only=cuda_uuid(device))
    with Trials(run, path) as trials:
        trial = trials.of_part([device], by_speed=False)
        if not (trial.failed_unexplained and trials.have_time):
            return _on_device(trial, trial.findings, device)
        run.say(f"Repeating on {cuda_uuid(device)}, because {trial}")
        trials.drop_variables(path.suspect_variables(run.request.inherited))
        trial = trials.of_part([device], by_speed=False)
    return _on_device(trial, trial.as_cuda_failure() if trial.failed_unexplained else trial.findings, device)


def _on_device(trial: Trial, findings: Sequence[Finding], device: Gpu) -> list[Finding]:
    """Returns no finding for a pass, and otherwise the findings with the device's GPU as the faulty part."""
    if trial.verdict is Verdict.HEALTHY:
        return []
    problems = [finding for finding in findings if finding.verdict is not Verdict.HEALTHY]
    return with_parts(problems, [(device, "")])
