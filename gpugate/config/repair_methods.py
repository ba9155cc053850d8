"""Moved to `repair.py`."""

from gpugate.config.repair import Mark, SiteJob, Template

__all__ = ["Mark", "SiteJob", "Template"]
