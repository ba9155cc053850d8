"""The checks that test a pod's GPUs before the pod starts.

Each built-in check is a module with a function `check(run)`: `nvml`, `dcgm_diag`, `nccl_loopback`, `compute`
and `nccl_peers`. It runs either in the pod's init container (`container.py`) or in a child of the node's
runner. In both places, `execute.py` calls it under a deadline.

What a check finds passes through four forms. The check records findings in a `CheckRun`. The rule for blame,
which decides whether a failure counts against the node, turns the findings into a `CheckOutcome`. The outcome
is shortened to the `CheckResult` which the controller reads. A `ContainerExit` holds the result together with
the exit status and the log's last lines.
"""
