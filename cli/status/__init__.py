"""Implements `gpugate status`, which shows the whole fleet on one screen.

`summary.py` builds a `Status` from the nodes that `cli.views.fleet` has read. `render.py` turns the `Status`
into text, unless the command prints it as JSON.
"""
