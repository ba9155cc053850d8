"""Finds the node's topology file for NCCL.

A virtual machine often shows a flat PCI tree. Without a file that describes the real one, NCCL takes each
adapter to be far from each GPU and uses no GPUDirect, so the check would not test what jobs use.
"""

import re
from contextlib import suppress
from pathlib import Path

from gpugate.util.paths import resolve

TOPOLOGY_VARIABLE = "NCCL_TOPO_FILE"
_NCCL_CONFIGURATION = "/etc/nccl.conf"  # Azure's HPC images name their file here
_NCCL_DEFAULT = "/var/run/nvidia-topologyd/virtualTopology.xml"
_ASSIGNMENT = re.compile(rf"^\s*{TOPOLOGY_VARIABLE}\s*=\s*(.*\S)", re.MULTILINE)


def find_topology_file(host_root: Path, stated: str) -> Path | None:
    """Returns the configured file `stated` if this node has it, or else the file that NCCL would read."""
    configured = []
    with suppress(OSError):
        text = resolve(host_root, _NCCL_CONFIGURATION).read_text(encoding="utf-8-sig", errors="replace")
        configured = _ASSIGNMENT.findall(text)
    paths = (resolve(host_root, name) for name in (stated, *configured, _NCCL_DEFAULT) if name)
    return next((path for path in paths if path.is_file()), None)
