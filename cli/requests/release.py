"""Plans the release of one node for `gpugate release`, and tells the operator what comes of it.

A release returns a held node to service. A *turn* is the time for which a rolling maintenance holds one node.
"""

import time
from dataclasses import dataclass

from cli.holds.find import has_begun, unfinished
from cli.requests.collection import POLL_INTERVAL
from cli.requests.live_node import LiveNode, NodeReader
from cli.requests.submit import request_about
from cli.views.terminal import say, some
from gpugate.api.findings import REPAIRS
from gpugate.api.names import HELD_LABEL, State
from gpugate.api.operator_action import OperatorAction
from gpugate.api.request import RequestAction, RequestPhase, RequestSpec, RequestStatus
from gpugate.kube.events import timestamp
from gpugate.util.errors import GpugateError
from monitor.controller.cache.snapshot import NodeMaintenance, NodeSnapshot
from monitor.controller.node.context import Context
from monitor.controller.node.fleet import Fleet
from monitor.controller.node.release import skipped_by_release
from monitor.controller.node.requests import why_not_releasable


@dataclass(frozen=True)
class Release:
    """The release of one node."""

    live: LiveNode
    to_end: tuple[str, ...]  # the names of the holds, maintenance windows and turns that the release ends
    future: tuple[NodeMaintenance, ...]  # the maintenance windows and turns that have not begun, and so stay
    force: bool
    accept: bool  # --accept-hardware
    skipped_wait: str  # in words, the wait that the release cuts short; empty if there is none
    now: float

    @classmethod
    def plan(
        cls, live: LiveNode, maintenances: list[NodeMaintenance], now: float, *, force: bool, accept: bool
    ) -> "Release | None":
        """Works out what a release would end. If there is nothing to release, says so and returns None.

        Raises an error if the node cannot be released.
        """
        view = live.view
        if view.damage and view.damage.newer and not force:
            raise GpugateError(
                f"{live.name} cannot be verified, as {view.damage.problem}; --force returns it untested"
            )
        planned = unfinished(maintenances, live.name, now)
        future = tuple(entry for entry in planned if not has_begun(entry, now))
        begun = [entry.name for entry in planned if has_begun(entry, now)]
        # A release also ends a cloud's maintenance window that is in effect (`near`).
        announced = [
            window.source for window in view.spec.maintenance if window.near and not window.by_operator
        ]
        release = cls(
            live, (*begun, *announced), future, force, accept, skipped_by_release(view.spec, now), now
        )
        return release if release._has_something_to_do() else None

    def _has_something_to_do(self) -> bool:
        """Says whether a GpuRequest is needed. If none is, this prints the reason.

        Raises an error if the node is held only for a maintenance window that has not begun.
        """
        node, view = self.live.name, self.live.view
        has_past_to_forgive = view.spec.outliers or view.spec.is_distrusted
        if self.to_end or view.damage or (self.accept and has_past_to_forgive):
            return True
        if view.spec.state is State.HEALTHY and not view.node.held:
            say(f"{node} is not held.")
            self.report_what_stays(view)
            return False
        if view.spec.state is State.MAINTENANCE and self._held_for(view) and not self.accept:
            self.report_what_stays(view)
            raise GpugateError(f"{node} is not released, as it is held only for a window that has not begun")
        return True

    def request(self, signature: OperatorAction) -> RequestSpec:
        spec = request_about(self.live, RequestAction.RELEASE, signature)
        return spec.replace(maintenance=self.to_end, force=self.force, accept_hardware=self.accept)

    def report_start(self) -> None:
        """Says what is being released, and warns of what the release skips or leaves unrepaired."""
        if state := self._state():
            say(f"Releasing {self.live.name}, which was {state}")
        if self.skipped_wait:
            say(f"That skips {self.skipped_wait}. {self.live.view.spec.wait_cause}")
        self._warn_of_faults()

    def report_dry_run(self) -> None:
        """Says what the release would do. Raises an error if the controller would refuse it."""
        if refusal := self._predict_refusal():
            raise GpugateError(refusal)
        how = "untested" if self.force else "once it passes any checks that are due"
        sentence = f"{self.live.name} would be released {how}."
        state = self._state()
        say(f"{sentence} It is {state}" if state else sentence)
        if self.skipped_wait:
            say(f"That would skip {self.skipped_wait}. {self.live.view.spec.wait_cause}")
        self._warn_of_faults()
        for name in self.to_end:
            say(f"That would end {name} for {self.live.name}.")
        self.report_what_stays(self.live.view)

    def report_answer(self, answer: RequestStatus, reader: NodeReader, deadline: float) -> None:
        """Prints the controller's answer. Raises an error for a refusal, or if --force left the node held."""
        node = self.live.name
        if answer.phase is RequestPhase.REFUSED:
            raise GpugateError(f"{node} is not released, as {answer.message}. See `gpugate why {node}`")
        for ended in answer.ended:
            say(f"Ended {ended}.")
        view = _wait_until_hold_is_lifted(reader, node, deadline)
        self.report_what_stays(view)
        if view.spec.state is State.HEALTHY:
            say(f"{node} is released.")
        elif self.force and view.spec.state is State.MAINTENANCE:
            raise GpugateError(f"{node} is not back in service: {answer.message}")
        elif self.force:
            raise GpugateError(f"{node} was released, but is {view.spec.state}: {view.spec.message}")
        else:
            say(f"{node}: {answer.message}. `gpugate why {node}` shows its progress.")

    def report_what_stays(self, view: NodeSnapshot) -> None:
        """Prints the future maintenance windows and turns, which a release does not cancel."""
        holding = self._held_for(view)
        for entry in self.future:
            if entry.awaits_turn:
                say(
                    f"{entry.node} still waits for its turn in the rolling maintenance "
                    f"{entry.name} ({entry.note})."
                )
                continue
            effect = f", and already keeps {entry.node} held" if entry in holding else ""
            say(
                f"The maintenance window at {timestamp(entry.start or 0)} ({entry.note}) stays{effect}. "
                f"`gpugate hold --cancel {entry.name}` cancels it."
            )

    def _context(self) -> Context:
        """Returns the node as the controller would judge it."""
        return Context.of(self.live.view, Fleet(self.live.settings), self.live.settings, self.now)

    def _predict_refusal(self) -> str:
        """Returns why the controller would refuse the release, by its own rule, or else an empty string."""
        live = self.live
        if live.view.damage and live.view.damage.newer:
            return ""  # the controller has set this node aside, and `plan` has already required --force
        why = why_not_releasable(self._context())
        if not why:
            return ""
        refusal = f"{live.name} would not be released, as {why}. See `gpugate why {live.name}`"
        if not live.knows_settings:
            refusal += ". gpugate's settings cannot be read, so this answer assumes the default ones"
        return refusal

    def _warn_of_faults(self) -> None:
        """Names the active faults and the failed checks that need a repair."""
        faults = [policy.cause for policy in self._context().problems if policy.cause.remedy in REPAIRS]
        if not faults:
            return
        codes = some(sorted({fault.code for fault in faults}))
        repair = max((fault.remedy for fault in faults), key=lambda remedy: remedy.rank)
        outcome = "new pods may get the faulty part" if self.force else "expect it to fail verification"
        say(
            f"Warning: gpugate last saw {codes} on {self.live.name}, and a release repairs nothing. "
            f"Unless it has had a {repair.noun}, {outcome}."
        )

    def _state(self) -> str:
        """Describes why the node is held. Returns an empty string if it has no incident."""
        view = self.live.view
        if view.damage:
            return f"{view.node.labels.get(HELD_LABEL, 'set aside')}: {view.damage.problem}"
        return f"{view.spec.state}: {view.spec.message}" if view.spec.incident else ""

    def _held_for(self, view: NodeSnapshot) -> list[NodeMaintenance]:
        """Returns the future maintenance windows that are so near that the node already takes no new work."""
        near = {window.uid for window in view.spec.maintenance if window.near}
        return [entry for entry in self.future if entry.uid in near]


def _wait_until_hold_is_lifted(reader: NodeReader, node: str, deadline: float) -> NodeSnapshot:
    """Waits while the GpuNode is Healthy but the Node is still held, and then returns the node.

    Raises an error if the Node is still held at `deadline`, which is on the monotonic clock.
    """
    while True:
        view = reader.read(node).view
        if view.spec.state is not State.HEALTHY or not view.node.held:
            return view
        if time.monotonic() >= deadline:
            raise GpugateError(f"{node} was released, but its hold is not lifted yet. See `gpugate doctor`")
        time.sleep(POLL_INTERVAL)
