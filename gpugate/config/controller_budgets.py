"""Moved to `budgets.py`."""

from gpugate.config.budgets import Pool, Scope, allowance, threshold

__all__ = ["Pool", "Scope", "allowance", "threshold"]
