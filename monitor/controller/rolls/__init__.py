"""Handles a GpuMaintenance as a whole: which nodes its selector chooses, and whose turn it is.

A rolling maintenance, which the API calls a `roll`, takes only a few of its nodes out of service at a time.
"""
