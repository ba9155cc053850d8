"""Moved to `lifecycle.py`."""

from gpugate.config.lifecycle import Correlation, Drain, ForeignCondition

__all__ = ["Correlation", "Drain", "ForeignCondition"]
