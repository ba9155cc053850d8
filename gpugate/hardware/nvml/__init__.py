"""GPUs through NVML: `reader` makes `readings`, and `judges` turn those into findings."""
