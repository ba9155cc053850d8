"""The earlier name of `event_targets.py`."""

from monitor.controller.event_targets import event_targets as audience

__all__ = ["audience"]
