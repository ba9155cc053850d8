"""The rule for release. It decides every return to service that needs a test, and every test's verdict.

A node is released when all of these have passed on the parts at fault, or on all parts if a cause names none:

1. each check that failed, with the settings that it failed with (`why_not_cleared`);
2. some check that ran CUDA work on each such GPU (`judge`);
3. every other check that is enabled and installed, and has a baseline under this driver or an earlier one,
   which includes the RDMA path (`judge`).
"""

import math
from typing import NamedTuple

from gpugate.api import names
from gpugate.api.baselines import Test
from gpugate.api.causes import FailedCheck
from gpugate.api.checks import BUILT_IN
from gpugate.api.findings import Verdict
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.result import RDMA_NOT_TESTED, RDMA_PREFIX, same_gpu
from gpugate.api.runs import left_out
from gpugate.api.transitions import Wait
from gpugate.config.base import format_duration
from gpugate.hardware.nccl.judge import SLOW
from gpugate.util.text import printable, time_left
from monitor.controller.cache.snapshot import Outcome
from monitor.controller.node import reports
from monitor.controller.node.causes.base import Proof
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics.result import RunResult
from monitor.controller.node.facts import within
from monitor.controller.node.gpus import (
    adapters_are_shared,
    free_gpus,
    has_gpu_pods,
    in_inventory,
    why_unavailable,
)

CUDA_CHECKS = (names.NCCL_LOOPBACK, names.COMPUTE, names.NCCL_PEERS)
_MAX_DOUBLINGS = 5


class Judgement(NamedTuple):
    """How far a run has met the rule for release."""

    missing: str = ""  # what the rule still needs, in words; empty if it is met
    passed: tuple[str, ...] = ()  # the checks that passed
    untested: tuple[str, ...] = ()  # what was not tested and did not have to be, in words
    conclusive: bool = True  # every check that applies has done its work, even those that the rule excuses

    def __str__(self) -> str:
        return "; ".join([f"passed {', '.join(self.passed) or 'no check'}", *self.untested])


class _Baselines(NamedTuple):
    """The tests that are known to be able to pass on a node."""

    tests: list[Test]
    known: bool  # False if the node's type is unknown; then no check is excused for lack of a baseline

    @classmethod
    def of(cls, ctx: Context, proof: Proof) -> "_Baselines":
        earlier = ctx.view.baselines.under_drivers_up_to(ctx.spec.node_type)
        tests = map(Test.parse, ctx.baselines if proof.no_fault_known else earlier)
        return cls(list(filter(None, tests)), known=ctx.spec.node_type is not None)

    def has_check(self, *checks: str) -> bool:
        return not self.known or any(test.check in checks for test in self.tests)


def hold_time(ctx: Context) -> float:
    """Returns for how many seconds the conditions must stay healthy before the node is tested or released.

    The time doubles at each relapse.
    """
    incident = ctx.incident
    had_trouble = incident.serviced or incident.has_own_trouble
    if incident.held_since is None or incident.release_ordered or not had_trouble:
        return 0
    return ctx.settings.verify.hold * (1 << min(_earlier_faults(ctx), _MAX_DOUBLINGS))


def _earlier_faults(ctx: Context) -> int:
    start = ctx.spec.since - ctx.settings.quarantine.relapse_window
    return sum(at > start for at in ctx.spec.recoveries)


def explain_hold_time(ctx: Context) -> str:
    """Says in a sentence where the length of `hold_time` comes from."""
    settings, earlier = ctx.settings, _earlier_faults(ctx)
    lasts = f"The wait lasts {format_duration(hold_time(ctx))}"
    if not earlier:
        return f"{lasts}, which is verify.hold."
    faults = "1 earlier fault" if earlier == 1 else f"{earlier} earlier faults"
    return (
        f"{lasts}, as the node has had {faults} {within(settings.quarantine.relapse_window)}. Each doubles "
        f"verify.hold ({format_duration(settings.verify.hold)}), up to {2**_MAX_DOUBLINGS} times its length."
    )


def skipped_by_release(spec: GpuNodeSpec, now: float) -> str:
    """Describes the wait that a release would cut short. Empty if the record shows no such wait."""
    if spec.wait is not Wait.HOLD_TIME or spec.wait_ends is None or spec.wait_ends <= now:
        return ""
    return f"the remaining {time_left(spec.wait_ends - now)} of its wait for {spec.waiting_for}"


def testable_at(ctx: Context) -> float:
    """Returns when the conditions will have stayed healthy for long enough. Infinite while they are not."""
    since = ctx.incident.healthy_since
    return math.inf if since is None else since + hold_time(ctx)


