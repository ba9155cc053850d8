"""Follows up on the webhook: finds pods that were admitted without checks, and checks that cannot start.

The controller does this work, because pods are admitted without checks exactly when the webhook is down.
"""

from collections.abc import Callable
from typing import Any

from prometheus_client import CollectorRegistry

from gpugate.checking.policy import Policies
from monitor.controller.admissions.events import AdmissionEvents
from monitor.controller.admissions.evictor import WaitingPods
from monitor.controller.admissions.metrics import Metrics
from monitor.controller.admissions.problem_pods import ProblemPods
from monitor.controller.admissions.suspender import Suspender
from monitor.controller.events import RecordEvent
from monitor.controller.reconciler import ControllerContext, Reconciler


def admissions(
    context: ControllerContext,
    registry: CollectorRegistry,
    record_event: RecordEvent,
    fleet: Callable[[], int],
) -> list[Reconciler[Any]]:
    """Returns this package's reconcilers. `fleet` returns the number of GPU nodes."""
    problem_pods = ProblemPods(context)
    metrics = Metrics(registry, Policies(context.settings).of("").catalogue)
    waiting = WaitingPods(context, problem_pods, record_event)
    return [
        AdmissionEvents(context, problem_pods, metrics),
        waiting,
        Suspender(context, problem_pods, waiting, metrics, record_event, fleet),
    ]
