"""The values under `confirm`, `quarantine`, `drain`, `verify` and `tests`.

The controller follows them as it takes a node out of service and back. Repairs are in `repair.py`.
"""

from typing import Literal

from pydantic import field_validator

from gpugate.api.checks import Level
from gpugate.api.findings import Remedy
from gpugate.api.names import Condition
from gpugate.api.record import Json
from gpugate.config.base import DAY, HOUR, MINUTE, Duration, Section, setting
from gpugate.config.budgets import Limit, Scope


class Confirm(Section):
    """The values under `confirm`."""

    timeout: Duration = setting(
        15 * MINUTE, "How long a node may stay Suspect while gpugate's own test gives no answer.", gt=0
    )
    max_suspect: Limit = setting(
        "10%", "How many nodes may be held for failures that only users' pods have reported."
    )
    max_suspect_per_namespace: Limit = setting(
        "5%", "How many nodes may be held for failures that only the pods of one namespace have reported."
    )
    workload_strikes: int = setting(
        2,
        "After this many unconfirmed failures within `window`, gpugate ignores the failures that a workload "
        "reports.",
        ge=1,
    )
    namespace_strikes: int = setting(
        5,
        "After this many unconfirmed failures within `window`, gpugate ignores the failures that a "
        "namespace reports.",
        ge=1,
    )
    window: Duration = setting(
        6 * HOUR, "How long gpugate remembers a failure that its own test did not confirm.", gt=0
    )


class ForeignCondition(Section):
    """One entry of `quarantine.conditions`."""

    type: str = setting(..., "The type of the NodeCondition.", min_length=1)
    status: Literal["True", "False", "Unknown"] = setting(
        "True", "The status of the condition that means a fault."
    )
    remedy: Remedy = setting(Remedy.WAIT, "The remedy that fixes the fault.")
    latched: bool = setting(
        False,
        "Keep the fault until the node is rebooted or released. Use this for a tool that forgets its faults "
        "when it restarts.",
    )

    @field_validator("type")
    @classmethod
    def _is_foreign(cls, name: str) -> str:
        if name in set(Condition):
            raise ValueError(f"{name} is gpugate's own condition")
        return name


class Correlation(Section):
    """The values under `quarantine.correlation`."""

    conditions: list[str] = setting(
        [Condition.THERMAL.value, Condition.LINK.value, Condition.RDMA_PORT.value, Condition.DCGM.value],
        "The conditions and finding codes whose cause may lie outside the node, such as the cooling or a "
        "switch. Write them as in `repair.never`.",
    )
    nodes: int = setting(
        3,
        "The circuit breaker trips when one of the faults in `conditions` begins on this many nodes within "
        "`window`.",
        ge=2,
    )
    window: Duration = setting(
        5 * MINUTE,
        "The time within which the fault must have begun on the number of nodes that `nodes` gives.",
    )
    delay: Duration = setting(
        MINUTE,
        "How long gpugate only holds a node for one of the faults in `conditions`, before it drains the "
        "node for a repair. The delay shows whether other nodes get the same fault.",
    )
    share: Limit = setting(
        "2%",
        "The circuit breaker also trips when any one fault begins on this share of the fleet or of a pool "
        "within `shareWindow`. However small the share, it takes at least `nodes` nodes.",
    )
    share_window: Duration = setting(
        HOUR, "The time within which the fault must have begun on the share of nodes that `share` gives."
    )


class Quarantine(Section):
    """The values under `quarantine`."""

    cordon: bool = setting(False, "Cordon a held node in addition to tainting it.")
    evict_unstarted: bool = setting(
        True,
        "Evict a GPU pod that has not started yet on a faulty node, if the pod can be replaced without "
        "losing any work.",
    )
    conditions: list[ForeignCondition] = setting(
        [],
        "The NodeConditions of other tools that gpugate should treat as faults. Each has a `type`, and may "
        "have `status`, `remedy` and `latched`.",
    )
    timeout: Duration = setting(
        24 * HOUR, "How long a held node waits for its fault to clear, or for a driver upgrade to end.", gt=0
    )
    relapse_window: Duration = setting(
        24 * HOUR,
        "If a node fails again within this time, it is held for longer and its repair escalates further.",
    )
    correlation: Correlation = setting(
        Correlation,
        "The circuit breaker. A fault that appears on many nodes at once is more likely a driver, a switch "
        "or a setting than each node's hardware. When the breaker trips, gpugate neither drains nor repairs "
        "those nodes.",
    )


