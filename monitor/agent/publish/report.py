"""Writes the agent's report to the GpuNode's status, and a copy of it to the state file."""

import time
from contextlib import suppress
from pathlib import Path

from gpugate.api import names
from gpugate.api.report import Report
from gpugate.hardware.nvml.judges import resets_alone
from gpugate.kube.client import GPUNODES, Api
from monitor.agent.cluster import GpuNodeView
from monitor.agent.host import Host
from monitor.agent.loops import now
from monitor.agent.monitor import Monitor
from monitor.agent.publish.loop import Allowance, Writer
from monitor.agent.state import State, save_state
from monitor.agent.users import DeviceUsers

# A report leaves out fields that are None, and a merge patch would then keep their old values.
_CLEARED = dict.fromkeys(("logSequence", "resetsAlone", "domain", "unstableLink"))
_SAVE_INTERVAL = 30  # seconds; the watches' baselines change without waking the writer, so it polls


def _without_volatile_fields(report: Report) -> Report:
    """Blanks the fields that change all the time, so that a change in only those causes no write."""
    return report.model_copy(update={"heartbeat": 0, "log_sequence": None})


class ReportWriter(Writer):
    name = "report"

    def __init__(
        self, api: Api, node: str, monitor: Monitor, users: DeviceUsers, host: Host, *, heartbeat: float
    ) -> None:
        super().__init__(heartbeat=heartbeat, allowance=Allowance(burst=20, interval=2))
        self._api, self._path, self._monitor = api, f"{GPUNODES}/{node}/status", monitor
        self._users, self._host = users, host
        self._uid: str | None = None  # the GpuNode's uid; None while there is no GpuNode
        self._users_wanted = False  # the controller needs to know which pod has which devices
        self._resets_alone: bool | None = None  # whether one GPU can be reset while the others work
        self._written: tuple[str, Report] | None = None  # the GpuNode's uid and the report at the last write

    def update_observed(self, gpunode: GpuNodeView | None) -> None:
        """Takes the GpuNode from the informer, or None if there is no such object.

        The controller creates the GpuNode. If it is created again, with a new uid, the report is written
        again.
        """
        if gpunode and self._uid is None:
            self._users.restore(gpunode.report)
            self._resets_alone = gpunode.report.resets_alone
        self._users_wanted = gpunode is not None and (
            gpunode.instructions.state != names.State.HEALTHY or gpunode.instructions.report_users
        )
        self._uid = gpunode.uid if gpunode else None
        self.wake.set()

    def write(self, *, beat: bool) -> bool:
        uid, report = self._uid, self._report()
        if uid is None or (not beat and self._written == (uid, _without_volatile_fields(report))):
            return False
        # This is a merge patch, so it leaves the runner's `status.runner` alone.
        self._api.patch(self._path, {"status": _CLEARED | report.to_json()})
        self._written = (uid, _without_volatile_fields(report))
        return True

    def _report(self) -> Report:
        """Returns the monitor's report, with the pods' devices added while the controller needs them.

        A healthy node leaves them out, so that pods come and go without a write.
        """
        report = self._monitor.state(time.time()).report
        extra: dict[str, object] = {"pod_xids": self._users.xids(now())}
        if report.findings or report.echoes or self._users_wanted:
            switches = self._host.has_nvswitches()
            alone = resets_alone(
                self._monitor.facts.details,
                has_switches=switches,
                has_fabric_manager=switches and self._host.runs_fabric_manager(),
            )
            if alone is not None:
                self._resets_alone = alone
            extra |= {"users": self._users.users(now()), "resets_alone": self._resets_alone}
        return report.model_copy(update=extra)


class StateWriter(Writer):
    name = "state"

    def __init__(self, path: Path, node: str, monitor: Monitor) -> None:
        super().__init__(heartbeat=_SAVE_INTERVAL, allowance=Allowance(burst=20, interval=1))
        self._path, self._node, self._monitor = path, node, monitor
        self._written: State | None = None

    def write(self, *, beat: bool) -> bool:
        state = self._monitor.state(time.time()).model_copy(update={"node": self._node})
        comparable = state.model_copy(update={"report": _without_volatile_fields(state.report)})
        if comparable == self._written:
            return False
        save_state(self._path, state)
        self._written = comparable
        return True

    def finish(self) -> None:
        """Saves the state once more after `stop`, in case the rate limit delayed the last change."""
        self.thread.join(5)
        with suppress(OSError):
            self.write(beat=True)
