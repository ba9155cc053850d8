"""The runner, a DaemonSet that runs the checks of users' pods, so that their init containers need no device.

`service.py` watches the node's pods, and starts a `PodSession` (`session.py`) for each pod that has checks.
The session connects to each check's container in turn (`pod_socket.py`). `tester.py` answers from a known
fault, from a recent pass, or by running the check. A check runs in a confined child process (`process.py`,
`child.py`, `confine.py`). `publisher.py` tells the controller of failures and passes.

The runner also tests idle GPUs when the controller asks (`borrowed_run.py`).
"""
