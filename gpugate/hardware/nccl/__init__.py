"""Runs and judges NCCL all-reduces.

`allreduce.py` runs gpugate's own all-reduce, and `perf.py` reads the output of NVIDIA's `all_reduce_perf`.
Both give a `Measurement`, which `judge.py` compares with a minimum bandwidth. `blame.py` finds the GPU at
fault within a node, and `pairing.py` the adapter at fault between nodes.
"""
