"""The base class of the tiers with kubelets, in which Helm installs the real chart."""

import json
import re
from collections.abc import Sequence
from typing import ClassVar

from gpugate.api.names import BASELINES_CONFIGMAP, STATE_CONFIGMAP
from gpugate.api.record import Json
from gpugate.kube.client import GPUNODES, HISTORIES, namespaced
from gpugate.util.text import printable
from monitor.agent.host import Host
from sandbox import images
from sandbox.cluster import GPU, NAMESPACE, RDMA, Cluster, merged
from sandbox.hardware.build import LIBRARIES
from sandbox.nodes.node import DCGM_PORT, HOST_ROOT
from sandbox.paths import CHART
from sandbox.shell import progress, wait_for

# The stand-in for NCCL lies among the driver's libraries. It is preloaded, as the device plugin does for a
# container, or the real NCCL in the image would win.
# gpugate's test pod finds it in the first folder, and the runner in the second.
_STAND_IN_NCCL = {
    "LD_PRELOAD": "libnccl.so.2",
    "LD_LIBRARY_PATH": f"/usr/local/nvidia/lib64:/host/root/{LIBRARIES}",
}
_SECONDS_TO_INSTALL, _SECONDS_PER_NODE = 120, 15


class InstalledCluster(Cluster):
    has_kubelets = True
    hardware_values: ClassVar[Json] = {
        "images": {"services": images.SERVICES, "checks": images.CHECKS},
        "hostRoot": HOST_ROOT,
        "dcgm": {"addresses": [f"{{nodeIP}}:{DCGM_PORT}"]},
        "verify": {"env": _STAND_IN_NCCL},
    }

    def _install(self, values: Json) -> None:
        doing = "helm install" if self.installed is None else "helm upgrade"
        self.installed = None
        with progress(
            f"Running {doing} --wait" + (f" with {printable(json.dumps(values), 120)}" if values else "")
        ):
            wait = ("--wait", f"--timeout={_SECONDS_TO_INSTALL + _SECONDS_PER_NODE * len(self.machines)}s")
            self.helm("upgrade", "--install", "gpugate", CHART, *wait, values=merged(self.values, values))
            wait_for("the services' old pods to end", self._settled, 120)

    def uninstall(self) -> str:
        self.installed = None
        return self.helm("uninstall", "gpugate", "--wait", "--timeout=3m")

    def remove_gpugate(self) -> None:
        """Makes the cluster one that has never had gpugate, apart from its CRDs. No node may be held."""
        self.installed = None
        self.helm("uninstall", "gpugate", "--ignore-not-found", "--wait", "--timeout=3m")
        wait_for(
            "gpugate's pods to end", lambda: not self.api.get(namespaced(NAMESPACE, "pods"))["items"], 120
        )
        for name in (BASELINES_CONFIGMAP, STATE_CONFIGMAP):
            self.api.delete(namespaced(NAMESPACE, "configmaps", name))
        for collection in (GPUNODES, HISTORIES):
            self.api.delete(collection)
        for machine in self.machines.values():
            Host(machine.root).state_file.unlink(missing_ok=True)
            machine.kernel_log.write_text("")  # a new agent would report the faults of earlier scenes

    def service_pods(self, component: str) -> list[Json]:
        """Returns the pods of one of gpugate's components, such as `agent`."""
        selector = {"labelSelector": f"app.kubernetes.io/component={component}"}
        return list(self.api.items(namespaced(NAMESPACE, "pods"), selector))

    def metric(self, pod: Json, name: str) -> float:
        """Returns the sum of a service pod's samples of that name."""
        return sum(map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", self.fetch(pod), re.MULTILINE)))

    def fetch(self, pod: Json, path: str = "/metrics") -> str:
        """Returns a page from a service pod's metrics port."""
        return self.api.text(f"{namespaced(NAMESPACE, 'pods')}/{pod['metadata']['name']}:9400/proxy{path}")

    def wait_for_node(self, name: str, resources: Sequence[str] = (GPU, RDMA)) -> None:
        def ready() -> bool:
            node = self.node(name)
            offered = node["status"].get("allocatable", {})
            barred = any(key.startswith("node.kubernetes.io/") for key in self.taints(name))
            return all(offered.get(resource, "0") != "0" for resource in resources) and not barred

        wait_for(f"node {name} to be ready and to offer its GPUs", ready, 120)

    def _settled(self) -> bool:
        """Says whether none of the services' pods is still terminating."""
        pods = [
            pod for part in ("webhook", "agent", "runner", "controller") for pod in self.service_pods(part)
        ]
        return not any("deletionTimestamp" in pod["metadata"] for pod in pods)
