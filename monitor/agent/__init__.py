"""The agent runs on every GPU node. It watches the hardware, and reports faults as node conditions.

A reading goes from a source (`sources/`, which does the I/O) to its watches (`watches/`, which return
findings). The ledger (`ledger.py`) debounces the findings into faults, and the writers (`publish/`) send
those to the API server. `monitor.py` connects the watches and the ledger, and `service.py` starts the
threads.

The agent only reports. The controller decides what happens to the node.
"""
