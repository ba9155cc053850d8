"""Tracks the GPUs that have an uncleared permanent failure, so that the failure follows a GPU to any node."""

from collections.abc import Iterable

from gpugate.api.causes import Cause
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.history import GpuFault, History
from gpugate.api.incident import Incident
from gpugate.api.result import abbreviated, same_gpu


def permanent_failures(gpu: str, incident: Incident | None) -> list[Cause]:
    """Returns a GPU's failures that only a test can clear. A failure that names no GPU counts for all."""
    if incident is None:
        return []
    permanent = (cause for cause in incident.failures if cause.needs_proof)
    return [c for c in permanent if not c.named_gpus or any(same_gpu(gpu, named) for named in c.named_gpus)]


def note_gpu_faults(history: History, gpus: Iterable[str], spec: GpuNodeSpec, now: float) -> None:
    """Updates a history's failures of the node's GPUs. The entry of a GPU that has left the node is kept."""
    noted = {fault.uuid: fault for fault in history.gpu_faults}
    for gpu in gpus:
        failure = max(permanent_failures(gpu, spec.incident), key=lambda cause: cause.severity, default=None)
        if failure and spec.incident:
            failure = failure.replace(was_held=spec.incident.held_since is not None)
        # A GpuNode that never had the GPU's failure, such as a new GpuNode, cannot say that it is cleared.
        knows = failure is not None or abbreviated(gpu) in spec.failed_gpus
        if knows and (gpu not in noted or noted[gpu].failure != failure):
            noted[gpu] = GpuFault(uuid=gpu, at=now, failure=failure)
    history.gpu_faults = tuple(sorted(noted.values(), key=lambda fault: (fault.at, fault.uuid)))


def unresolved(gpus: Iterable[str], faults: Iterable[GpuFault]) -> dict[str, Cause]:
    """Returns the uncleared failure of each of these GPUs. If histories disagree, the latest entry wins."""
    latest = {fault.uuid: fault.failure for fault in sorted(faults, key=lambda fault: fault.at)}
    return {gpu: failure for gpu in gpus if (failure := latest.get(gpu))}
