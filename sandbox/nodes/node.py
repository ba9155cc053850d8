"""One node: containerd, a kubelet, kube-proxy, the device plugin and a DCGM hostengine, in namespaces."""

import os
import subprocess
from pathlib import Path

from sandbox import cgroups
from sandbox.cluster import node_labels
from sandbox.control_plane import ControlPlane, flags
from sandbox.hardware.machine import Machine
from sandbox.nodes import configuration, runtime
from sandbox.nodes.containerd import folder_with_cdi
from sandbox.nodes.network import GATEWAY, Network, node_address
from sandbox.paths import run_dir
from sandbox.processes import Command, Process, Processes, python
from sandbox.programs import tool

HOST_ROOT = "/run/machine"  # where a node sees its Machine
DCGM_PORT = 5555
_NAMESPACES = ("--net", "--mount", "--uts", "--ipc", "--cgroup")
# As systemd would: a kubelet exits if it asks before containerd has finished starting.
_RESTARTING = ("sh", "-c", 'until "$@"; do sleep 1; done', "sh")


def _joining(groups: list[Path]) -> Command:
    """Returns a prefix that runs a command in these cgroups."""
    script = 'while [ "$1" != -- ]; do echo $$ > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'
    return ["sh", "-c", script, "sh", *groups, "--"]


class Node:
    """A node with a real kubelet. Its disk outlives a reboot, and its processes do not."""

    def __init__(
        self,
        name: str,
        number: int,
        machine: Machine,
        processes: Processes,
        network: Network,
        plane: ControlPlane,
        *,
        dra: bool = False,
    ) -> None:
        self.name, self.machine, self.address = name, machine, node_address(number)
        self._number, self._processes, self._network = number, processes, network
        self.daemons: dict[str, Process] = {}
        folder = run_dir() / "nodes" / name
        folder.mkdir(parents=True)
        self.disk = folder / "disk"
        server = f"https://{GATEWAY}:{network.port}"

        def kubeconfig(program: str, subject: str) -> Path:
            user = plane.pki.user(f"{program}-client-{name}", subject)
            return plane.pki.kubeconfig(folder / f"{program}.kubeconfig", server, user)

        kubelet = {
            "config": configuration.write_kubelet(folder, name, number, plane.pki),
            "kubeconfig": kubeconfig("kubelet", f"CN=system:node:{name},O=system:nodes"),
            "node-ip": self.address,
            "node-labels": ",".join(f"{key}={value}" for key, value in node_labels(name, machine).items()),
        }
        proxy = {
            "kubeconfig": kubeconfig("proxy", "CN=system:kube-proxy"),
            "conntrack-max-per-core": 0,
            "oom-score-adj": 0,
        }
        self._containerd = ["containerd", f"--config={configuration.write_containerd(folder, number)}"]
        self._commands: dict[str, Command] = {
            "kubelet": [tool("kubelet"), *flags(kubelet)],
            "kube-proxy": [tool("kube-proxy"), *flags(proxy)],
            "device-plugin": python("sandbox.nodes.device_plugin", HOST_ROOT),
            "hostengine": python(
                "sandbox.hardware.hostengine", machine.root, f"--listen=0.0.0.0:{DCGM_PORT}"
            ),
        }
        runtime.write_wrapper(folder / "bin", HOST_ROOT)
        programs = [str(folder / "bin"), os.environ["PATH"]]
        if dra:
            self._commands["device-plugin"] = [*self._commands["device-plugin"], "--only-rdma"]
            self._commands["dra"] = python("sandbox.nodes.dra_driver", HOST_ROOT, str(kubelet["kubeconfig"]))
            if newer := folder_with_cdi():
                programs.insert(1, str(newer))
        self._containerd[:0] = ["env", f"PATH={os.pathsep.join(programs)}"]

    def power_on(self) -> None:
        """Creates the node's cgroups and namespaces, and starts its daemons in them."""
        self._cgroups = cgroups.create(self.name)
        unshare = ["unshare", *_NAMESPACES, "--pid", "--fork", "--mount-proc", "--kill-child"]
        boot = [Path(__file__).with_name("boot.sh"), self.name, self.machine.root]
        boot += [self.disk, *([] if cgroups.is_unified() else cgroups.hierarchies())]
        self._init = init = self._processes.spawn(
            f"{self.name}-boot",
            [*_joining(self._cgroups), *self._network.inside, *unshare, "bash", *map(str, boot)],
            stdin=subprocess.PIPE,
        )
        booted = f"booted {self.machine.boot_id_file.read_text()}"
        init.wait_until(lambda: booted in init.log())
        self._network.attach(self._number, init.pid)
        enter = [
            "nsenter",
            f"--target={init.pid}",
            *_NAMESPACES,
            f"--pid=/proc/{init.pid}/ns/pid_for_children",
        ]
        self.inside: Command = [*_joining(cgroups.delegate(self._cgroups)), *enter]
        containerd = self._spawn("containerd", self._containerd)
        socket = f"/proc/{init.pid}/root/run/containerd/containerd.sock"
        containerd.wait_until(lambda: os.access(socket, os.F_OK))
        for name, command in self._commands.items():
            self._spawn(name, [*_RESTARTING, *command])

    def power_off(self) -> None:
        for process in (self._init, *self.daemons.values()):
            process.kill()
        cgroups.remove(self._cgroups)

    def reboot(self) -> None:
        """Ends every process of the node and starts it again, with its disk and a new boot id."""
        self.power_off()
        self.machine.reboot_request.unlink(missing_ok=True)
        self.machine.reboot()
        self.power_on()

    def _spawn(self, name: str, command: Command) -> Process:
        self.daemons[name] = self._processes.spawn(f"{self.name}-{name}", [*self.inside, *command])
        return self.daemons[name]
