"""What concerns a GpuMaintenance as a whole: which nodes its selector chooses, and whose turn it is."""
