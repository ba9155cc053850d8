"""The part of `gpugate verify` that follows the requested tests, and reports their results."""
