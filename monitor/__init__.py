"""The node-health monitor: an agent a node and one elected controller."""
