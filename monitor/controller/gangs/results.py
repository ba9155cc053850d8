"""Records an Event when the check `nccl-peers` lets a pod start although the check has not passed."""

from cachetools import TTLCache

from gpugate.api import names
from gpugate.api.findings import Verdict
from gpugate.hardware.nccl.pair_judge import UNBLAMED_CODES
from gpugate.kube.events import node_reference
from gpugate.util.text import printable
from monitor.controller.cache.snapshot import Outcome, Pod
from monitor.controller.events import Event, RecordEvent
from monitor.controller.reconciler import ControllerContext

PATH_FAILED_EVENT, NOT_TESTED_EVENT = "RdmaPathFailed", "PeersNotTested"
# What fails for one member of a gang often fails for thousands. So only a few pods of a gang get an Event of
# one kind. The count expires after `_WINDOW` seconds.
_MAX_PER_GANG, _WINDOW = 4, 600.0
_MAX_REMEMBERED = 10_000


class PeerResults:
    """Listens to the pods. A pod can forge its result, so a result leads to nothing more than an Event."""

    def __init__(self, context: ControllerContext, record_event: RecordEvent) -> None:
        self._context, self._record_event = context, record_event
        self._sent: TTLCache[tuple[str, str], int] = TTLCache(_MAX_REMEMBERED, _WINDOW, context.api.now)

    def on_pod(self, old: Pod | None, new: Pod) -> None:
        """Reports each new inconclusive result of `nccl-peers` in a user's pod."""
        # The results of gpugate's test pods go into the node's record.
        if new.namespace == self._context.namespace or not self._context.leading():
            return
        earlier = old.outcomes if old and old.uid == new.uid else ()
        for outcome in new.outcomes:
            is_open = outcome.check == names.NCCL_PEERS and outcome.verdict is Verdict.INCONCLUSIVE
            if is_open and outcome not in earlier:
                self._report(new, outcome)

    def _report(self, pod: Pod, outcome: Outcome) -> None:
        result, where = outcome.result, f"In pod {pod.name} on node {pod.node}"
        detail = f"{result.code}: {printable(result.message, 600)}" if result else ""
        if result and result.code in UNBLAMED_CODES:
            self._report_failed_path(pod, where, detail)
        elif pod.gang and self._may_send(pod.gang, NOT_TESTED_EVENT, _MAX_PER_GANG):
            what = "did not run" if outcome.not_run else "was inconclusive"
            why = detail or f"The log of its container {names.CONTAINER_PREFIX}{names.NCCL_PEERS} says why"
            message = f"{where}, {names.NCCL_PEERS} {what}, so the pod starts without a pass. {why}."
            self._record_event(Event(pod, NOT_TESTED_EVENT, message, warning=not outcome.not_run))

    def _report_failed_path(self, pod: Pod, where: str, detail: str) -> None:
        """Tells the pod's owner and the node's operators of a failed path that no node is blamed for."""
        if not self._may_send(pod.gang or pod.namespace, PATH_FAILED_EVENT, _MAX_PER_GANG):
            return
        finding = f"{names.NCCL_PEERS} found a failed or slow path, and cannot blame one node ({detail})."
        message = f"{where}, {finding} The pod starts, but may hang or be slow. Tell the cluster's operators."
        self._record_event(Event(pod, PATH_FAILED_EVENT, message))
        if self._may_send(f"node {pod.node}", PATH_FAILED_EVENT, 1):
            message = (
                f"A pod reports that {finding} To find the cause, test this node and at least two others: "
                f"gpugate verify {pod.node} NODE NODE --peers --wait"
            )
            self._record_event(Event(node_reference(pod.node), PATH_FAILED_EVENT, message))

    def _may_send(self, subject: str, reason: str, limit: int) -> bool:
        """Says whether the subject is still below its limit of recent Events, and if so counts one more."""
        if (count := self._sent.get((subject, reason), 0)) >= limit:
            return False
        self._sent[subject, reason] = count + 1
        return True
