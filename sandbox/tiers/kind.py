"""The kind tier: the same chart, images and scenes on a kind cluster. Needs Docker on Linux."""

import json
import shutil
import subprocess

from gpugate.api.record import Json
from gpugate.kube.client import Api
from gpugate.util.errors import GpugateError
from sandbox import images
from sandbox.cluster import node_labels
from sandbox.nodes.node import DCGM_PORT, HOST_ROOT
from sandbox.paths import run_dir
from sandbox.shell import progress, run
from sandbox.tiers import DEFAULT_NODES
from sandbox.tiers.installed import InstalledCluster

_NAME = "gpugate-sandbox"
_PLUGIN = "localhost/gpugate-plugin:sandbox"


class KindCluster(InstalledCluster):
    tier = "kind"

    def __init__(self, *, nodes: int = DEFAULT_NODES, chart_defaults: bool = False) -> None:
        super().__init__(nodes=nodes, chart_defaults=chart_defaults)
        if missing := [program for program in ("docker", "kind") if not shutil.which(program)]:
            raise GpugateError(f"the kind tier needs {' and '.join(missing)} on the PATH")

    def _start(self) -> None:
        self.kubeconfig = run_dir() / "kubeconfig"
        with progress("Building the images from the Dockerfile"):
            _build_images()
        with progress("Starting the kind cluster"):
            self._delete()  # one that a crash left
            workers = [self._worker(name, model) for name, model in self.node_models.items()]
            nodes = [{"role": "control-plane"}, *workers]
            config = json.dumps({"apiVersion": "kind.x-k8s.io/v1alpha4", "kind": "Cluster", "nodes": nodes})
            own = (f"--name={_NAME}", f"--kubeconfig={self.kubeconfig}")
            run("kind", "create", "cluster", *own, "--config=-", stdin=config, timeout=900)
            run("kind", "load", "docker-image", own[0], images.BASE, images.SERVICES, images.CHECKS, _PLUGIN)
            self.api = Api.connect(self.kubeconfig)
            self.apply(hardware_daemonset())
            for name in self.node_models:
                self.wait_for_node(name)

    def close(self) -> None:
        self._delete()
        super().close()

    def _delete(self) -> None:
        command = ["kind", "delete", "cluster", f"--name={_NAME}", f"--kubeconfig={self.kubeconfig}"]
        subprocess.run(command, capture_output=True, check=False)

    def _worker(self, name: str, model: str) -> Json:
        machine = self.add_machine(name, model)
        return {
            "role": "worker",
            "labels": node_labels(name, machine),
            "extraMounts": [{"hostPath": str(machine.root), "containerPath": HOST_ROOT}],
            "kubeadmConfigPatches": [f"kind: JoinConfiguration\nnodeRegistration: {{name: {name}}}"],
        }


def _build_images() -> None:
    def build(tag: str, *arguments: str, dockerfile: str = "") -> None:
        run("docker", "build", f"--tag={tag}", *arguments, stdin=dockerfile, timeout=1800)

    with images.dcgm_context() as context:
        build(images.DCGM, str(context))
    with images.build_context() as context:
        for target, tag in (("services", images.SERVICES), ("checks", images.CHECKS)):
            build(tag, f"--target={target}", f"--build-arg=DCGM_IMAGE={images.DCGM}", str(context))
    as_root = f"FROM {images.SERVICES}\nUSER 0\n"
    build(images.BASE, "-", dockerfile=as_root)
    build(_PLUGIN, "-", dockerfile=f"{as_root}RUN pip install -c /usr/share/gpugate/constraints.txt grpcio\n")


def hardware_daemonset() -> Json:
    """Returns a DaemonSet with the device plugin and the hostengine. The full tier has processes instead."""
    folders = {"machine": HOST_ROOT, "plugins": "/var/lib/kubelet/device-plugins"}
    modules = {
        "device-plugin": ["sandbox.nodes.device_plugin", HOST_ROOT],
        "hostengine": ["sandbox.hardware.hostengine", HOST_ROOT, f"--listen=0.0.0.0:{DCGM_PORT}"],
    }
    mounts = [{"name": name, "mountPath": path} for name, path in folders.items()]
    pod = {
        "hostNetwork": True,
        "nodeSelector": {"nvidia.com/gpu.present": "true"},
        "tolerations": [{"operator": "Exists"}],
        "volumes": [{"name": name, "hostPath": {"path": path}} for name, path in folders.items()],
        "containers": [
            {"name": name, "image": _PLUGIN, "command": ["python", "-m", *words], "volumeMounts": mounts}
            for name, words in modules.items()
        ],
    }
    labels = {"app": "simulated-hardware"}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "simulated-hardware", "namespace": "kube-system"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }
