"""Watches what became of admissions: pods that got in unchecked, and checks that cannot start.

This is the controller's work because the first happens exactly when the webhook is down.
"""

from monitor.controller.admissions.service import Admissions

__all__ = ["Admissions"]
