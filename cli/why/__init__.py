"""`gpugate why`: the story of one node or workload."""
