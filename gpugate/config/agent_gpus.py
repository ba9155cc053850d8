"""Moved to `agent.py`."""

from gpugate.config.agent import NvmlSettings

__all__ = ["NvmlSettings"]
