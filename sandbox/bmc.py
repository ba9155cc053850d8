"""Gives the nodes a BMC: OpenStack's Redfish emulator `sushy-tools`, with TLS and a password.

The emulator's fake driver keeps only a power state, and announces each change. The sandbox then turns the
node off or on. The scene and the tests of a power cycle use it.
"""

import fcntl
import json
import os
import secrets
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sandbox.nodes.network import GATEWAY
from sandbox.paths import cache_dir, run_dir
from sandbox.pki import Pki
from sandbox.processes import Command, python
from sandbox.shell import progress, run
from sandbox.tiers.full import FullCluster

_REQUIREMENT = "sushy-tools==2.2.0"
_PORT, _POWER_PORT = 8443, 8091
_USER = "gpugate"
_HASH_PASSWORD = (
    "import bcrypt, sys; print(bcrypt.hashpw(sys.stdin.buffer.read(), bcrypt.gensalt(4)).decode())"
)


def _installed() -> Path:
    """Returns a folder with the emulator and its dependencies, which are fetched on first use."""
    target = cache_dir() / _REQUIREMENT.replace("==", "-")
    with (cache_dir() / "sushy-tools.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            with (
                progress(f"Installing {_REQUIREMENT} from PyPI into {target}"),
                tempfile.TemporaryDirectory(dir=target.parent) as scratch,
            ):
                folder = Path(scratch, "packages")
                run(*python("pip", "install", "--quiet", f"--target={folder}", _REQUIREMENT), timeout=600)
                folder.replace(target)
    return target


class Emulator:
    """Writes the files of an emulator with one powered system for each node, and has its command."""

    def __init__(
        self, folder: Path, nodes: Sequence[str], address: str, port: int, announce_to: str = ""
    ) -> None:
        folder.mkdir()
        self.env = {"PYTHONPATH": str(_installed())}
        pki, password = Pki(folder / "pki"), secrets.token_urlsafe()
        certificate, key = pki.issue("bmc", "CN=bmc", address)
        hashed = run(sys.executable, "-c", _HASH_PASSWORD, stdin=password, env={**os.environ, **self.env})
        (folder / "users").write_text(f"{_USER}:{hashed}")
        ids = {node: str(uuid.uuid4()) for node in nodes}
        system = {"power_state": "On", "external_notifier": bool(announce_to), "nics": []}
        config = {
            "SUSHY_EMULATOR_LISTEN_IP": address,
            "SUSHY_EMULATOR_LISTEN_PORT": port,
            "SUSHY_EMULATOR_SSL_CERT": str(certificate),
            "SUSHY_EMULATOR_SSL_KEY": str(key),
            "SUSHY_EMULATOR_AUTH_FILE": str(folder / "users"),
            "SUSHY_EMULATOR_STATE_DIR": str(folder / "state"),
            "SUSHY_EMULATOR_FAKE_SYSTEMS": [{"uuid": ids[node], "name": node, **system} for node in nodes],
            "EXTERNAL_NOTIFICATION_URL": announce_to,
        }
        (folder / "config").write_text("".join(f"{name} = {value!r}\n" for name, value in config.items()))
        self.command: Command = python("sushy_tools.emulator.main", "--fake", f"--config={folder / 'config'}")
        # The data of the Secret that examples/repair/redfish.yaml asks for.
        self.secret = {"username": _USER, "password": password, "ca.crt": pki.ca.read_text()}
        self.secret |= {node: f"https://{address}:{port}/redfish/v1/Systems/{ids[node]}" for node in nodes}


@contextmanager
def wired_bmc(cluster: FullCluster, on_power: Callable[[str, bool], None]) -> Iterator[dict[str, str]]:
    """Runs the emulator in the cluster's own network, and yields the data of its Secret.

    `on_power` is told a node's name whenever its power goes off or on.
    """
    folder = run_dir() / f"bmc-{secrets.token_hex(3)}"
    emulator = Emulator(folder, list(cluster.nodes), GATEWAY, _PORT, f"http://{GATEWAY}:{_POWER_PORT}/")
    inside, stopped = cluster.network.inside, threading.Event()
    listener = python("sandbox.receiver", GATEWAY, str(_POWER_PORT))
    changes = cluster.processes.spawn(f"{folder.name}-power", [*inside, *listener])
    server = cluster.processes.spawn(folder.name, [*inside, *emulator.command], emulator.env)

    def follow_power() -> None:
        seen, powered = 0, dict.fromkeys(cluster.nodes, True)
        while not stopped.wait(0.2):
            lines = changes.log().split("\n")[:-1]
            for system in map(json.loads, lines[seen:]):
                node, is_on = system["name"], system["power_state"] == "On"
                if is_on != powered[node]:
                    powered[node] = is_on
                    on_power(node, is_on)
            seen = len(lines)

    wire = threading.Thread(target=follow_power, name="power")
    wire.start()
    try:
        server.wait_until(lambda: "Running on" in server.log())
        yield emulator.secret
    finally:
        stopped.set()
        wire.join()
        server.kill()
        changes.kill()
