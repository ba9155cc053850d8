"""A simulated DCGM hostengine, one a machine. The `dcgmi` stand-in is its client."""
