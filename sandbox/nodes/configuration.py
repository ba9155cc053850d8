"""Writes the configuration files of a node's containerd and kubelet."""

import json
from pathlib import Path

from gpugate.api.record import Json
from sandbox import images
from sandbox.nodes.network import node_address, pod_subnet
from sandbox.paths import run_dir
from sandbox.pki import Pki
from sandbox.programs import CNI_PLUGINS


def _mirrors_dir() -> Path:
    return run_dir() / "mirrors"


def add_mirror(registry: str, url: str) -> None:
    """Has every node pull that registry's images from the URL. containerd reads this at each pull."""
    (_mirrors_dir() / registry).mkdir(parents=True)
    (_mirrors_dir() / registry / "hosts.toml").write_text(
        f'server = "{url}"\n\n[host."{url}"]\ncapabilities = ["pull", "resolve"]\n'
    )


def write_containerd(folder: Path, number: int) -> Path:
    (folder / "cni").mkdir()
    addresses = {
        "type": "host-local",
        "ranges": [[{"subnet": pod_subnet(number)}]],
        "routes": [{"dst": "0.0.0.0/0"}],
    }
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
    (folder / "cni/pods.conflist").write_text(json.dumps(network))
    path = folder / "containerd.toml"
    path.write_text(f"""\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.BASE}"
restrict_oom_score_adj = true
disable_apparmor = true
enable_cdi = true

[plugins."io.containerd.grpc.v1.cri".registry]
config_path = {json.dumps(str(_mirrors_dir()))}

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{CNI_PLUGINS}"
conf_dir = {json.dumps(str(folder / "cni"))}
""")
    return path


def write_kubelet(folder: Path, name: str, number: int, pki: Pki) -> Path:
    certificate, key = pki.issue(f"kubelet-{name}", f"CN={name}", node_address(number))
    configuration: Json = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(pki.ca)}},
        "tlsCertFile": str(certificate),
        "tlsPrivateKeyFile": str(key),
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": False,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": True,
        # A node shows a new device plugin's resources only at its next status update.
        "nodeStatusUpdateFrequency": "2s",
    }
    path = folder / "kubelet.json"
    path.write_text(json.dumps(configuration))
    return path
