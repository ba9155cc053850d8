"""The controller: it takes faulty nodes out of service, has them repaired and tested, and returns them.

`service.py` starts the reconcilers. `node/reconcile.py` makes the decisions about one node.
"""
