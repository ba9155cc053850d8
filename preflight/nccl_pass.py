"""Runs `nccl-loopback` on one path, either NVLink and PCIe or RDMA.

It repeats a bad all-reduce, looks for a baseline, and names the part at fault. A baseline is a pass of the
same test on this type of node. A low speed or an unexplained error counts against the node only with a
baseline.

Two things are tested, and each has its own baseline: the all-reduce finishes with right sums, and it reaches
the minimum bandwidth. So a minimum that is too high for a type of node does not hide a dead GPU there.
"""

from collections.abc import Sequence

from gpugate.api.baselines import SPEED, Test
from gpugate.api.findings import Verdict
from gpugate.api.names import NCCL_LOOPBACK
from gpugate.api.result import RDMA_PREFIX
from gpugate.hardware.nccl.judge import CUDA_FAILED, MEETS_MINIMUM, SLOW
from gpugate.hardware.nccl.min_bandwidth import MinBandwidth
from gpugate.hardware.nvml.readings import Gpu
from preflight.nccl_locate import Suspects, fails_alone, locate, try_pairs, with_parts
from preflight.nccl_paths import NcclPath
from preflight.nccl_trials import Trial, Trials
from preflight.run import CheckRun

# The extra all-reduces that create baselines run only while this fraction of the check's time-out remains.
_SPARE_SHARE = 0.5


