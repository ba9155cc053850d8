"""The readings of one pass of the `compute` check's kernels on one GPU, before they are judged."""

from dataclasses import dataclass, field

from gpugate.api.speeds import Metric


@dataclass
class Pass:
    sms: int  # how many the GPU has
    # By format: how many SMs took part, and the wrong values of each SM that had any.
    reached: dict[str, int] = field(default_factory=dict)
    wrong: dict[str, dict[int, int]] = field(default_factory=dict)
    memory_bytes: int = 0
    wrong_words: int = 0
    wrong_offset: int = 0  # of the last of them, in bytes
    wrong_bits: int = 0
    speeds: dict[Metric, float] = field(default_factory=dict)
    seconds: float = 0  # by the GPU's own clock
