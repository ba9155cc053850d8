"""Tells the agent which of its latched findings have been dealt with.

A latched finding, such as an Xid in the kernel log, stays active until it is acknowledged or the node
reboots.
"""

from gpugate.api.findings import Remedy
from gpugate.api.report import Acknowledgement
from gpugate.api.request import RequestSpec
from monitor.controller.cache.snapshot import NodeSnapshot

_MAX_KEPT = 64  # older acknowledgements are dropped, unless one call adds more than this


def after_reset(view: NodeSnapshot, gpus: tuple[str, ...]) -> tuple[Acknowledgement, ...]:
    """Returns the spec's acknowledgements, plus one for each finding that the reset has dealt with.

    An empty `gpus` means that all of the node's GPUs were reset.
    """
    resettable = (finding for finding in view.findings if finding.remedy is Remedy.RESET)
    cured = (finding for finding in resettable if not gpus or finding.part.uuid in gpus)
    return _with(view, [Acknowledgement(key=finding.key, through=finding.last_seen) for finding in cured])


def after_release(
    view: NodeSnapshot, request: RequestSpec, *, force: bool, accept: bool
) -> tuple[Acknowledgement, ...]:
    """Returns the spec's acknowledgements, plus one for each finding that an operator's release covers.

    A fault that has recurred since the request was made stays active.
    """
    seen = {fault.name: fault.last_seen for fault in request.faults}
    new = [
        Acknowledgement(
            key=finding.key,
            through=min(seen.get(finding.key) or finding.last_seen, finding.last_seen),
            accepted=accept,
            mended=not force,
            waived=force,
        )
        for finding in view.findings
    ]
    return _with(view, new)


def _with(view: NodeSnapshot, new: list[Acknowledgement]) -> tuple[Acknowledgement, ...]:
    keys = {acknowledgement.key for acknowledgement in new}
    kept = [old for old in view.spec.acknowledged if old.key not in keys]
    return (*kept, *new)[-max(_MAX_KEPT, len(new)) :]
