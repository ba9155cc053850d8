"""Writes taints and runs each node's life cycle."""
