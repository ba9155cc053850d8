"""The `gpugate` command."""
