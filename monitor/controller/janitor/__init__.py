"""Cleans up finished GpuRequests and GpuMaintenances, and writes their status for unknown nodes."""
