"""What gpugate knows about GPUs and RDMA adapters. The agent, the checks and `gpugate explain` share it.

Each subpackage has *readers*, which do the I/O and return plain data, and *judges*, which are pure functions
from that data to findings. *Policy* tables say which errors are faults, and which repair each one needs.
"""
