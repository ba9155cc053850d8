"""Publishes the nodes' transitions (changes of state) and notes to the Events, the metrics and the log.

1. An entry is published only after the GpuNode that holds it has been saved.
2. A node's entries come in order, and each at most once. A controller that is killed may lose the last.
3. If one subscriber fails, the others are still called.
"""

import logging
from collections.abc import Callable
from functools import partial

from gpugate.kube.events import node_reference
from monitor.controller.events import Event, RecordEvent
from monitor.controller.node.actions import Publish

log = logging.getLogger(__name__)

Subscriber = Callable[[str, Publish], None]  # the first argument is the node's name


class Stream:
    def __init__(self, record_event: RecordEvent, *more: Subscriber) -> None:
        self.record_event = record_event
        self._subscribers: list[Subscriber] = [*more, _to_log, partial(_to_event, record_event)]

    def publish(self, node: str, news: Publish) -> None:
        """Passes a recorded transition or note on to every subscriber."""
        for subscriber in self._subscribers:
            try:
                subscriber(node, news)
            except Exception:
                log.exception("a transition was not passed on", extra={"node": node})


def _to_log(node: str, news: Publish) -> None:
    log.info(news.text, extra={"node": node, "reason": news.entry.reason})


def _to_event(record_event: RecordEvent, node: str, news: Publish) -> None:
    record_event(Event(node_reference(node), news.entry.reason, news.text, news.warning))
