"""Settings of the tests that gpugate runs with no fault to prompt them."""

from gpugate.api.checks import Level
from gpugate.config.base import Duration, Section, setting
from gpugate.config.controller_budgets import Limit


class IdleTests(Section):
    enabled: bool = setting(False, "Give free GPUs a deep test, which gives way to any job.")
    max_age: Duration = setting(7 * 86400.0, "A GPU is due when its last deep test is older than this.", gt=0)
    nodes: Limit = setting(2, "Most nodes that have one at a time: a count, or a share of the GPU nodes.")


class Tests(Section):
    boot: bool = setting(
        True,
        "Give a node's free GPUs a quick test when it is first seen, and after each reboot or driver change. "
        "The runner does it, and allocates nothing.",
    )
    new_nodes: Level = setting(Level.QUICK, "The level for a node that registers with the unverified taint.")
    idle: IdleTests = setting(IdleTests, "Tests of GPUs that no pod is using.")
    compute: bool = setting(
        True,
        "Include `compute` in the tests of `newNodes` and `idle`. Every other full test always has it.",
    )
    hold_slow_nodes: bool = setting(False, "Hold a node that has a GPU or an adapter slower than its peers.")
