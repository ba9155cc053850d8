"""Implements `gpugate why`, which explains one node, GPU, pod or workload.

Each explanation is made in three steps:

1. `read_node.py` or `read_workload.py` reads the API objects.
2. `node.py` or `workload.py` builds an `Explanation` from them, with no I/O.
3. `render.py` turns the `Explanation` into text, unless the command prints it as JSON.
"""
