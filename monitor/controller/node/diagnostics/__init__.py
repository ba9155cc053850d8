"""The tests that gpugate runs itself. `queue.py` runs one at a time on each node.

Each reason for a test is a *source*. A source is a module with a function `request`, which asks for a run,
and often a function `judge`, which handles the run's result.
"""