def required_proof(ctx: Context) -> Proof | None:
    """Returns what a test must cover for all of the node's causes together, or None if no test is needed."""
    proofs = [policy.proof for policy in ctx.policies if policy.proof]
    if ctx.incident.attempts or (ctx.incident.release_ordered and not ctx.incident.only_planned):
        proofs.append(Proof(unless_full=not ctx.incident.attempts))
    # Jobs that kept running through maintenance may have all of the GPUs. An optional test is then dropped,
    # so that the hold does not have to wait for the jobs to end.
    if has_gpu_pods(ctx.view) and not free_gpus(ctx.view, ctx.settings) and not ctx.spec.run_under_way:
        proofs = [proof for proof in proofs if not proof.unless_full]
    if not proofs:
        return None
    return Proof(
        gpus=tuple(gpu for proof in proofs for gpu in proof.gpus),
        whole_node=any(proof.whole_node for proof in proofs),
        adapters=any(proof.adapters for proof in proofs),
        level=max((proof.level for proof in proofs), key=lambda level: level.rank),
        no_fault_known=all(proof.no_fault_known for proof in proofs),
    )


def judge(ctx: Context, proof: Proof, run: RunResult) -> Judgement:
    """Says whether a run in which no check failed meets parts 2 and 3 of the rule."""
    if len(run.outcomes) < len(run.plan.checks) or any(outcome.exit_code for outcome in run.outcomes):
        return Judgement("a check did not run to its end", conclusive=False)
    baselines = _Baselines.of(ctx, proof)
    gpus = ctx.inventory if proof.whole_node else proof.gpus
    missing, untested = _gaps_of_checks(ctx, gpus, run, baselines)
    if not proof.no_fault_known or baselines.has_check(*CUDA_CHECKS):
        missing += _lack_of_cuda_work(ctx, gpus, run)
    if _offers_rdma(ctx) and not any(map(_has_crossed_adapters, run.outcomes)):
        if _must_cross_adapters(ctx, proof, run) and any(test.rdma for test in baselines.tests):
            missing.append(_why_no_rdma(run))
        else:
            untested.append(_why_no_rdma(run))
    tested = in_inventory(ctx.view, run.gpus)
    if tested and (others := [index for index, gpu in enumerate(ctx.inventory) if gpu not in tested]):
        untested.append(left_out(others))
    return Judgement(
        missing[0] if missing else "",
        tuple(outcome.check for outcome in run.outcomes if _has_done_its_work(outcome)),
        tuple(untested),
        conclusive=all(map(_has_done_its_work, filter(applies, run.outcomes))),
    )


def _gaps_of_checks(
    ctx: Context, gpus: tuple[str, ...], run: RunResult, baselines: _Baselines
) -> tuple[list[str], list[str]]:
    """Returns two lists of phrases: what the checks must still pass, and what they were allowed to skip."""
    missing: list[str] = []
    untested: list[str] = []
    for outcome in run.outcomes:
        if not applies(outcome):
            untested.append(f"{outcome.check} does not apply here")
        elif outcome.verdict is not Verdict.HEALTHY and _must_pass(outcome, baselines):
            missing.append(no_verdict(outcome.check, outcome))
        elif not _has_done_its_work(outcome):
            untested.append(f"{outcome.check} has never passed on this type of node")
        elif outcome.check in BUILT_IN and (missed := not_covered(ctx, gpus, outcome)):
            missing.append(f"{missed[0]} was {why_unavailable(ctx.view)}")
    return missing, untested


def _code(outcome: Outcome) -> str:
    return outcome.result.code if outcome.result else ""


def applies(outcome: Outcome) -> bool:
    """Says whether a check applies to this node.

    A check that did not run does not apply, with two exceptions: the check is always needed, or it was
    skipped only to spare a GPU that a neighbour may be using.
    """
    needed = outcome.check in (names.NVML, names.NCCL_PEERS)
    return needed or not outcome.not_run or _code(outcome) == names.SHARED_GPU


def _has_done_its_work(outcome: Outcome) -> bool:
    """Says whether a check passed, or lacks a verdict only on its speed or on the RDMA path."""
    if outcome.verdict is not Verdict.INCONCLUSIVE:
        return outcome.verdict is Verdict.HEALTHY
    return _code(outcome).endswith(SLOW) or _code(outcome).startswith(RDMA_PREFIX)


def _must_pass(outcome: Outcome, baselines: _Baselines) -> bool:
    """Says whether a check that gave no verdict blocks the release.

    It does if the part without a verdict has a baseline. `nvml`, `nccl-peers` and custom checks must pass
    even without one.
    """
    if failed := Test.parse((outcome.result and outcome.result.no_baseline) or ""):
        return failed.has_passed_anywhere(map(str, baselines.tests))
    if _has_done_its_work(outcome):
        return False
    always = outcome.check in (names.NVML, names.NCCL_PEERS) or outcome.check not in BUILT_IN
    return always or baselines.has_check(outcome.check)


def _lack_of_cuda_work(ctx: Context, gpus: tuple[str, ...], run: RunResult) -> list[str]:
    tried = [outcome for outcome in run.outcomes if outcome.check in CUDA_CHECKS]
    worked = [outcome for outcome in tried if _has_done_its_work(outcome)]
    if not worked:
        return [no_verdict(tried[0].check, tried[0]) if tried else "no check ran CUDA work"]
    missed = [gpu for gpu in gpus if all(not_covered(ctx, (gpu,), outcome) for outcome in worked)]
    return [f"no CUDA work ran on {missed[0]}"] if missed else []


