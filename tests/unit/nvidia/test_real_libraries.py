"""The code against NVIDIA's real NVML, CUDA driver and NCCL, as far as they go with no GPU."""

import json
import mmap
import re

import pynvml
import pytest

from gpugate.api.result import CheckResult
from gpugate.hardware.nccl.judge import HARDWARE_ERRORS, judge_error
from sandbox.paths import PROJECT

# Drivers after Debian's 535 added these. The reader takes their absence for "not supported".
NEWER_THAN_THE_DRIVER = {
    "nvmlDeviceGetGpuFabricInfoV",
    "nvmlDeviceGetMarginTemperature",
    "nvmlDeviceGetPlatformInfo",
    "nvmlDeviceGetRepairStatus",
}
MISSING = """
import ctypes, json, sys
library = ctypes.CDLL(sys.argv[1])
print(json.dumps([name for name in sys.argv[2:] if not hasattr(library, name)]))
"""


def used(pattern, *sources):
    text = "".join(path.read_text() for source in sources for path in PROJECT.glob(source))
    return sorted(set(re.findall(pattern, text)))


def missing(python, library, symbols):
    assert len(symbols) > 5
    return set(json.loads(python("-c", MISSING, library, *symbols).stdout))


def symbols_of(function):
    """pynvml looks up a versioned symbol, often by way of another of its functions."""
    code = getattr(pynvml, function)
    code = getattr(code, "__wrapped__", code).__code__
    own = [
        constant
        for constant in code.co_consts
        if isinstance(constant, str) and re.fullmatch(r"nvml\w+", constant)
    ]
    inner = [
        name
        for name in code.co_names
        if re.match("_?nvml(Device|System|Init|Event)", name) and not name.endswith("_t")
    ]
    return own + [symbol for name in inner if name != function for symbol in symbols_of(name)]


def test_every_symbol_of_nvml_resolves(python):
    functions = used(
        r"pynvml\.(nvml(?:Device|System|Init|Shutdown|EventSet)\w*)", "gpugate/hardware/nvml/*.py"
    )
    symbols = [symbols_of(function) for function in functions]

    assert all(symbols)
    assert (
        missing(python, "libnvidia-ml.so.1", [name for names in symbols for name in names])
        == NEWER_THAN_THE_DRIVER
    )


def test_every_symbol_of_cuda_resolves(python):
    symbols = used(r"cuda\.(cu[A-Z]\w+)\(", "gpugate/**/*.py", "preflight/*.py")

    assert {"cuInit", "cuLaunchKernel", "cuStreamQuery"} <= set(symbols)
    assert missing(python, "libcuda.so.1", symbols) == set()


def test_every_symbol_of_nccl_resolves(python):
    functions = set(used(r"\bnccl\.([a-z_]+)\(", "gpugate/hardware/nccl/allreduce.py")) - {"check_status"}
    symbols = ["nccl" + function.title().replace("_", "") for function in functions]

    assert missing(python, "libnccl.so.2", symbols) == set()


@pytest.mark.parametrize(
    "text",
    [
        "NCCL WARN ",
        "Using network %s",
        "NET/IB : Using",
        "via NET/",
        "GDRDMA",
        "/dev/shm/nccl-",
        "NVLink SHARP",
        "Got CQE with error",
        "ibv_modify_qp",
        "ibv_reg_mr",
        *("P2P_DISABLE", "SHM_DISABLE", "NVLS_ENABLE", "MNNVL_ENABLE", "IB_TIMEOUT"),
    ],
)
def test_what_is_read_from_nccls_log_or_set_for_it_is_in_the_library(libraries, text):
    with (
        (libraries / "libnccl.so.2").open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
    ):
        assert data.find(text.encode()) >= 0


def test_cudas_own_words_for_its_errors_are_judged_rightly(python):
    names = ["ECC_UNCORRECTABLE", "NVLINK_UNCORRECTABLE", "OUT_OF_MEMORY", "NO_DEVICE", "SYSTEM_NOT_READY"]
    script = """
import sys
from cuda.bindings import driver
for name in sys.argv[1:]:
    print(driver.cuGetErrorString(getattr(driver.CUresult, "CUDA_ERROR_" + name))[1].decode())
"""
    findings = [judge_error(text) for text in python("-c", script, *names).stdout.splitlines()]

    assert [finding.code for finding in findings[:2]] == [code for _, code, _ in HARDWARE_ERRORS]
    assert [(finding.verdict, bool(finding.evidence)) for finding in findings[2:]] == [
        ("inconclusive", True)
    ] * 3


def test_an_all_reduce_with_no_device_is_inconclusive(python):
    script = """
from gpugate.hardware.nccl.allreduce import all_reduce
print(all_reduce(["GPU-00000000"], 1 << 20).error)
"""
    finding = judge_error(python("-c", script).stdout)

    assert (finding.verdict, "does not see the GPUs" in finding.message) == ("inconclusive", True)


def test_nccl_itself_fails_with_no_device_in_a_way_that_is_inconclusive(python):
    script = """
from nccl.bindings import nccl
try:
    nccl.comm_init_all(1, [0])
except nccl.NCCLError as error:
    print(error, nccl.get_last_error(nccl.Comm(0)))
"""
    finding = judge_error(python("-c", script).stdout)

    assert (finding.verdict, bool(finding.evidence)) == ("inconclusive", True)


@pytest.mark.parametrize("check", ["nvml", "dcgm-diag", "nccl-loopback"])
def test_a_check_with_no_driver_loaded_is_inconclusive(python, check, tmp_path):
    done = python("-m", "cli", "preflight", check, "--result-file", tmp_path / "result", GPUGATE_REQUEST="{}")

    result = CheckResult.decode((tmp_path / "result").read_text())
    assert (done.returncode, result.verdict, result.code) == (0, "inconclusive", "DriverNotLoaded")


def test_the_selftest_takes_the_wheel_of_nccl_that_suits_the_driver(python, nccl_wheels):
    script = """
import json, sys
from pathlib import Path
from cli.selftest.libraries import find_libraries, named_copies
copies = [copy for name in sys.argv[1:] for copy in named_copies(Path(name))]
libraries = find_libraries(Path("/"), None, copies)
libraries.load()
from nccl.bindings import nccl
nccl.get_version()
loaded = {line.split()[-1] for line in open("/proc/self/maps") if "libnccl.so" in line}
print(json.dumps([libraries.notes, sorted(loaded)]))
"""
    cuda12, cuda13 = nccl_wheels

    (driver, passed_over, used), loaded = json.loads(python("-c", script, cuda13, cuda12).stdout)

    assert driver == "the driver supports CUDA 12.2"
    assert re.fullmatch(
        r"passed over NCCL 2\S+ for CUDA 13\.\d+ at .*: it needs a driver for CUDA 13", passed_over
    )
    assert re.match(r"using NCCL 2\S+ for CUDA 12\.", used)
    assert loaded == [str(cuda12 / "nvidia/nccl/lib/libnccl.so.2")]


def test_the_selftest_says_that_there_is_no_gpu(python):
    done = python("-m", "cli", "selftest")

    assert (done.returncode, "no GPU was found" in done.stdout) == (87, True)
