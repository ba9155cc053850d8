"""The webhook's metrics. Each worker counts in a file under $PROMETHEUS_MULTIPROC_DIR; a scrape adds them."""

from collections.abc import Callable, Iterable
from enum import StrEnum

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 1, 2.5)


class Outcome(StrEnum):
    INJECTED = "injected"
    SKIPPED = "skipped"  # the pod has GPUs, and none of its checks applies
    UNTOUCHED = "untouched"  # the pod has no GPUs, or wants no checks
    REFUSED = "refused"
    INVALID = "invalid"  # the request was not an AdmissionReview of a pod
    ERROR = "error"


class Metrics:
    def __init__(self, checks: Iterable[str], registry: CollectorRegistry | None = None) -> None:
        admissions = Counter("gpugate_admissions", "Admission requests.", ["outcome"], registry=registry)
        skipped = Counter(
            "gpugate_admission_skipped_checks", "Checks left out of pods.", ["check"], registry=registry
        )
        self.admissions = {outcome: admissions.labels(outcome) for outcome in Outcome}
        self.skipped = {check: skipped.labels(check) for check in checks}
        self.seconds = Histogram(
            "gpugate_admission_duration_seconds", "Time to answer.", buckets=_BUCKETS, registry=registry
        )


class _Expiry:
    def __init__(self, read: Callable[[], float]) -> None:
        self._read = read

    def collect(self) -> Iterable[GaugeMetricFamily]:
        yield GaugeMetricFamily(
            "gpugate_webhook_certificate_expiry_timestamp_seconds",
            "When the serving certificate expires; 0 while there is none.",
            self._read(),
        )


def scraped_registry(certificate_expiry: Callable[[], float]) -> CollectorRegistry:
    """Returns the registry that adds up the workers' counts, and reports the certificate's expiry."""
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    registry.register(_Expiry(certificate_expiry))
    return registry
