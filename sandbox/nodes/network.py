"""Creates the cluster's own network, which has no route out, and forwards one port into it."""

import socket
import subprocess
import sys
import threading
from contextlib import suppress

from sandbox.processes import Command, Processes, python
from sandbox.shell import run

GATEWAY = "10.77.0.1"
EVERYTHING = "10.76.0.0/14"  # nodes, pods and services


def node_address(number: int) -> str:
    return f"10.77.0.{10 + number}"


def pod_subnet(number: int) -> str:
    return f"10.78.{number}.0/24"


class Network:
    """A network namespace, held by a process that forwards `port` from the machine's loopback."""

    def __init__(self, processes: Processes) -> None:
        with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
            self.port: int = listener.getsockname()[1]
            holder = processes.spawn(
                "network",
                ["unshare", "--net", *python(__name__, str(listener.fileno()))],
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,
            )
        holder.wait_until(lambda: "ready" in holder.log())
        self.inside: Command = ["nsenter", f"--target={holder.pid}", "--net"]
        run(*self.inside, "sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        self._ip("link set lo up", "link add br0 address 02:00:00:00:00:01 type bridge")
        self._ip(f"address add {GATEWAY}/24 dev br0", "link set br0 up")

    def attach(self, number: int, pid: int) -> None:
        """Gives the node whose namespaces `pid` holds its eth0, also after a reboot."""
        address, link = node_address(number), f"veth{pid}"
        self._ip(
            f"link add {link} type veth peer name eth0 address 02:00:00:00:01:{number:02x} netns {pid}",
            f"link set {link} master br0 up",
            f"route replace {pod_subnet(number)} via {address}",
        )
        commands = ("link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up")
        batch = "\n".join([*commands, f"route add {EVERYTHING} via {GATEWAY}"])
        run("nsenter", f"--target={pid}", "--net", "ip", "-batch", "-", stdin=batch)

    def _ip(self, *commands: str) -> None:
        run(*self.inside, "ip", "-batch", "-", stdin="\n".join(commands))


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _relay(outer: socket.socket, port: int) -> None:
    with suppress(OSError), outer, socket.create_connection(("127.0.0.1", port)) as inner:
        for end in (outer, inner):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=_copy, args=(outer, inner), daemon=True).start()
        _copy(inner, outer)


def _forward(listener: socket.socket) -> None:
    """Relays each connection to the same port inside the cluster's network.

    A socket stays in the namespace that it was made in, so `listener` is outside and new sockets are inside.
    """
    while True:
        threading.Thread(
            target=_relay, args=(listener.accept()[0], listener.getsockname()[1]), daemon=True
        ).start()


if __name__ == "__main__":
    threading.Thread(target=_forward, args=(socket.socket(fileno=int(sys.argv[1])),), daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()  # until the sandbox's owner ends
