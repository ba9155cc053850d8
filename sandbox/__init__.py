"""The local cluster, the simulated hardware and the demo."""
