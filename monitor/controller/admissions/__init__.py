"""Watches what became of admissions: pods that got in unchecked, and checks that cannot start.

This is the controller's work because the first happens exactly when the webhook is down.
"""

from collections.abc import Callable
from typing import Any

from prometheus_client import CollectorRegistry

from gpugate.checking.policy import Policies
from monitor.controller.admissions.evictor import WaitingPods
from monitor.controller.admissions.metrics import Metrics
from monitor.controller.admissions.reports import Reports
from monitor.controller.admissions.sightings import Sightings
from monitor.controller.admissions.suspender import Suspender
from monitor.controller.reconciler import Reconciler, Shared


def admissions(
    shared: Shared, registry: CollectorRegistry, fleet: Callable[[], int]
) -> list[Reconciler[Any]]:
    """Returns the reconcilers. `fleet` returns the number of GPU nodes."""
    sightings, metrics = Sightings(shared), Metrics(registry, Policies(shared.settings).of("").catalogue)
    waiting = WaitingPods(shared, sightings)
    return [
        Reports(shared, sightings, metrics),
        waiting,
        Suspender(shared, sightings, waiting, metrics, fleet),
    ]
