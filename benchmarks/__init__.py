"""Measures speed and memory.

Most figures are compared with a floor: the least that the same work costs without gpugate. See
docs/performance.md.
"""
