"""`gpugate status`: the fleet at a glance."""
