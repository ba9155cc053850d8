"""The public names, and every format that gpugate stores or sends between its processes. It does no I/O."""
