"""Reads the kernel log, and judges what its lines say about GPUs, adapters and the host.

`reader.py` follows /dev/kmsg for the agent, and `saved.py` takes a saved log for `gpugate explain`. Both feed
`judge.py`, which applies the tables in `policy.py`.
"""
