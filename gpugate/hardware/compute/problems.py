"""Makes matrix products whose right answer is known exactly.

Each operand is a whole number times a power of two, and no sum needs more bits than the format has. So
nothing is ever rounded, and the answer is the same in whatever order a GPU adds.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# The number of sets of operands, and how often a round adds each product to its sum. kernels.cu has the same
# two numbers.
SETS, REPEATS = 4, 16


class Format(NamedTuple):
    """A number format in which the check multiplies."""

    name: str  # the format's kernel has the same name in lower case
    side: int  # a product multiplies a (side x depth) matrix by a (depth x side) matrix
    depth: int
    bits: tuple[int, int]  # the bits of the two operands, chosen so that a sum uses all of its own bits
    exponents: tuple[int, int]  # the range of the powers of two
    operand: str  # the data type of the operands
    sum: str  # the data type of the sums

    @property
    def operations(self) -> int:
        """Returns the arithmetic operations of one warp in one round."""
        return 4 * REPEATS * 2 * self.side * self.side * self.depth


FORMATS = (
    Format("BF16", 16, 16, (8, 8), (-50, 50), "bfloat16", "float32"),
    Format("FP16", 16, 16, (11, 5), (-14, 4), "float16", "float32"),
    Format("TF32", 16, 8, (11, 6), (-50, 50), "float32", "float32"),
    Format("INT8", 16, 16, (7, 7), (0, 0), "int8", "int32"),
    Format("FP64", 8, 4, (24, 23), (-450, 450), "float64", "float64"),
    Format("FP32", 16, 16, (12, 4), (-50, 50), "float32", "float32"),
)


def problem(form: Format, seed: int) -> bytes:
    """Returns the operands and the right answers, in the layout that the kernels read."""
    random = np.random.default_rng([seed, FORMATS.index(form)])
    a, b = (_operands(form, random, swapped) for swapped in (0, 1))
    answers = REPEATS * np.einsum("sarx,sbcx->sabrc", a, b)
    return _stored(a, form.operand) + _stored(b, form.operand) + _stored(answers, form.sum)


def _operands(form: Format, random: np.random.Generator, swapped: int) -> NDArray[np.float64]:
    """Returns one operand, indexed by set, tile, row and depth.

    The two operands swap their numbers of bits from one set to the next.
    """
    sets, shape = [], (2, form.side, form.depth)
    for index in range(SETS):
        top = 1 << form.bits[(index + swapped) % 2]
        if index < SETS // 2:
            numbers = random.integers(1 - top, top, shape)
        else:  # a sum reaches its format's last bit only if its terms are large and of one sign
            numbers = random.integers(top * 3 // 4, top, shape) * random.choice((-1, 1), (*shape[:2], 1))
        sets.append(numbers * 2.0 ** random.integers(*form.exponents, (*shape[:2], 1), endpoint=True))
    return np.stack(sets)


def _stored(values: NDArray[Any], kind: str) -> bytes:
    if kind == "bfloat16":  # the upper half of a float32
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).tobytes()
    return values.astype(kind).tobytes()
