"""Decides where injection is suspended.

A namespace is suspended only for its own pods' failures. A tenant can make a pull fail, for example by
deleting a pull secret, and must not be able to switch off anyone else's checks that way.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from gpugate.core.settings.injection import SuspensionSettings
from gpugate.kube.suspensions import Suspension

_LONGEST = 3600.0


@dataclass(frozen=True)
class PullFailure:
    namespace: str
    image: str
    node: str
    since: float


@dataclass(frozen=True)
class Ended:
    """The latest suspension of one image in one namespace."""

    at: float
    suspension: Suspension


def to_suspend(
    failures: Iterable[PullFailure],
    current: Collection[Suspension],
    ended: Iterable[Ended],
    settings: SuspensionSettings,
    now: float,
) -> list[Suspension]:
    suspended = {(each.namespace, each.image) for each in current}
    earlier = {(each.suspension.namespace, each.suspension.image): each for each in ended}
    groups: dict[tuple[str, str], list[PullFailure]] = defaultdict(list)
    for failure in failures:
        key = failure.namespace, failure.image
        # A pod that was stuck before the image came back may be waiting out the kubelet's back-off.
        if key not in suspended and (key not in earlier or failure.since > earlier[key].at):
            groups[key].append(failure)
    return [
        Suspension(
            namespace=namespace,
            image=image,
            node=group[0].node,
            since=now,
            not_before=now + _shortest(earlier.get((namespace, image)), settings, now),
        )
        for (namespace, image), group in groups.items()
        if len(group) >= settings.pods or now - min(each.since for each in group) >= settings.after
    ]


def _shortest(earlier: Ended | None, settings: SuspensionSettings, now: float) -> float:
    """The probe cannot use a tenant's pull secret. If that is the fault, each resumption strands pods."""
    if earlier is None or now - earlier.at > _LONGEST:
        return settings.at_least
    return max(
        settings.at_least, min(2 * (earlier.suspension.not_before - earlier.suspension.since), _LONGEST)
    )
