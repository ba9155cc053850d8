"""Runs DCGM's `dcgmi`, and judges its output.

The `dcgm-diag` check uses the diagnostic (`diag.py`, `output.py`, `judge.py`), and the agent uses the health
watches (`health.py`). `policy.py` and `messages.py` say which errors are faults.
"""
