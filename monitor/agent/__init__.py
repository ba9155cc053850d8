"""Watches one node's hardware and writes its conditions."""