class Drain(Section):
    """The values under `drain`."""

    scope: Scope = setting(
        "auto",
        "Which pods a drain evicts. With `node`, it evicts every GPU pod. With `gpu`, a fault that is "
        "confined to some GPUs evicts only the pods on those GPUs. `auto` means `gpu`, unless gpugate is "
        "going to repair the node.",
    )
    evict_after: Duration = setting(
        10 * MINUTE,
        "How long a transient fault, such as overheating, only holds the node before a drain begins.",
    )
    policy: Literal["evict", "wait"] = setting(
        "evict",
        "Whether a drain evicts a pod (`evict`) or waits for the pod to finish (`wait`). This applies to "
        "pods that have an owner. The annotation `gpugate.io/drain` on a pod or its namespace overrides it.",
    )
    wait_timeout: Duration = setting(24 * HOUR, "The longest time that a drain waits for a pod to finish.")
    timeout: Duration = setting(
        HOUR, "How long a pod's eviction may be refused before the node needs a person.", gt=0
    )
    terminating_timeout: Duration = setting(
        5 * MINUTE, "How long a drain waits for a terminating pod after the pod's grace period has ended."
    )
    force_delete: bool = setting(
        False,
        "Delete a pod by force once `terminatingTimeout` has passed, so that its owner replaces it and a "
        "repair can start.",
    )


class Verify(Section):
    """The values under `verify`."""

    hold: Duration = setting(
        2 * MINUTE,
        "How long the node's conditions must stay healthy before the node returns to service. The time "
        "doubles whenever the node fails again.",
    )
    settle: Duration = setting(
        3 * MINUTE,
        "How long a fault may still be reported after its repair, before the repair counts as failed.",
    )
    timeout: Duration = setting(
        30 * MINUTE,
        "How long a verification may go without an answer, in addition to the time that its checks take.",
        gt=0,
    )
    retry_after: Duration = setting(
        MINUTE, "The pause before gpugate repeats the checks that gave no answer.", gt=0
    )
    resources: Json = setting(
        {},
        "Extra resources that gpugate's test pod requests on the nodes that offer them. The pod finds RDMA "
        "resources by itself. Unless you set `cpu` here, the pod requests one CPU for each GPU, up to half "
        "of the node's free CPUs.",
    )
    pod_annotations: dict[str, str] = setting(
        {}, "Annotations for gpugate's test pod, such as network attachments."
    )
    env: dict[str, str] = setting(
        {},
        "Environment variables for the fabric checks of gpugate's test pod and of the runner, such as "
        "NCCL_IB_HCA.",
    )
    runtime_class_name: str = setting(
        "",
        "The RuntimeClass of gpugate's test pod. If this is empty, the pod uses `nvidia` where the cluster "
        "has that class.",
    )
    resource_claim_template: str = setting(
        "",
        "The ResourceClaimTemplate of gpugate's test pod on nodes that offer GPUs only through DRA. If this "
        "is empty, the pod claims all of the node's GPUs.",
    )


class IdleTests(Section):
    """The values under `tests.idle`."""

    enabled: bool = setting(
        False, "Give free GPUs a deep test from time to time. Any job that needs the GPUs preempts the test."
    )
    max_age: Duration = setting(
        7 * DAY, "A GPU is due for a test when its last deep test is older than this.", gt=0
    )
    nodes: Limit = setting(
        2,
        "How many nodes may run such a test at the same time. Write a number, or a percentage of the GPU "
        "nodes.",
    )


class Tests(Section):
    """The values under `tests`."""

    boot: bool = setting(
        True,
        "Run the boot test. This is a quick test of a node's free GPUs when gpugate first sees the node, "
        "and after each reboot or driver change. The runner does it without allocating any GPU.",
    )
    new_nodes: Level = setting(
        Level.QUICK,
        "The level of the test for a new node that registers with the taint `gpugate.io/unverified`: "
        "`quick`, `deep` or `burn-in`.",
    )
    idle: IdleTests = setting(IdleTests, "The tests of GPUs that no pod is using.")
    compute: bool = setting(
        True,
        "Include the `compute` check in the tests of new nodes and of idle GPUs. Every other full test "
        "always includes it.",
    )
    hold_slow_nodes: bool = setting(
        False, "Hold a node that has a GPU or an adapter which is slower than the others of its kind."
    )
