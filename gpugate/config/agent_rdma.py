"""Moved to `agent.py`."""

from gpugate.config.agent import RdmaSettings

__all__ = ["RdmaSettings"]
