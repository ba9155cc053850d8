"""Turns the measurement of an all-reduce into findings, whether gpugate or `all_reduce_perf` ran it."""

import re
from collections.abc import Iterable

from gpugate.api.findings import Finding, Remedy, Verdict
from gpugate.hardware.nccl.measurement import MIB, Measurement
from gpugate.hardware.nccl.min_bandwidth import MinBandwidth
from gpugate.util.text import printable

SLOW = "BandwidthLow"
CUDA_FAILED = "CudaFailed"
MEETS_MINIMUM = "BandwidthSound"
_FABRIC_NOT_READY = "system not yet initialized"
_NO_DEVICE = "no CUDA-capable device|ERROR_NO_DEVICE|Invalid number of GPUs"
# By NCCL's own definition, these are a failed call to the operating system or a mistake of the caller's.
_NOT_THE_GPUS = re.compile(r"unhandled system error|invalid usage|invalid argument")

# Errors that only hardware causes: a pattern, the code and the meaning.
HARDWARE_ERRORS = (
    (
        "uncorrectable ECC error|ECC_?UNCORRECTABLE",
        "UncorrectedEcc",
        "a GPU's memory has an uncorrectable error",
    ),
    (
        "uncorrectable NVLink error|NVLINK_?UNCORRECTABLE",
        "NvlinkError",
        "an NVLink has an uncorrectable error",
    ),
)
# Errors that say nothing about the GPUs: a pattern, and the cause with its fix.
OTHER_ERRORS = (
    ("/dev/shm/nccl-", "/dev/shm is too small; mount an emptyDir with `medium: Memory` there"),
    ("NVLink SHARP", "NVLS cannot be set up; restart the fabric manager, or set NCCL_NVLS_ENABLE=0"),
    (_FABRIC_NOT_READY, "the node's fabric manager is not ready"),
    (
        "driver version is insufficient|no kernel image|unsupported toolchain|forward compatibility"
        "|INSUFFICIENT_DRIVER|NO_BINARY_FOR_GPU|UNSUPPORTED_PTX|COMPAT_NOT_SUPPORTED|CALL_REQUIRES_NEWER",
        "the driver or the GPU does not fit this CUDA version",
    ),
    (
        "unsupported display driver|DRIVER_MISMATCH|stub library|STUB_LIBRARY",
        "libcuda is not the running driver's, as during an upgrade",
    ),
    ("busy or unavailable|DEVICES?_UNAVAILABLE", "a GPU is in an exclusive or prohibited compute mode"),
    (_NO_DEVICE, "CUDA does not see the GPUs that it was to use"),
    (
        "ibv_(reg_mr|create_cq|create_qp).*(allocate memory|not permitted)",
        "memory cannot be locked; give the pod IPC_LOCK, or raise the container runtime's memlock limit",
    ),
    (
        "Got completion|Got CQE with error|ibv_modify_qp",
        "the adapters do not reach each other, as with isolated rails; if that is by design, turn off "
        "checks.ncclLoopback.rdma",
    ),
    ("out of memory|OUT_OF_MEMORY", "the GPUs have too little free memory for this size"),
)


def judge_measurement(measurement: Measurement, minimum: MinBandwidth) -> list[Finding]:
    sums = _judge_sums(measurement)
    if measurement.error:
        return [*([sums] if measurement.wrong else []), judge_error(measurement.error)]
    findings = [sums, _judge_speed(measurement, minimum)]
    if {finding.code for finding in findings} == {"SumsNotChecked", "SpeedNotJudged"}:
        message = "neither the sums nor the speed could be judged"
        findings.append(Finding(code="NothingJudged", verdict=Verdict.INCONCLUSIVE, message=message))
    return findings


def hardware_error(error: str) -> Finding | None:
    """Returns a fault if the text holds one of CUDA's errors that only hardware causes."""
    for text, code, meaning in HARDWARE_ERRORS:
        if re.search(text, error, re.IGNORECASE):
            return _fault(code, meaning).model_copy(update={"evidence": printable(error, 300)})
    return None


def most_relevant_errors(errors: Iterable[str], limit: int) -> list[str]:
    """Returns a hardware error if there is one, and otherwise the first `limit` distinct errors.

    Every rank prints an error, and those of healthy GPUs can come before that of the GPU at fault.
    """
    distinct = list(dict.fromkeys(error.strip() for error in errors))
    return [error for error in distinct if hardware_error(error)][:1] or distinct[:limit]


def judge_error(error: str) -> Finding:
    """Returns a fault for a hardware error. Any other error is inconclusive, with its cause if known."""
    if fault := hardware_error(error):
        return fault
    evidence = printable(error, 300)
    cause = next((cause for pattern, cause in OTHER_ERRORS if re.search(pattern, error[:2000])), "")
    return Finding(
        code="NcclFailed",
        verdict=Verdict.INCONCLUSIVE,
        message=f"the all-reduce did not finish: {cause or evidence}",
        evidence=evidence if cause else "",
    )


def is_unexplained(measurement: Measurement) -> bool:
    """Says whether an all-reduce hung, or failed in a way that its environment does not explain.

    Such a failure does not blame the node by itself. It must repeat, and the same test must have passed
    before on this type of node.
    """
    error = measurement.error[:2000]
    if measurement.hung or measurement.cut_short or not error:
        return measurement.hung
    cause = next((pattern for pattern, _ in OTHER_ERRORS if re.search(pattern, error)), None)
    if cause:
        return cause in (_FABRIC_NOT_READY, _NO_DEVICE)  # unexplained, because NVML has just seen the GPUs
    return bool(re.search("cuda[_ ](error|failure)", error, re.IGNORECASE)) or not _NOT_THE_GPUS.search(error)


def _fault(code: str, message: str) -> Finding:
    return Finding(code=code, verdict=Verdict.UNHEALTHY, message=message, remedy=Remedy.RESET)


def _note(code: str, message: str) -> Finding:
    return Finding(code=code, verdict=Verdict.HEALTHY, message=message)


def _judge_sums(measurement: Measurement) -> Finding:
    if measurement.wrong is None:
        return _note("SumsNotChecked", "the sums were not checked")
    if measurement.wrong:
        return _fault("WrongSums", f"{measurement.wrong} of the sums came out wrong")
    return _note("SumsRight", "every sum is right")


def _judge_speed(measurement: Measurement, minimum: MinBandwidth) -> Finding:
    if measurement.ranks == 1 or measurement.busbw is None:
        return _note("SpeedNotJudged", "speed was not judged: one GPU has no bus bandwidth")
    figure = f"bus bandwidth {measurement.busbw:.1f} GB/s at {measurement.size / MIB:g} MiB"
    if minimum.gbps is None:
        return _note("SpeedNotJudged", f"{figure}; speed was not judged: {printable(minimum.basis, 200)}")
    if measurement.busbw < minimum.gbps:
        return _fault(SLOW, f"{figure} is below the minimum of {minimum.gbps:g} ({minimum.basis})")
    return _note(MEETS_MINIMUM, f"{figure} meets the minimum of {minimum.gbps:g} ({minimum.basis})")
