"""The tests that gpugate runs itself. `queue.py` runs one at a time on each node.

Each reason for a test is a *source*: a module with `request`, and often with `judge`.
"""
