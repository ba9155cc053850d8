"""What `gpugate selftest` does: it runs every reader and check on this machine, with no cluster.

Start at `steps.py`.
"""
