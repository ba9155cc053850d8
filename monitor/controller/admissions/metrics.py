"""The metrics of unchecked pods, of checks that cannot start, and of suspended injection."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge


class Metrics:
    def __init__(self, registry: CollectorRegistry, checks: Iterable[str]) -> None:
        self.unchecked = Counter(
            "gpugate_unchecked_pods", "GPU pods that were admitted without the webhook.", registry=registry
        )
        self.start_failures = Counter(
            "gpugate_check_start_failures",
            "Pods whose check could not start, because of its `image` or of its `container`.",
            ["check", "cause"],
            registry=registry,
        )
        for check in (*checks, "other"):
            for cause in ("image", "container"):
                self.start_failures.labels(check, cause)
        self.suspended = Gauge(
            "gpugate_injection_suspended_namespaces",
            "Namespaces whose new pods lack a check, because its image cannot be pulled.",
            registry=registry,
        )
