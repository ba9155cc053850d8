"""Implements `gpugate hold`, which takes nodes out of service in three ways. Each is a GpuMaintenance.

A manual *hold* begins at once. A *maintenance window* has a start time. A *rolling maintenance*, called a
`roll` in the code, holds a few nodes at a time. The time for which it holds one node is that node's *turn*.
"""
