"""The runner's metrics. The checks' verdicts are counted by the controller, wherever they ran."""

from enum import StrEnum

from prometheus_client import CollectorRegistry, Counter

from preflight.outcome import CheckOutcome


class Answer(StrEnum):
    """How the runner answered a request from a check's container."""

    RAN = "ran"
    REUSED = "reused"
    KNOWN_FAULT = "known_fault"
    REFUSED = "refused"
    ABANDONED = "abandoned"  # the pod ended before it got an answer


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        requests = Counter(
            "gpugate_runner_requests", "Requests from pods' checks.", ["answer"], registry=registry
        )
        self._requests = {answer: requests.labels(answer) for answer in Answer}

    def count(self, answer: Answer) -> None:
        self._requests[answer].inc()

    def count_outcome(self, outcome: CheckOutcome) -> None:
        if outcome.known:
            self.count(Answer.KNOWN_FAULT)
        elif outcome.reused is not None:
            self.count(Answer.REUSED)
        else:
            self.count(Answer.RAN)
