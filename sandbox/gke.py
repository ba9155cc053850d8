"""A stand-in for what GKE does with a node whose host is reported as faulty.

It follows Google's page "Manage AI-optimized GKE clusters": the cordon, the taint, the status label, a time
in which the machine is off, the refusal of a second request meanwhile, and the removal of the report.
"""

from gpugate.api.record import Json
from gpugate.kube.client import CONFLICT, NODES, Api, ApiError
from gpugate.util.errors import GpugateError

REPORT = "cloud.google.com/fault-behavior"
DESCRIPTION = "cloud.google.com/fault-description"
STATUS = "cloud.google.com/report-and-replace-status"
TAINT = "cloud.google.com/impending-node-termination"
_BEHAVIOURS = ("XID", "SDC", "PERFORMANCE", "unspecified")
_UNDER_WAY = ("PodsEvicted", "OperationRUNNING")


class FaultyHostHandler:
    """Handles one node's report. The caller sets the pace, as GKE takes from ten minutes to two weeks."""

    def __init__(self, api: Api, node: str) -> None:
        self._api, self._path = api, f"{NODES}/{node}"

    def report(self) -> tuple[str, str] | None:
        """Returns the behaviour that has been reported and its description, if there is a valid report."""
        metadata = self._api.get(self._path)["metadata"]
        behaviour = metadata["labels"].get(REPORT)
        description = metadata.get("annotations", {}).get(DESCRIPTION, "")
        return (behaviour, description) if behaviour in _BEHAVIOURS else None

    def begin(self) -> None:
        """Starts the operation on a reported node, unless one is under way."""
        if self._api.get(self._path)["metadata"]["labels"].get(STATUS) in _UNDER_WAY:
            raise GpugateError("GKE refuses a second request while it works on the first")
        for status in _UNDER_WAY:
            self._update({"labels": {STATUS: status}}, at_work=True)

    def finish(self) -> None:
        """Ends the operation, and removes the report, the taint and the cordon."""
        labels = {STATUS: "OperationDONE", REPORT: None}
        self._update({"labels": labels, "annotations": {DESCRIPTION: None}}, at_work=False)

    def _update(self, metadata: Json, *, at_work: bool) -> None:
        while True:
            node = self._api.get(self._path)
            taints = [taint for taint in node["spec"].get("taints", ()) if taint["key"] != TAINT]
            if at_work:
                taints.append({"key": TAINT, "effect": "NoSchedule"})
            version = {"resourceVersion": node["metadata"]["resourceVersion"]}
            spec = {"taints": taints, "unschedulable": at_work or None}
            try:
                self._api.patch(self._path, {"metadata": metadata | version, "spec": spec})
            except ApiError as error:
                if error.status != CONFLICT:
                    raise
            else:
                return
