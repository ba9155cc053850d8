"""NVIDIA's assembler takes the shipped PTX. `make lint` proves that it is what the source compiles to."""

import pytest

from gpugate.hardware.compute.launcher import PTX
from sandbox.shell import run
from tools.generated.kernels import toolkit_path


@pytest.mark.parametrize("architecture", [80, 86, 87, 89, 90, 100, 101, 103, 120, 121])
def test_it_assembles_for_every_architecture_from_ampere_to_blackwell(tmp_path, architecture):
    run(
        toolkit_path("nvcc", "cuda_nvcc/bin/ptxas"), f"-arch=sm_{architecture}", PTX, "-o", tmp_path / "cubin"
    )

    assert b".text.bf16" in (tmp_path / "cubin").read_bytes()


@pytest.mark.parametrize(
    "operands", ["f32.bf16.bf16.f32", "f32.f32", "f32.tf32.tf32.f32", "s32.s8.s8.s32", "f64.f64.rn"]
)
def test_each_format_uses_the_tensor_cores(operands):
    products = [line.split()[0] for line in PTX.read_text().splitlines() if "wmma.mma" in line]

    assert (
        sum(
            product.endswith(f"k16.{operands}" if operands == "f32.f32" else operands) for product in products
        )
        == 4
    )
