"""Reads what the annotations of a pod or a namespace ask of a drain, for the controller and the webhook."""

from collections.abc import Mapping
from typing import NamedTuple

from gpugate.api import names
from gpugate.config.base import parse_duration
from gpugate.util.text import printable

_NO_DISRUPTION = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}


class DrainPolicy(NamedTuple):
    policy: str | None = None  # `evict` or `wait`; None if the annotations state only a deadline
    deadline: float | None = None  # how many seconds a drain waits for the pod
    foreign_key: str = ""  # the annotation of another tool that the policy comes from, if any


def read_annotations(annotations: Mapping[str, object]) -> DrainPolicy | None:
    """Returns the policy that the annotations state, or None if they state none.

    An unknown word, such as `never`, is read as `wait`, because its author surely did not mean `evict`.
    """
    word = _word(annotations, names.DRAIN_ANNOTATION)
    foreign = (key for key, value in _NO_DISRUPTION.items() if _word(annotations, key) == value)
    foreign_key = "" if word else next(foreign, "")
    policy = None
    if word == "evict":
        policy = "evict"
    elif word or foreign_key:
        policy = "wait"
    stated = DrainPolicy(policy, _deadline(annotations), foreign_key)
    return None if stated == DrainPolicy() else stated


def drain_warnings(annotations: Mapping[str, object]) -> list[str]:
    """Returns an admission warning for each drain annotation whose value cannot be read."""
    warnings = []
    if (word := _word(annotations, names.DRAIN_ANNOTATION)) not in ("", "evict", "wait"):
        warnings.append(
            f"gpugate reads {names.DRAIN_ANNOTATION}: {printable(word, 40)} as wait; write evict or wait"
        )
    if _word(annotations, names.DRAIN_DEADLINE_ANNOTATION) and _deadline(annotations) is None:
        warnings.append(f"gpugate cannot read {names.DRAIN_DEADLINE_ANNOTATION}; write a duration such as 6h")
    return warnings


def _word(annotations: Mapping[str, object], key: str) -> str:
    return str(annotations.get(key) or "").strip().lower()


def _deadline(annotations: Mapping[str, object]) -> float | None:
    try:
        return float(str(parse_duration(_word(annotations, names.DRAIN_DEADLINE_ANNOTATION)[:40])))
    except ValueError:
        return None
