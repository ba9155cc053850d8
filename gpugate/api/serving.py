"""What gpugate has done about a replica's label `gpugate.io/serving`: the annotation `serving-status`."""

from contextlib import suppress
from enum import StrEnum
from typing import Literal

from pydantic import ValidationError

from gpugate.api import names
from gpugate.api.record import Json, Record, Time

STOPPED_EVENT, RESUMED_EVENT, KEPT_EVENT = "ServingStopped", "ServingResumed", "ServingKept"
_MAX_LENGTH = 1000


class Reason(StrEnum):
    """Why a replica's label `gpugate.io/serving` has its value."""

    # With these two reasons, gpugate has set the label to "false".
    GPU_UNUSABLE = "GpuUnusable"
    AWAITS_RESTART = "AwaitsRestart"  # the fault is over, but the program has not restarted since
    # With the other reasons, the label stays "true" although the GPU is unusable.
    SET_BY_OWNER = "SetByOwner"  # someone has set the label back to "true"
    WIDESPREAD = "WidespreadFault"
    LAST_REPLICA = "LastReplica"
    IN_SELECTOR = "LabelInSelector"
    OWNER_UNREADABLE = "OwnerUnreadable"


class ServingStatus(Record):
    """The annotation's content. It is written with the label, so it shows whether gpugate set a "false"."""

    v: Literal[1] = 1
    uid: str  # the pod's uid, so that a copy of the annotation on another pod is ignored
    reason: Reason
    code: str  # the fault's code
    since: Time  # when the fault began, by the node's clock
    needs_restart: bool = False  # a program that was using the GPU cannot use it again

    @property
    def is_out(self) -> bool:
        """Whether gpugate has taken the replica out of its Service."""
        return self.reason in (Reason.GPU_UNUSABLE, Reason.AWAITS_RESTART)

    def encode(self) -> str:
        return self.model_dump_json()


def serving_status_of(pod: Json) -> ServingStatus | None:
    """Returns a pod's serving status, or None if it is missing, unreadable or copied from another pod."""
    text = (pod["metadata"].get("annotations") or {}).get(names.SERVING_ANNOTATION, "")
    with suppress(ValidationError):
        status = ServingStatus.model_validate_json(text[:_MAX_LENGTH])
        return status if status.uid == pod["metadata"]["uid"] else None
    return None
