"""The kinds of cluster that the sandbox can start."""
