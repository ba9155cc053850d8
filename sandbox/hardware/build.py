"""Compiles the stand-ins into the folders that they have on a host."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from gpugate.util.errors import GpugateError
from sandbox.paths import PACKAGES_ROOT, cache_dir

SOURCES = Path(__file__).parent / "standins"
_KERNELS = PACKAGES_ROOT / "gpugate/hardware/compute/kernels.cu"
LIBRARIES = "run/nvidia/driver/usr/lib64"
_PROGRAMS = "run/nvidia/driver/usr/bin"

# Source file to its place in a machine's root. A `.so` is built as a library, other C as a static program
# (it may run in a chroot that has no libc), and anything else is copied.
STANDINS = {
    "nvml.c": f"{LIBRARIES}/libnvidia-ml.so.1",
    "cuda.c": f"{LIBRARIES}/libcuda.so.1",
    "nccl.c": f"{LIBRARIES}/libnccl.so.2",
    "dcgmi": f"{_PROGRAMS}/dcgmi",
    "nvidia-smi.c": f"{_PROGRAMS}/nvidia-smi",
    "bug-report.c": f"{_PROGRAMS}/nvidia-bug-report.sh",
    "systemctl.c": "usr/bin/systemctl",
    # The modules are loaded, but no program has created their files in /dev yet.
    "devices": "proc/devices",
}
# The kernels' sums are exact in any order.
_FAST_SUMS = [
    "-O3",
    "-fassociative-math",
    "-fno-signed-zeros",
    "-fno-trapping-math",
    "-fno-builtin",
    "-fwrapv",
    "-w",
]


@cache
def built_standins() -> Path:
    """Returns a folder with the compiled stand-ins, which are built once for each version of the source."""
    digest = hashlib.sha256(Path(__file__).read_bytes())
    for source in (_KERNELS, *sorted(path for path in SOURCES.rglob("*") if path.is_file())):
        digest.update(source.read_bytes())
    built = cache_dir() / "standins" / digest.hexdigest()[:16]
    if not built.exists():
        built.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=built.parent) as scratch:
            for name, place in STANDINS.items():
                if (SOURCES / name).exists():
                    _build(SOURCES / name, Path(scratch, "root", place))
            Path(scratch, "root").mkdir(exist_ok=True)
            if not built.exists():
                Path(scratch, "root").rename(built)
    return built


def _build(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.suffix != ".c":
        shutil.copyfile(source, target)
        target.chmod(0o755)
        return
    compiler = os.environ.get("CC", "cc")
    if not shutil.which(compiler):
        raise GpugateError(
            f"the simulated hardware needs a C and C++ compiler, and `{compiler}` is not installed"
        )
    kind = ["-shared", "-fPIC", f"-Wl,-soname,{target.name}"] if ".so" in target.name else ["-static"]
    command = [compiler, "-O2", "-Wall", *kind, "-o", str(target), str(source), "-ldl", "-lpthread"]
    if source.name == "cuda.c":
        command += [
            str(SOURCES / "kernels.cpp"),
            f"-I{SOURCES / 'include'}",
            f"-I{_KERNELS.parent}",
            *_FAST_SUMS,
        ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise GpugateError(f"cannot compile {source.name}:\n{done.stderr}")
