"""Implements `gpugate history`, which shows what has happened to a node, a GPU or the fleet.

The data are the GpuHistory objects, one for each node. In them, an `Episode` is one incident or maintenance,
a `Tenure` is a node's time in the fleet, and a `Stay` is a GPU's time in a node.

For one node or GPU, `find.py` reads the histories and `timeline.py` shows them. For the fleet, `roster.py`
reads them, `fleet.py` or `incidents.py` calculates, and `render.py` or `spreadsheet.py` prints.
"""