class LoopbackPass:
    """The all-reduces of one check on one path. Each all-reduce is called a trial."""

    def __init__(self, run: CheckRun, path: NcclPath, gpus: Sequence[Gpu]) -> None:
        self._run, self._path, self._gpus = run, path, gpus
        self._trials = Trials(run, path)
        # A pass with the pod's own variables creates no baseline, because they may work around a real
        # problem.
        self._gives_baselines = not path.influencing_variables(run.request.inherited)
        self._size = f"{run.request.checks.nccl_loopback.size_mib}mib"

    def run(self) -> bool:
        """Records the findings in the run. Returns whether the path works, with no fault that counts."""
        with self._trials:
            trial = self._decide()
            # Report the first path's bandwidth, unless a later path fails. `floor` is the minimum bandwidth.
            if len(self._gpus) > 1 and (self._run.busbw is None or trial.verdict is Verdict.UNHEALTHY):
                self._run.busbw = trial.measurement.busbw
                self._run.floor = None if self._run.busbw is None else trial.minimum.gbps
            if trial.verdict is Verdict.HEALTHY:
                self._run.findings += trial.findings
                self._note_passes(self._tests_passed(trial))
                return True
            if trial.is_only_slow:
                return not self._record_slow(trial)
            if trial.failed_unexplained and not self._path.rdma:
                self._record_unexplained(trial)
            else:
                self._record(self._sums_test(), trial, name_part=trial.proves_fault)
            return False

    def try_fewer_gpus(self) -> None:
        """Repeats the all-reduce on fewer GPUs, to create the baselines that smaller pods lack.

        gpugate's test pod tries each number of GPUs, because users' pods cannot create baselines. The runner
        tries only one GPU, because a pod is waiting for it. A baseline for one GPU is enough to judge a CUDA
        failure in a pod of any size.
        """
        run = self._run
        spare = run.request.checks.nccl_loopback.timeout * _SPARE_SHARE
        max_count = len(self._gpus) - 1 if run.request.verifying else min(1, len(self._gpus) - 1)
        if not self._gives_baselines:
            return
        with self._trials:
            for count in range(1, max_count + 1):
                has_baseline = str(self._sums_test()._replace(gpus=count)) in run.request.node.baselines
                if has_baseline or run.seconds_left < spare:
                    continue
                trial = self._trials.of_all(self._gpus[:count])
                if trial.proves_fault:  # wrong sums count wherever they are seen
                    run.findings += trial.findings
                    return
                tests = [test._replace(gpus=count) for test in self._tests_passed(trial)]
                if count == 1:
                    self._note_passes(tests)
                    continue
                for test in tests:
                    run.also_passed[test.level] = (*run.also_passed.get(test.level, ()), count)

    def _sums_test(self) -> Test:
        return self._run.test_id(NCCL_LOOPBACK, self._size, rdma=self._path.rdma)

    def _speed_test(self, minimum: MinBandwidth) -> Test:
        """Names the test of speed.

        The minimum bandwidth is part of the name, so that reaching a low minimum is no baseline for a higher
        one.
        """
        figure = f"{minimum.gbps or 0:.2f}".rstrip("0").rstrip(".").replace(".", "p")
        return self._sums_test()._replace(level=f"{self._size}-{figure}{SPEED}")

    def _tests_passed(self, trial: Trial) -> list[Test]:
        """Returns the tests that a trial has passed. A slow trial has still passed the test of the sums."""
        if not (trial.verdict is Verdict.HEALTHY or trial.is_only_slow):
            return []
        met = trial.minimum.built_in and any(
            finding.code.endswith(MEETS_MINIMUM) for finding in trial.findings
        )
        return [self._sums_test(), self._speed_test(trial.minimum)] if met else [self._sums_test()]

    def _note_passes(self, tests: list[Test]) -> None:
        if self._gives_baselines:
            self._run.passed += map(str, tests)

    def _decide(self) -> Trial:
        """Runs the all-reduce, repeats it if need be, and returns the trial that decides the verdict.

        A low speed or an unexplained error counts only if it repeats without the pod's own variables.
        """
        trial = self._trials.of_all(self._gpus)
        if trial.is_only_slow:
            trial = self._repeat(trial)
        if trial.verdict is Verdict.HEALTHY or trial.proves_fault or not self._trials.have_time:
            return trial
        if not (variables := self._path.suspect_variables(self._run.request.inherited)):
            return self._repeat_unless_seen_before(trial, None) if trial.failed_unexplained else trial
        names = ", ".join(variables)
        self._run.say(f"Repeating without the pod's own settings ({names}), because {trial}")
        self._trials.drop_variables(variables)
        self._gives_baselines = True
        clean = self._repeat_unless_seen_before(self._trials.of_all(self._gpus), trial)
        if clean.verdict is Verdict.HEALTHY:
            self._run.note("PodSettings", f"the node is healthy, but with your settings ({names}) {trial}")
        return clean

    def _repeat_unless_seen_before(self, trial: Trial, earlier: Trial | None) -> Trial:
        """Repeats a trial until it has failed in the same way twice in a row, or has not failed."""
        slow_for_first_time = trial.is_only_slow and not (earlier and earlier.is_only_slow)
        failed_for_first_time = trial.failed_unexplained and not (earlier and earlier.failed_unexplained)
        if slow_for_first_time or (failed_for_first_time and not self._path.rdma):
            return self._repeat_unless_seen_before(self._repeat(trial), trial)
        return trial

    def _repeat(self, trial: Trial) -> Trial:
        self._run.say(f"Repeating, because {trial}")
        return self._trials.of_all(self._gpus)

    def _record(self, test: Test, trial: Trial, *, name_part: bool, has_own_baseline: bool = False) -> None:
        """Records a failed trial, and then, if `name_part` is set, searches for the part at fault.

        The fault is recorded first, so that it still counts if time runs out during the search.
        """
        before = len(self._run.findings)
        self._run.record(test, trial.findings, has_own_baseline=has_own_baseline)
        if name_part:
            if len(self._gpus) > 2:
                self._run.say("Testing pairs of GPUs to find the part at fault")
            suspects = locate(self._trials, self._gpus, by_speed=trial.is_only_slow)
            self._run.findings[before:] = with_parts(trial.findings, suspects)

    def _record_slow(self, trial: Trial) -> bool:
        """Records a low speed, and returns whether it counts against the node."""
        self._note_passes(self._tests_passed(trial))
        test, request = self._speed_test(trial.minimum), self._run.request
        counts = (
            self._run.has_baseline(test, RDMA_PREFIX + SLOW if self._path.rdma else SLOW)
            or not trial.minimum.built_in  # a minimum that the site has set needs no baseline
            or (request.is_own_run and trial.minimum.has_collapsed(trial.measurement.busbw or 0))
            or self._some_pairs_are_healthy()
        )
        self._record(test, trial, name_part=counts, has_own_baseline=counts)
        return counts

    def _some_pairs_are_healthy(self) -> bool:
        """Says whether some pairs of GPUs are fast while others are slow."""
        if self._path.rdma or len(self._gpus) <= 2:
            return False
        self._run.say("Comparing pairs of GPUs, because the bandwidth is low")
        healthy = try_pairs(self._trials, self._gpus, by_speed=True, limit=len(self._gpus)).values()
        return any(healthy) and not all(healthy)

    def _record_unexplained(self, trial: Trial) -> None:
        """Records a hang or an error that has repeated. No job could run on these GPUs."""
        findings, test = trial.as_cuda_failure(), self._sums_test()
        if len(self._gpus) == 1 or self._run.has_baseline(test, CUDA_FAILED):
            self._run.record(test, findings)
            return
        self._run.say("Testing each GPU by itself, because this test has no baseline")
        suspects = self._failing_gpus()
        self._run.record(test, with_parts(findings, suspects) or findings, has_own_baseline=bool(suspects))

    def _failing_gpus(self) -> Suspects:
        """Tests each GPU by itself, and returns those that fail.

        A failure counts only if the test of a single GPU has passed, on this type of node or in this run.
        """
        has_baseline = self._run.has_baseline(self._sums_test()._replace(gpus=1), CUDA_FAILED)
        failing: Suspects = []
        for gpu in self._gpus:
            fails = fails_alone(self._trials, gpu)
            if fails and len(failing) == 1 and has_baseline:
                return [(None, "its GPUs also fail by themselves")]  # a second GPU fails too, so name none
            if fails:
                failing.append((gpu, f"GPU {gpu.pci} fails by itself"))
            if fails is False:
                has_baseline = True
        return failing if has_baseline else []
