"""Compiles the CUDA kernels of the `compute` check to PTX, with NVIDIA's compiler NVRTC."""

import re
from importlib.metadata import distribution
from pathlib import Path

from cuda.bindings import nvrtc

SOURCE = Path(__file__).parents[2] / "gpugate/hardware/compute/kernels.cu"
_HEADERS = {"runtime": "cuda_runtime", "nvcc": "cuda_nvcc", "cccl": "cuda_cccl"}
# A driver refuses PTX that is marked as newer than itself, and the kernels use nothing newer than this.
_PTX_VERSION = "7.0"


def toolkit_path(package: str, path: str) -> Path:
    """Returns the path of a file in one of the CUDA toolkit's installed wheels."""
    return Path(str(distribution(f"nvidia-cuda-{package}-cu12").locate_file(f"nvidia/{path}")))


def files() -> dict[str, str]:
    folders = (toolkit_path(package, f"{folder}/include") for package, folder in _HEADERS.items())
    options = [b"--gpu-architecture=compute_80", *(f"--include-path={folder}".encode() for folder in folders)]
    program = nvrtc.nvrtcCreateProgram(SOURCE.read_bytes(), SOURCE.name.encode(), 0, [], [])[1]
    [error] = nvrtc.nvrtcCompileProgram(program, len(options), options)
    if error:
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        raise SystemExit(log.decode())
    ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    text = re.sub(r"(?m)^\.version .*", f".version {_PTX_VERSION}", ptx.decode().rstrip("\0"))
    return {"gpugate/hardware/compute/kernels.ptx": text}
