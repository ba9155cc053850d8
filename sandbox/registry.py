"""A real registry on loopback, from which Helm takes the released chart and the nodes pull its images.

    with FullCluster() as cluster:
        release = Registry(cluster.processes, cluster.network).publish()
        cluster.helm("install", "gpugate", release.chart, *release.helm_flags, "--wait")

The registry ends with the cluster. It serves every node, also one that joins later.
"""

import json
import os
import socket
import subprocess
from pathlib import Path

from sandbox import images
from sandbox.nodes.configuration import add_mirror
from sandbox.nodes.network import GATEWAY, Network
from sandbox.paths import run_dir
from sandbox.processes import Processes, python
from sandbox.programs import unpacked_from_debian
from sandbox.release import REPOSITORIES, Buildah, Destination, Release, publish
from sandbox.shell import free_port


class Registry:
    """Debian's `docker-registry`. This machine reaches it at `address`, and so do the nodes of `network`."""

    def __init__(self, processes: Processes, network: Network | None = None) -> None:
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        self._folder = run_dir() / f"registry-{port}"
        self._folder.mkdir()
        configuration = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self._folder)}},
            "http": {"addr": f"0.0.0.0:{port}" if network else self.address},
        }
        (self._folder / "config.json").write_text(json.dumps(configuration))
        program = unpacked_from_debian("docker-registry") / "usr/bin/docker-registry"
        command = [*(network.inside if network else ()), program, "serve", self._folder / "config.json"]
        self.process = processes.spawn(f"registry-{port}", command)
        self.process.wait_until(lambda: "listening on" in self.process.log())
        if network:
            _forward_into(network, port, processes)
            add_mirror(self.address, f"http://{GATEWAY}:{port}")

    def publish(self) -> Release:
        """Does what `make release` does for the images and the chart, on the sandbox's base images."""
        self.preload_layers()
        builder = Buildah(*images.BUILD_ARGUMENTS, buildah=images.buildah)
        return publish(Destination(self.address), builder, self._folder)

    def preload_layers(self) -> None:
        """Gives the registry the layers below gpugate's own, as an earlier release would have left them.

        To compress and push them would take minutes, and to link them into its storage takes no time.
        """
        blobs, storage = images.build_images() / "blobs/sha256", self._folder / "docker/registry/v2"
        for image, repository in ((images.SERVICES, "services"), (images.CHECKS, "checks")):
            layers = storage / "repositories" / REPOSITORIES[repository] / "_layers/sha256"
            for digest in images.layers_of(image)[:-1]:
                if not (data := storage / "blobs/sha256" / digest[:2] / digest / "data").exists():
                    os.link(blobs / digest, _with_folder(data))
                _with_folder(layers / digest / "link").write_text(f"sha256:{digest}")


def _with_folder(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _forward_into(network: Network, port: int, processes: Processes) -> None:
    """Forwards a port of this machine's loopback to the same port in the cluster's network."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        processes.spawn(
            f"registry-{port}-forwarder",
            [*network.inside, *python("sandbox.nodes.network", str(listener.fileno()))],
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
        )
