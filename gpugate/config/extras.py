"""Moved to `services.py`."""

from gpugate.config.services import NetworkPolicy

__all__ = ["NetworkPolicy"]
