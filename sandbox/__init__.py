"""A real Kubernetes cluster on one machine, with simulated GPUs. The demo and the tests run on it.

- `cluster.py` is what every sandbox offers, and `tiers/` has the three kinds of cluster.
- `nodes/` builds the nodes that have a real kubelet.
- `hardware/` simulates a machine's GPUs and adapters, and lists the faults that can be injected.
- `scenes/` has the demo's scenes, which are also end-to-end tests. A scene acts through `stage.py`.
- `processes.py` and `janitor.py` make sure that nothing outlives the sandbox.
"""
