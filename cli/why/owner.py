"""Reads from the status of a Job, or of any other owner of pods, whether and how it has ended.

`workload.py` uses it for a workload's headline, and to say whether more pods will come.
"""

from typing import NamedTuple

from cli.why.explanation import Advice
from gpugate.api.record import Json
from gpugate.kube.events import epoch

# A Job has `FailureTarget` as soon as it is bound to fail, and `Failed` once its pods have ended.
_FAILED_CONDITIONS = ("FailureTarget", "Failed")
_STATES = {
    "Complete": "has completed",
    "Completed": "has completed",
    "Succeeded": "has completed",
    "Suspended": "is suspended",
}


class OwnerStatus(NamedTuple):
    """What the status of an owner of pods says about the workload as a whole."""

    kind: str
    name: str
    state: str = ""  # completes the sentence "Job NAME ..."; empty while the workload is under way
    failed_at: float | None = None  # when it failed for good; None if it has not, 0 if the time is unknown
    why: str = ""  # the reason and message from its status
    parent: str = ""  # the kind of its own owner, such as CronJob
    namespace: str = ""

    @property
    def has_failed(self) -> bool:
        return self.failed_at is not None

    @property
    def outlook(self) -> str:
        """The sentences about what follows once the workload has failed."""
        failed = f"{self.kind} {self.name} has failed for good, and creates no more pods."
        if self.parent:
            return f"{failed} Whether another {self.kind} follows is up to its {self.parent}."
        return f"{failed} It must be submitted again."

    def advice(self, *, has_pods: bool) -> list[Advice]:
        """Says how to submit the failed workload again, unless its own owner decides that."""
        if self.parent:
            return []
        delete = f"kubectl delete {self.kind.lower()} {self.name} -n {self.namespace}"
        first = "Once you have its logs, delete" if has_pods else "Delete"
        return [Advice(text=f"{first} it and submit it again:", command=delete)]


def read_owner_status(kind: str, owner: Json) -> OwnerStatus:
    """Reads an owner's state from the conditions that Jobs, JobSets and Kubeflow's jobs share.

    An owner without such conditions, such as an Argo Workflow, is read by its `phase`.
    """
    metadata, status = owner["metadata"], _mapping(owner.get("status"))
    found = OwnerStatus(
        kind, metadata["name"], parent=controller_kind(owner), namespace=metadata["namespace"]
    )
    conditions = _true_conditions(status)
    for condition_type in _FAILED_CONDITIONS:
        if failed := conditions.get(condition_type):
            why = ": ".join(str(failed[key]) for key in ("reason", "message") if failed.get(key))
            return found._replace(state="has failed for good", failed_at=_transition_time(failed), why=why)
    phase = str(status.get("phase") or _mapping(status.get("state")).get("phase"))
    if phase == "Failed":
        return found._replace(state="has failed for good", failed_at=0, why=str(status.get("message", "")))
    return found._replace(state=next((_STATES[name] for name in (*conditions, phase) if name in _STATES), ""))


def controller_kind(obj: Json) -> str:
    """Returns the kind of the owner that manages an object, or an empty string if it has none."""
    references = obj["metadata"].get("ownerReferences", ())
    return next((str(reference["kind"]) for reference in references if reference.get("controller")), "")


def _true_conditions(status: Json) -> dict[str, Json]:
    """Returns the conditions whose status is True, by type."""
    listed = status.get("conditions")
    conditions = map(_mapping, listed if isinstance(listed, list) else [])
    return {
        str(condition.get("type")): condition for condition in conditions if condition.get("status") == "True"
    }


def _mapping(value: object) -> Json:
    """Returns the value if it is a mapping, or else an empty one.

    A custom resource's status can be anything.
    """
    return value if isinstance(value, dict) else {}


def _transition_time(condition: Json) -> float:
    """Returns when a condition last changed, or 0 if its time cannot be read."""
    try:
        return epoch(condition.get("lastTransitionTime"))
    except (ValueError, TypeError):
        return 0
