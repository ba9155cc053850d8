"""The protocol between a check's container and the node's runner.

The container listens on a Unix socket in an emptyDir, and the runner connects. Each line is a JSON object:
1. The container sends one request, with `check` and `variables`.
2. The runner sends any number of lines with `say`, which is text for the log. It also sends an empty object
   every second, to show that it is alive.
3. The runner's last line has `status`, `result` and `account`: the exit status, the termination message and
   the log's last lines. If the container is to test by itself, that line has only `proceed`, which holds
   facts about the node.

This module imports little, so that the container starts fast.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from gpugate.api.names import GROUP

# The environment variables of a check's container.
REQUEST_VARIABLE = "GPUGATE_REQUEST"
NODE_IP_VARIABLE = "GPUGATE_NODE_IP"
NODE_NAME_VARIABLE = "GPUGATE_NODE_NAME"
FOLDER_VARIABLE = "GPUGATE_FOLDER"  # where the emptyDir is mounted
RUNNER_VARIABLE = "GPUGATE_RUNNER"  # the runner's role: RUNS_IT or KNOWS_FAULTS; unset if there is no runner
RUNS_IT = "runs"  # the runner runs the check
KNOWS_FAULTS = "advises"  # the container runs the check, unless the runner already knows of a fault
TIMEOUT_VARIABLE = "GPUGATE_TIMEOUT"

FOLDER = "/run/gpugate"
SOCKET = "socket"
MAX_REQUEST_BYTES = 16384

# While a node's runner is starting, the controller writes a time into this annotation of each waiting pod:
# the latest at which the runner is expected. The kubelet shows the annotation to the container as a file in a
# subfolder of FOLDER.
RUNNER_EXPECTED_ANNOTATION = f"{GROUP}/runner-expected-until"
RUNNER_FOLDER, RUNNER_EXPECTED_FILE = "runner", "expected-until"
MAX_RUNNER_START_SECONDS = 600.0  # nearly all of this time is for pulling the runner's image

# A check first writes a result with the code KILLED. That result stays if the check is killed before it can
# write its real one.
KILLED = "Killed"
RUNNER_UNAVAILABLE = "RunnerUnavailable"

# The pod's environment variables that the runner passes on to a check. None of them names a file or code to
# load. NCCL_PROTO is left out: it can give wrong sums on healthy hardware, and wrong sums hold the node.
FABRIC_VARIABLES = frozenset(
    """
    NCCL_ALGO NCCL_BUFFSIZE NCCL_CROSS_NIC NCCL_CUMEM_ENABLE NCCL_CUMEM_HOST_ENABLE NCCL_DMABUF_ENABLE
    NCCL_IB_ADAPTIVE_ROUTING NCCL_IB_ADDR_FAMILY NCCL_IB_ADDR_RANGE NCCL_IB_DISABLE NCCL_IB_FIFO_TC
    NCCL_IB_GID_INDEX NCCL_IB_HCA NCCL_IB_MERGE_NICS NCCL_IB_PCI_RELAXED_ORDERING NCCL_IB_PKEY
    NCCL_IB_QPS_PER_CONNECTION NCCL_IB_RETRY_CNT NCCL_IB_ROCE_VERSION_NUM NCCL_IB_SL NCCL_IB_SPLIT_DATA_ON_QPS
    NCCL_IB_TC NCCL_IB_TIMEOUT NCCL_NET NCCL_NET_GDR_LEVEL NCCL_NET_GDR_READ
    NCCL_NVLS_ENABLE NCCL_P2P_DISABLE NCCL_P2P_LEVEL NCCL_PXN_DISABLE NCCL_SHM_DISABLE
    NCCL_SOCKET_FAMILY NCCL_SOCKET_IFNAME FI_EFA_FORK_SAFE FI_EFA_USE_DEVICE_RDMA FI_EFA_USE_HUGE_PAGE
    FI_PROVIDER UCX_IB_GID_INDEX UCX_NET_DEVICES UCX_TLS
    """.split()  # noqa: SIM905
)
_PLAIN_VALUE = re.compile(r"[\w.,:;^=+/ -]{0,256}", re.ASCII)


def fabric_variables(variables: Mapping[str, object]) -> dict[str, str]:
    """Returns those of a pod's variables that the runner may pass on to a check."""
    return {
        name: value
        for name, value in variables.items()
        if name in FABRIC_VARIABLES and isinstance(value, str) and _PLAIN_VALUE.fullmatch(value)
    }


def line(**fields: Any) -> bytes:
    """Encodes one message."""
    return json.dumps(fields).encode() + b"\n"
