"""The readings of one pass of the `compute` check's kernels on one GPU, before they are judged."""

from dataclasses import dataclass, field

from gpugate.api.speeds import Metric


@dataclass
class Pass:
    sms: int  # how many streaming multiprocessors (SMs) the GPU has
    # By number format: how many SMs took part, and how many wrong values each SM had, if it had any.
    reached: dict[str, int] = field(default_factory=dict)
    wrong: dict[str, dict[int, int]] = field(default_factory=dict)
    memory_bytes: int = 0  # how much memory was tested
    wrong_words: int = 0
    wrong_offset: int = 0  # the offset of the last wrong word, in bytes
    wrong_bits: int = 0  # a mask of the bits that were wrong in any word
    speeds: dict[Metric, float] = field(default_factory=dict)
    seconds: float = 0  # how long the pass took, by the GPU's own clock
