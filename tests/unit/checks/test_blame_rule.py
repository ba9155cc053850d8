"""The rule for blame, for any error and any time-out. What always counts is stated here, not imported."""

import re
import time
from pathlib import Path
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from gpugate.api.findings import Finding, Verdict
from gpugate.checking.request import CheckRequest, NodeFacts
from gpugate.hardware.codes import FAULT_CODES
from gpugate.hardware.failures import FAILURES, is_known
from gpugate.hardware.nccl.measurement import MIB, Measurement
from gpugate.hardware.nvml.readings import Gpu, Link
from gpugate.hardware.rdma.reader import Adapter, Port
from preflight.nccl_pass import LoopbackPass
from preflight.nccl_paths import LocalPath, RdmaPath
from preflight.run import CheckRun
from preflight.worker import Worker, WorkerFailed

ROOT = Path(__file__).parents[3]
NAMES_HARDWARE = re.compile("uncorrectable (ecc|nvlink) error|(ecc|nvlink)_?uncorrectable", re.IGNORECASE)
REAL_ERRORS = [
    "CUDA_ERROR_NOT_SUPPORTED: operation not supported",
    "CUDA_ERROR_OPERATING_SYSTEM: OS call failed",
    "CUDA_ERROR_UNKNOWN: unknown error",
    "CUDA_ERROR_DEVICE_NOT_LICENSED: device doesn't have valid Grid license",
    "CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected",
    "CUDA_ERROR_SYSTEM_NOT_READY: system not yet initialized",
    "CUDA_ERROR_ECC_UNCORRECTABLE: uncorrectable ECC error encountered",
    "unhandled cuda error / Cuda failure 800 'operation not permitted'",
    "internal error - please report this issue to the NCCL developers",
    "remote process exited or there was a network error / Got CQE with error",
]
ERRORS = st.one_of(st.sampled_from(REAL_ERRORS), st.text(min_size=1), st.text().map("CUDA_ERROR_{}".format))
SIZE = 256 * MIB
ENDINGS = st.one_of(
    ERRORS.map(WorkerFailed),
    st.floats(0, 60).map(lambda seconds: WorkerFailed(f"no answer within {seconds:.1f} s")),
    st.builds(Measurement, st.just(2), st.just(SIZE), error=ERRORS, hung=st.booleans()),
    st.builds(Measurement, st.just(2), st.just(SIZE), st.floats(0.01, 900), st.sampled_from([0, 0, 0, 3])),
)


def conduct(endings, *, gpus, rdma, own_run, node=NodeFacts()):  # noqa: B008
    """Runs one pass in which each all-reduce ends in the next of these ways."""
    request = CheckRequest(in_runner=own_run, node=node)
    run, left = CheckRun(request, time.monotonic() + 60, lambda line: None, Path()), list(endings)
    links = [Link(index, True, remote_kind="switch") for index in range(18)]
    parts = [Gpu(at, f"GPU-{at}", "NVIDIA H100 80GB HBM3", f"pci{at}", links=links) for at in range(gpus)]
    run.gpus = [gpu.uuid for gpu in parts]
    ports = [Port(Adapter("mlx5_0"), 1, 4, rate_gbps=400)]
    loopback = request.checks.nccl_loopback

    def call(worker, *_, timeout):
        worker.log = "Using network IB"
        ending = left.pop(0) if len(left) > 1 else left[0]
        if isinstance(ending, WorkerFailed):
            raise ending
        return ending

    with patch.object(Worker, "call", call):
        LoopbackPass(
            run, RdmaPath(loopback, ports, shared=False) if rdma else LocalPath(loopback), parts
        ).run()
    return run.outcome()


@settings(max_examples=1500, deadline=None)
@given(st.lists(ENDINGS, min_size=1, max_size=6), st.sampled_from([1, 2, 4]), st.booleans(), st.booleans())
def test_no_error_or_time_out_is_unhealthy_without_a_baseline(endings, gpus, rdma, own_run):
    outcome = conduct(endings, gpus=gpus, rdma=rdma, own_run=own_run)

    texts = [str(ending) if isinstance(ending, WorkerFailed) else ending.error for ending in endings]
    finished = [ending for ending in endings if isinstance(ending, Measurement) and not ending.error]
    reported = any(map(NAMES_HARDWARE.search, texts)) or any(ending.wrong for ending in finished)
    collapsed = own_run and any(ending.busbw <= 243.3 / 3 for ending in finished)
    # Only a later, smaller all-reduce can show that other GPUs of the run pass.
    others_passed = gpus > 1 and len(endings) > 2 and any(ending in finished for ending in endings[2:])
    assert outcome.verdict is not Verdict.UNHEALTHY or reported or collapsed or others_passed


@given(ERRORS, st.sampled_from([1, 2, 4]), st.booleans())
def test_a_time_out_or_a_crash_never_counts_even_with_a_baseline(error, gpus, rdma):
    node = NodeFacts(
        baselines=tuple(f"nccl-loopback.256mib.{gpus}gpu.{path}.runner" for path in ("local", "rdma"))
    )

    outcome = conduct([WorkerFailed(error)], gpus=gpus, rdma=rdma, own_run=True, node=node)

    assert (outcome.verdict is Verdict.UNHEALTHY) == bool(NAMES_HARDWARE.search(error))


@given(st.from_regex(r"[A-Z][A-Za-z]{3,20}", fullmatch=True).filter(lambda code: not is_known(code)))
def test_a_fault_that_a_future_judge_adds_needs_a_baseline(code):
    run = CheckRun(CheckRequest(), 0, print, Path())
    run.findings.append(Finding(code=code, verdict=Verdict.UNHEALTHY, message="new"))

    assert run.outcome().verdict is Verdict.INCONCLUSIVE


def test_the_table_gives_every_failure_exactly_one_kind():
    sources = (
        path.read_text()
        for folder in ("preflight", "monitor/runner")
        for path in (ROOT / folder).glob("*.py")
    )
    raised = r'(?:NotTested|DoesNotApply|_inconclusive|untested)\(\s*"([A-Z]\w+)"'
    inconclusive = {code for source in sources for code in re.findall(raised, source)}
    sorted_into = {(code, row.kind) for row in FAILURES for code in row.codes}
    listed = [code for code, _ in sorted_into]

    assert len(inconclusive) > 10
    assert {*FAULT_CODES, *inconclusive} - set(listed) == set()
    assert len(listed) == len(set(listed))
