"""What Slinky, which runs Slurm on Kubernetes, writes on its `slurmd` pods and reads from Nodes.

The names and their meaning are those of SlinkyProject/slurm-operator: api/v1beta1/well_known.go and
pkg/conditions/conditions.go.
"""

import hashlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple

from gpugate.api.record import Json
from gpugate.kube.events import epoch
from gpugate.kube.pods import annotations_of
from gpugate.util.text import printable

GROUP = "slinky.slurm.net"
CORDON_REASON_ANNOTATION = f"nodeset.{GROUP}/node-cordon-reason"
DEADLINE_ANNOTATION = f"nodeset.{GROUP}/pod-deadline"
CONDITION_PREFIX = "SlurmNodeState"

_BUSY = {"Allocated", "Mixed", "Completing"}
# For a job with no time limit, Slinky writes a deadline that is centuries away. So a deadline that is more
# than this many seconds after the pod's creation counts as none.
_MAX_POD_AGE = 10 * 366 * 86400
_OWN_PREFIX = "gpugate: "
_BEFORE_EARLIER = " | earlier reason: "
_MAX_REASON_LENGTH = 200  # Slinky cuts a reason off at 256 characters
_ENTRY_PREFIX = "slurm-reason:"


class SlurmState(StrEnum):
    UNKNOWN = "unknown"  # Slinky's operator has not said, or cannot reach Slurm
    BUSY = "busy"
    OPEN = "open"  # the node runs no job, but Slurm may start one at any moment
    DOWN = "down"  # the node runs no job, and Slurm may use it again as soon as `slurmd` answers
    DRAINED = "drained"  # the node runs no job, and Slurm starts none


class Slurmd(NamedTuple):
    """The state of the Slurm node that runs in a `slurmd` pod."""

    state: SlurmState
    jobs_end: float | None = None  # when the time limits of its jobs are up

    @property
    def may_have_jobs(self) -> bool:
        return self.state not in (SlurmState.DOWN, SlurmState.DRAINED)

    @property
    def lends_gpus(self) -> bool:
        """Whether gpugate may test the pod's GPUs, because Slinky's operator says that they are idle.

        That can be trusted, since a tenant cannot write a pod's conditions.
        """
        return self.state is SlurmState.DRAINED


def read_slurmd(pod: Json) -> Slurmd | None:
    """Returns what Slurm does in a running pod of a NodeSet, or None for any other pod."""
    metadata, status = pod["metadata"], pod.get("status", {})
    if status.get("phase") != "Running" or not any(map(_is_node_set, metadata.get("ownerReferences", ()))):
        return None
    flags = {
        condition["type"].removeprefix(CONDITION_PREFIX)
        for condition in status.get("conditions", ())
        if condition["type"].startswith(CONDITION_PREFIX) and condition.get("status") == "True"
    }
    state = _state(flags)
    return Slurmd(state, _jobs_end(pod) if state is SlurmState.BUSY else None)


def _is_node_set(owner: Json) -> bool:
    group = owner["apiVersion"].partition("/")[0]
    return bool(owner.get("controller")) and (group, owner["kind"]) == (GROUP, "NodeSet")


def _state(flags: set[str]) -> SlurmState:
    if not flags:
        return SlurmState.UNKNOWN
    if flags & _BUSY:
        return SlurmState.BUSY
    if "Drain" in flags and "Undrain" not in flags:
        return SlurmState.DRAINED
    return SlurmState.DOWN if "Down" in flags else SlurmState.OPEN


def _jobs_end(pod: Json) -> float | None:
    with suppress(ValueError, OverflowError):
        end = epoch(annotations_of(pod).get(DEADLINE_ANNOTATION))
        if 0 < end < epoch(pod["metadata"].get("creationTimestamp")) + _MAX_POD_AGE:
            return end
    return None


def own_reason(cause: str, present: str | None) -> str:
    """Returns gpugate's reason for a cordon, followed by any reason that someone else left on the Node.

    `present` is the current value of the Node's annotation for that reason.
    """
    own = _OWN_PREFIX + printable(cause.replace("|", "/"), _MAX_REASON_LENGTH)
    earlier = without_own_reason(present)
    return own if earlier is None else own + _BEFORE_EARLIER + earlier


def without_own_reason(present: str | None) -> str | None:
    """Returns the annotation as it was before `own_reason`."""
    if present is None or not present.startswith(_OWN_PREFIX):
        return present
    _, separator, earlier = present.partition(_BEFORE_EARLIER)
    return earlier if separator else None


def entry_for(reason: str) -> str:
    """Returns the entry of `gpugate.io/owned` that stands for exactly this reason."""
    return _ENTRY_PREFIX + hashlib.sha256(reason.encode(errors="replace")).hexdigest()[:12]


def reason_entries(owned: Collection[str]) -> set[str]:
    return {entry for entry in owned if entry.startswith(_ENTRY_PREFIX)}


def has_changed_reason(owned: Collection[str], annotations: Mapping[str, str]) -> bool:
    """Says whether someone has put other words in place of the reason that gpugate wrote."""
    reason = annotations.get(CORDON_REASON_ANNOTATION)
    return reason is not None and bool(reason_entries(owned)) and entry_for(reason) not in owned
