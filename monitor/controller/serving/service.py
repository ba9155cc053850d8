"""Writes the label `gpugate.io/serving`, which takes a replica with an unusable GPU out of its Service.

What gpugate has done is recorded on the pod, so a new leader can undo it.
"""

import logging
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from gpugate.api.record import Json
from gpugate.api.serving import Reason, ServingStatus
from gpugate.kube.client import ApiError, namespaced
from gpugate.kube.workqueue import Priority
from monitor.controller.cache.by_node import ByNode
from monitor.controller.cache.snapshot import Pod
from monitor.controller.events import Event, RecordEvent
from monitor.controller.node.context import Context
from monitor.controller.reconciler import ControllerContext, Reconciler, for_each
from monitor.controller.serving import messages
from monitor.controller.serving.guards import (
    Budgets,
    Objection,
    budgets_of,
    owners_objection,
    services_objection,
    services_that_drop,
)
from monitor.controller.serving.plan import Plan, plan_for
from monitor.controller.serving.recount import Recounts
from monitor.controller.serving.replica import FALSE, Replica, read_replica, write_status

log = logging.getLogger(__name__)

# Owners and Services are not watched. So a reason to leave the label alone is checked again at this interval,
# in seconds.
_OBJECTION_POLL_INTERVAL = 10.0


class _Review(NamedTuple):
    """What the API server has said about taking a pod out of its Services."""

    objection: Objection | None = None
    services: list[str] | None = None  # the Services that the pod would leave; None if not listed


class ServingLabels(Reconciler[str]):
    """Keeps the replicas' labels up to date. Its keys are node names.

    It has one worker. With two, each could take out one of a Service's last two replicas at the same time.
    """

    name = "serving"
    longest_pause = 3.0

    def __init__(self, context: ControllerContext, record_event: RecordEvent) -> None:
        super().__init__(context)
        self._record_event = record_event
        self._replicas: ByNode[Replica] = ByNode(self._on_node)
        self._recounts = Recounts(self._api)
        self._read = partial(read_replica, kinds=context.settings.resource_names)
        context.cache.pods.add_store(self._read, self._replicas.update)
        context.cache.on_node.append(self._on_node)

    def initial_keys(self) -> Iterable[str]:
        return filter(self._may_have_work, self._cache.nodes.snapshot())

    def _on_node(self, name: str, priority: Priority) -> None:
        if self.lane.is_open and self._may_have_work(name):
            self.enqueue(name, priority)

    def _may_have_work(self, name: str) -> bool:
        record = self._cache.records.get(name)
        return any(replica.status or (record and record.findings) for replica in self._replicas.on(name))

    def reconcile(self, key: str) -> None:
        """Updates each replica on a node whose status is out of date."""
        if (view := self._cache.snapshot(key)) is None:
            return
        ctx = Context.of_node_alone(view, self._settings, self._api.now())
        replicas = {replica.uid: replica for replica in self._replicas.on(key)}
        outdated = [
            pod
            for pod in view.pods
            if (replica := replicas.get(pod.uid)) and plan_for(ctx, pod, replica).status != replica.status
        ]
        for_each(outdated, partial(self._update, ctx))
        statuses = ((pod, replicas[pod.uid].status) for pod in view.pods if pod.uid in replicas)
        if self._leading():
            self._recounts.ask_for(
                key, [(pod, status) for pod, status in statuses if status and status.is_out]
            )

    def _update(self, ctx: Context, pod: Pod) -> None:
        """Decides again for the pod as the API server has it, and writes the result."""
        live = self._api.find(namespaced(pod.namespace, "pods", pod.name))
        replica = self._read(live) if live else None
        if live is None or replica is None or replica.uid != pod.uid:
            return
        plan, review = plan_for(ctx, pod, replica), _Review()
        if plan.status and plan.status.is_out and replica.label != FALSE:
            review = self._review(live, plan.status)
        if plan.status and review.objection:
            plan = plan._replace(status=plan.status.replace(reason=review.objection.reason))
            if review.objection.reason is not Reason.IN_SELECTOR:  # a workload's selector never changes
                self.enqueue_after(pod.node, _OBJECTION_POLL_INTERVAL)
        if plan.status == replica.status or not self._leading():
            return
        if not write_status(self._api, live, plan.status):
            return
        if event := self._event(ctx, pod, live, replica, plan, review):
            log.info(event.message, extra={"node": pod.node, "reason": event.reason})
            self._record_event(event)

    def _review(self, pod: Json, status: ServingStatus) -> _Review:
        """Asks the API server whether it would do harm to set the pod's label to "false"."""
        if objection := owners_objection(self._api, pod):
            return _Review(objection)
        services = services_that_drop(self._api, pod)
        since = status.since - self._settings.quarantine.correlation.window
        objection = services_objection(self._api, pod, services, at_once_since=since)
        return _Review(objection, [service["metadata"]["name"] for service in services])

    def _event(
        self, ctx: Context, pod: Pod, live: Json, replica: Replica, plan: Plan, review: _Review
    ) -> Event | None:
        """Returns the Event that tells the pod's owner of a new status, or None if the change needs none."""
        old, new = replica.status, plan.status
        if new is None:
            was_out = old and old.is_out and replica.label == FALSE
            return messages.resumed(pod, old, may_act=ctx.may_act) if old and was_out else None
        if old and old.reason is new.reason:
            return None
        if new.reason is Reason.AWAITS_RESTART:
            return messages.awaits_restart(pod, new)
        if plan.fault is None:
            return None
        if new.is_out:
            return messages.stopped(pod, plan.fault, review.services, self._budgets(live))
        return messages.kept(pod, plan.fault, new.reason, review.objection.about if review.objection else "")

    def _budgets(self, pod: Json) -> Budgets:
        """Returns the pod's disruption budgets, or none if they cannot be listed.

        The label is already written. A retry would not record the Event, so the Event goes out without them.
        """
        try:
            return budgets_of(self._api, pod)
        except ApiError as error:
            log.warning("cannot list disruption budgets", extra={"error": str(error)})
            return Budgets()