def _offers_rdma(ctx: Context) -> bool:
    return any(map(ctx.settings.resource_names.is_rdma, ctx.node.allocatable))


def _has_crossed_adapters(outcome: Outcome) -> bool:
    if outcome.check == names.NCCL_PEERS:
        return _has_done_its_work(outcome)
    return any(test.rdma for test in outcome.tests_passed) or _code(outcome) == RDMA_PREFIX + SLOW


def _must_cross_adapters(ctx: Context, proof: Proof, run: RunResult) -> bool:
    """Says whether a run must have sent traffic through the RDMA adapters.

    A run on only some of the GPUs need not reach the adapters, unless they may be at fault.
    """
    loopback = run.outcome_of(names.NCCL_LOOPBACK)
    if loopback is None:
        return False
    if ctx.node.labels.get(names.MPS_LABEL) == "true" or (ctx.record and ctx.record.inventory.mig):
        return proof.adapters  # NCCL cannot join MIG or MPS slices, so no run here could use the adapters
    had_everything = run.had_adapters and not not_covered(ctx, ctx.inventory, loopback)
    return proof.adapters or proof.whole_node or had_everything


def _why_no_rdma(run: RunResult) -> str:
    loopback = run.outcome_of(names.NCCL_LOOPBACK)
    if loopback and loopback.result and loopback.result.over_rdma:
        return f"the RDMA path was not tested: {printable(loopback.result.message, 200)}"
    return "the RDMA path was not tested" + ("" if run.had_adapters else ", as no adapter was free")


def not_covered(ctx: Context, gpus: tuple[str, ...], outcome: Outcome) -> list[str]:
    """Returns which of these GPUs a check did not test. A GPU that has left the node needs no test."""
    present = (gpu for gpu in gpus if not ctx.inventory or any(same_gpu(gpu, own) for own in ctx.inventory))
    return [gpu for gpu in present if not (outcome.result and outcome.result.covers(gpu))]


def no_verdict(check: str, outcome: Outcome | None) -> str:
    """Returns a message that a check gave no verdict, with the check's own reason if it gave one."""
    why = printable(outcome.result.message, 200) if outcome and outcome.result else ""
    return f"{check} gave no verdict: {why}" if why else f"{check} gave no verdict"


def was_repeated(ctx: Context, failed: FailedCheck, run: RunResult) -> bool:
    """Says whether a run began after this failure, and was planned to repeat it."""
    return (
        failed.since <= run.started
        and failed.settings_of == run.plan.settings_of
        and (failed.check in run.plan.checks or failed.check not in ctx.catalogue)
        and (run.plan.rdma or not failed.rdma)
        and failed.level in (None, run.plan.level)
    )


def why_not_cleared(ctx: Context, failed: FailedCheck, run: RunResult) -> str:
    """Says why a run that repeated this check with no failure does not meet part 1 of the rule, or ""."""
    repeat = run.outcome_of(failed.check) if failed.check in ctx.catalogue else next(iter(run.outcomes), None)
    if repeat is None or not _has_passed_again(failed, repeat):
        return no_verdict(failed.check, repeat)
    if failed.rdma and not run.had_adapters:
        return "the RDMA path failed, and the node has no free RDMA resource with which to test it"
    if failed.code == RDMA_PREFIX + SLOW and adapters_are_shared(ctx.view):
        return "the speed of the adapters cannot be judged while another pod uses them"
    if repeat.result and repeat.result.gpus and failed.gpus:
        missed = not_covered(ctx, failed.gpus, repeat)
        return f"{failed.check} passed, but {missed[0]} was {why_unavailable(ctx.view)}" if missed else ""
    # There are no UUIDs to compare. The run had all free GPUs, so it covered the GPUs that failed unless the
    # pod that failed still has them.
    holder = reports.reporter(ctx, failed)
    kept = holder is not None and not holder.finished and holder.uid != run.origin.pod_uid
    return "the pod that failed still has those GPUs" if kept else ""


def _has_passed_again(failed: FailedCheck, repeat: Outcome) -> bool:
    """Says whether the very test that failed has now passed.

    The check as a whole can still be inconclusive, because it goes on to other tests afterwards.
    """
    if repeat.verdict is not Verdict.INCONCLUSIVE:
        return repeat.verdict is Verdict.HEALTHY
    code = _code(repeat)
    if code == RDMA_NOT_TESTED:
        return not failed.rdma
    # The sums were right on every path, and only a speed with no baseline is in doubt.
    speeds_only = code.endswith(SLOW) and not failed.code.endswith(SLOW)
    return speeds_only or (code == RDMA_PREFIX + SLOW and failed.code == SLOW)


def split_checks(
    ctx: Context, checks: list[FailedCheck], run: RunResult
) -> tuple[list[FailedCheck], list[str]]:
    """Returns the failed checks that a run clears, and why it does not clear the others that it repeated."""
    doubts = {check: why_not_cleared(ctx, check, run) for check in checks if was_repeated(ctx, check, run)}
    return [check for check in doubts if not doubts[check]], list(filter(None, doubts.values()))
