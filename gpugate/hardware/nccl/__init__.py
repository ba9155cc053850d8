"""NCCL: gpugate's own all-reduce, a reader of `all_reduce_perf` output, the floors and the judge of both."""
