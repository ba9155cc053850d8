"""Simulated hardware, behind the real hardware's own interfaces."""
