"""The cause for a node that has had a failure and no longer answers. Only a repair from outside can help."""

from collections.abc import Iterator

from gpugate.api.causes import Unresponsive
from gpugate.api.names import Mode, State
from gpugate.config.base import format_duration
from monitor.controller.cache.snapshot import Onset
from monitor.controller.node.breaker import last_resume_time
from monitor.controller.node.budgets import scope_of
from monitor.controller.node.causes import base
from monitor.controller.node.causes.base import CauseKind, Policy, Proof
from monitor.controller.node.facts import Facts

_KIND = Unresponsive()


class UnresponsiveNodes(CauseKind[Unresponsive]):
    stored = Unresponsive

    def observe(self, facts: Facts) -> Iterator[Unresponsive]:
        incident, settings = facts.spec.incident, facts.settings.repair.unresponsive
        if not (settings.enabled and facts.mode is Mode.REPAIR and incident and incident.failures):
            return
        if facts.now >= facts.answer_deadline and not _may_be_off_on_purpose(facts):
            yield Unresponsive(message=f"the node has not answered for {format_duration(settings.after)}")

    def policy(self, cause: Unresponsive, facts: Facts, *, present: bool) -> Policy:
        return Policy(
            cause=cause,
            active=present,
            expects_restart=True,
            may_be_shared=True,
            drain_at=base.usual_drain_time(cause, facts),
            repair=base.usual_repair(cause, facts),
            needs_outside_repair=True,
            proof=Proof(whole_node=True),
        )

    def onsets_without_cause(self, facts: Facts) -> Iterator[Onset]:
        """Yields when the node fell silent, even if it has no incident.

        A network fault silences healthy nodes as well. Counting them lets the circuit breaker recognise such
        a fault.
        """
        since, resumed = facts.node.platform.silent_since, last_resume_time(facts.view.resumed, _KIND.code)
        if not facts.settings.repair.unresponsive.enabled or since is None or since <= resumed:
            return
        if not _may_be_off_on_purpose(facts):
            pool = scope_of(facts.node.pool)
            yield Onset(_KIND.signature, since, pool, resume_order=resumed, correlated=True)


def _may_be_off_on_purpose(facts: Facts) -> bool:
    """Says whether a repair, an autoscaler or a person may have turned the machine off."""
    spec, platform = facts.spec, facts.node.platform
    if platform.deleting or platform.scaling_down or any(window.near for window in spec.maintenance):
        return True
    if spec.state is State.NEEDS_HUMAN:  # a technician may be working on the machine
        is_known = any(cause.signature == _KIND.signature for cause in facts.incident.causes)
        # The exception is a node that was already unresponsive when it entered NeedsHuman.
        return not (is_known and (platform.silent_since or 0) <= spec.since)
    return spec.state is State.REPAIRING and facts.incident.attempts[-1].launched
