"""Keeps a GpuHistory for each node, which outlasts the Node. Notifications are sent from these histories."""
