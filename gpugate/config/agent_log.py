"""Moved to `agent.py`."""

from gpugate.config.agent import Action, KernelLogSettings, KnownLine

__all__ = ["Action", "KernelLogSettings", "KnownLine"]
