"""Moved to `repair.py`."""

from gpugate.config.repair import RepairStep

__all__ = ["RepairStep"]
