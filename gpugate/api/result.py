"""A check's result, as it travels in the container's termination message."""

import json
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from gpugate.api.baselines import Test, TestName
from gpugate.api.findings import Remedy, Verdict
from gpugate.api.record import Record
from gpugate.api.speeds import Speeds

# The kubelet shares 12 KiB of termination messages among all of a pod's containers.
MAX_BYTES = 1023
# The code of every finding on the RDMA path begins with this prefix.
RDMA_PREFIX = "Rdma"
RDMA_NOT_TESTED = f"{RDMA_PREFIX}NotTested"

Uuids = Annotated[tuple[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")], ...], Field(max_length=72)]
Counts = Annotated[tuple[Annotated[int, Field(ge=1, le=72)], ...], Field(max_length=72)]


class CheckResult(Record):
    """One check's result. Anyone who can create a pod can write one, so a reader must not trust it."""

    v: Literal[1] = 1
    check: str = Field(max_length=63)
    verdict: Verdict
    code: str = Field("", pattern=r"^[A-Za-z0-9]{0,63}$")
    message: str = ""
    remedy: Remedy = Remedy.NONE
    gpus: Uuids = ()  # the GPUs that were tested
    failed: Uuids = ()  # the GPUs at fault; empty when the check cannot tell which of `gpus` is at fault
    seconds: float = Field(0, ge=0, allow_inf_nan=False)  # how long the check took
    busbw: float | None = Field(None, ge=0, allow_inf_nan=False)  # the measured bus bandwidth, in GB/s
    floor: float | None = Field(None, ge=0, allow_inf_nan=False)  # the minimum bandwidth, in GB/s
    # Set if an earlier pass was reused: its age in seconds.
    reused: float | None = Field(None, ge=0, allow_inf_nan=False)
    not_run: bool | None = None  # the check does not apply here, as when DCGM is not installed
    passed: tuple[TestName, ...] | None = Field(None, max_length=6)  # the tests that passed
    # gpugate's test pod also runs its tests without RDMA on fewer GPUs. For each `Test.level`, this lists the
    # numbers of GPUs with which those tests passed.
    also_passed: dict[str, Counts] | None = Field(None, max_length=8)
    no_baseline: TestName | None = None  # the test that failed, and is inconclusive for lack of a baseline
    known: bool | None = None  # nothing was tested: gpugate already had this fault on record
    seed: int | None = None  # the seed from which the `compute` check made its inputs
    speeds: Speeds | None = None

    @property
    def over_rdma(self) -> bool:
        return self.code.startswith(RDMA_PREFIX)

    def covers(self, gpu: str) -> bool:
        """Says whether this GPU was tested."""
        return any(same_gpu(gpu, tested) for tested in self.gpus)

    def tests_passed(self) -> list[Test]:
        """Returns every test that this result says has passed."""
        fewer = (
            str(Test(self.check, level, gpus, rdma=False, in_pod=True))
            for level, counts in (self.also_passed or {}).items()
            for gpus in counts
        )
        return [test for name in (*(self.passed or ()), *fewer) if (test := Test.parse(name))]

    def encode(self) -> str:
        """Returns JSON within the size limit.

        To make the result fit, it first abbreviates the UUIDs (see `same_gpu`), then cuts the message, and
        then drops the speeds.
        """
        fields = self.to_json()

        def text() -> str:
            return json.dumps(fields, separators=(",", ":"))

        if len(text()) > MAX_BYTES:
            for key in ("gpus", "failed"):
                fields[key] = list(map(abbreviated, fields[key]))
        while (excess := len(text()) - MAX_BYTES) > 0 and fields["message"]:
            # An escaped character takes six bytes, so this cuts a sixth of the excess at a time.
            fields["message"] = fields["message"][: -max(1, excess // 6)]
        if len(text()) > MAX_BYTES:
            fields.pop("speeds", None)
        return text()

    @classmethod
    def decode(cls, message: str) -> "CheckResult | None":
        """Reads a termination message. Returns None if it is no result, as when the check crashed."""
        try:
            return cls.model_validate_json(message)
        except ValidationError:
            return None


_ABBREVIATED = len("GPU-12345678")


def abbreviated(uuid: str) -> str:
    return uuid[:_ABBREVIATED]


def same_gpu(one: str, other: str) -> bool:
    """Compares UUIDs of which either may have been abbreviated to fit in a result."""
    short, long = sorted((one, other), key=len)
    return short == long or (len(short) == _ABBREVIATED and long.startswith(short))
