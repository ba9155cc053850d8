"""Finds the runner and its checks among the processes of one sandbox node."""

from pathlib import Path

from gpugate.api import names
from sandbox.workloads import node_of

NODE = "a100"
ONLY_NCCL = {names.CHECKS_ANNOTATION: names.NCCL_LOOPBACK}


def runner_pod(cluster):
    return next((pod for pod in cluster.service_pods("runner") if node_of(pod) == NODE), None)


def processes(cluster, words, node=NODE):
    """Those of the node whose command line has these words."""
    namespace = Path(f"/proc/{cluster.nodes[node].daemons['containerd'].pid}/ns/pid_for_children").readlink()
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if words in (folder / "cmdline").read_bytes() and (folder / "ns/pid").readlink() == namespace:
                found.append(folder)
        except OSError:
            continue
    return found


def busy_check(cluster, node=NODE):
    def has_cuda(folder):
        try:
            return "libcuda" in (folder / "maps").read_text()
        except OSError:
            return False

    return next(filter(has_cuda, processes(cluster, b"monitor.runner.child", node)), None)
