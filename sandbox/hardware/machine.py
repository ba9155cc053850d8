"""One simulated machine: a folder that is laid out like a host's root, and the state of its hardware."""

import fcntl
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from gpugate.util.errors import GpugateError
from sandbox.hardware import models
from sandbox.hardware.build import built_standins
from sandbox.hardware.fabric_manager import start_fabric_manager
from sandbox.hardware.sysfs import Sysfs, gpu_address, write

Value = str | int | float | None

_IDENTITY = ("name", "model", "gpus", "ports", "fabric", "pcie_switches")
_PLACE_IN_RACK = ("domain", "clique", "chassis", "tray")
_DEFAULT_CLIQUE = 32766  # of a rack that has not been partitioned


class Machine:
    """Reads and changes one machine's simulated hardware.

    All stand-ins read one file of `key=value` lines, which lies beside the libraries. `gpu.3.temperature`
    belongs to one GPU, and `gpu.temperature` is the default for every GPU.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.driver_root = root / "run/nvidia/driver"
        self.libraries = self.driver_root / "usr/lib64"
        self.programs = self.driver_root / "usr/bin"
        self.kernel_log = root / "dev/kmsg"
        self.boot_id_file = root / "proc/sys/kernel/random/boot_id"
        self.reboot_request = root / "run/reboot-requested"  # the sandbox reboots a node that creates it
        self.kubelet_restart_request = root / "run/kubelet-restart-requested"
        # While this file exists, the GPUs' device plugin runs only as long as a pod has it locked.
        self.device_plugin_lock = root / "run/device-plugin.lock"
        self._state = self.libraries / "machine.state"

    @classmethod
    def create(
        cls,
        root: Path,
        *,
        model: str = "h100",
        gpus: int = 8,
        ports: int = 8,
        fabric: str = "infiniband",
        pcie_switches: int = 1,
    ) -> "Machine":
        """Creates a healthy machine. `fabric` is infiniband, roce or efa. `Sysfs` explains the switches."""
        machine = cls(root)
        shutil.copytree(built_standins(), root, dirs_exist_ok=True)
        for folder in (machine.libraries, machine.kernel_log.parent, machine.boot_id_file.parent):
            folder.mkdir(parents=True, exist_ok=True)
        machine._state.touch()
        machine.set({"name": root.name, "model": model, "gpus": gpus, "ports": ports, "fabric": fabric})
        machine.set({"pcie_switches": pcie_switches})
        machine.reboot()
        machine.restore()
        return machine

    @property
    def sysfs(self) -> Sysfs:
        state = self.state()
        gpus, pcie_switches = int(state["gpus"]), int(state["pcie_switches"])
        return Sysfs(self.root / "sys", state["fabric"], gpus=gpus, pcie_switches=pcie_switches)

    def restore(self) -> None:
        """Makes all of the hardware as good as new, without a reboot."""
        with self._editing() as state:
            identity = {key: state[key] for key in (*_IDENTITY, *_PLACE_IN_RACK) if key in state}
            state.clear()
            state.update(
                identity | {key: str(value) for key, value in models.healthy_state(identity).items()}
            )
        sysfs = self.sysfs
        for index, gpu in enumerate(self.uuids()):
            sysfs.add_gpu(index)
            (self.libraries / gpu).touch()  # a workload locks it, as it would open the GPU
            # A GPU's minor number need not be its index.
            fields = {"Model": self.state()["gpu.name"], "GPU UUID": gpu, "Device Minor": self.minor(index)}
            information = "\n".join(f"{name}: \t {value}" for name, value in fields.items())
            write(self.root / "proc/driver/nvidia/gpus" / gpu_address(index), {"information": information})
        for index in range(int(identity["ports"])):
            sysfs.add_adapter(index)
        start_fabric_manager(self.root, identity["model"])

    def reboot(self, *, uptime: float = 3600) -> None:
        """Gives the machine a new boot id and an empty kernel log, and ends the faults that a reboot cures.

        Simulated links need no time to train, so by default the machine claims to have been up for a while.
        """
        self._drop("reset:", "reboot:")
        self.kernel_log.write_text("")
        start_fabric_manager(self.root, self.state()["model"])
        write(self.root / "proc", {"stat": f"btime {int(time.time() - uptime)}"})
        write(self.boot_id_file.parent, {self.boot_id_file.name: uuid.uuid4()})

    def reinstall_driver(self) -> None:
        """Makes the driver look newly installed, so that the runner reuses no earlier pass."""
        (self.libraries / "libnvidia-ml.so.1").touch()

    def reset_gpus(self) -> None:
        """Ends the faults that a reset cures. Like the real thing, it fails while a process uses NVML."""
        with (self.libraries / "libnvidia-ml.so.1").open() as library:
            try:
                fcntl.flock(library, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise GpugateError("the GPUs are in use by another process") from error
            self._drop("reset:")

    def log(self, *messages: str, facility: int = 0) -> None:
        """Appends warnings to the kernel log, as /dev/kmsg presents them."""
        booted = int((self.root / "proc/stat").read_text().split()[1])
        with self.kernel_log.open("a+b") as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            log.seek(max(0, log.seek(0, os.SEEK_END) - 8192))
            earlier = re.findall(rb"^\d+,(\d+),", log.read(), re.MULTILINE)
            microseconds = int((time.time() - booted) * 1e6)
            for sequence, message in enumerate(messages, int(earlier[-1]) + 1 if earlier else 0):
                text = message.replace("\\", "\\x5c").replace("\n", "\\x0a")
                log.write(f"{facility << 3 | 4},{sequence},{microseconds},-;{text}\n".encode())

    def state(self) -> dict[str, str]:
        """Returns the present value of each key, with the changes that last until a reset or a reboot."""
        stored = self._stored()
        temporary = {key.partition(":")[2]: value for key, value in stored.items() if ":" in key}
        return {key: value for key, value in stored.items() if ":" not in key} | temporary

    def set(self, changes: Mapping[str, Value], *, until: Literal["reset", "reboot"] | None = None) -> None:
        """Changes keys of the state. None removes a key.

        With `until`, the change hides the key's own value until the next reset or reboot.
        """
        with self._editing() as state:
            for key, value in changes.items():
                state.pop(f"reset:{key}", None)
                state.pop(f"reboot:{key}", None)
                stored = f"{until}:{key}" if until else key
                if value is None:
                    state.pop(stored, None)
                else:
                    state[stored] = str(value)

    def uuids(self) -> list[str]:
        state = self.state()
        return [state[f"gpu.{index}.uuid"] for index in range(int(state["gpus"]))]

    def partition(self, gpu: int, slices: int) -> list[str]:
        """Puts a GPU into MIG mode, which turns its NVLinks off, and returns the UUIDs of its new slices."""
        uuids = [f"MIG-{uuid.uuid5(uuid.NAMESPACE_OID, f'{self.uuids()[gpu]}/{n}')}" for n in range(slices)]
        changes: dict[str, Value] = {"mig": 1, "slice": ",".join(uuids) or None, "link.state": 0}
        self.set({f"gpu.{gpu}.{key}": value for key, value in changes.items()})
        return uuids

    def join_domain(self, domain: str, tray: int, clique: int = _DEFAULT_CLIQUE) -> None:
        """Makes the machine a compute tray of the NVLink domain with this UUID."""
        parsed = uuid.UUID(domain)
        self.set(
            {"domain": parsed.hex, "clique": clique, "chassis": f"182{parsed.int % 10**10:010}", "tray": tray}
        )

    def minor(self, index: int) -> int:
        """Returns a GPU's minor number. It differs from the index, so that code which confuses them fails."""
        return (index + 1) % int(self.state()["gpus"])

    def environment(self, gpus: list[int] | None = None) -> dict[str, str]:
        """Returns the variables with which a local process sees these GPUs, as a container would."""
        visible = "all" if gpus is None else ",".join(self.uuids()[index] for index in gpus)
        return {
            "NVIDIA_VISIBLE_DEVICES": visible,
            "LD_LIBRARY_PATH": str(self.libraries),
            "LD_PRELOAD": str(self.libraries / "libnccl.so.2"),
            "PATH": f"{self.programs}{os.pathsep}{os.environ['PATH']}",
        }

    def _stored(self) -> dict[str, str]:
        return dict(line.split("=", 1) for line in self._state.read_text().splitlines())

    def _drop(self, *prefixes: str) -> None:
        with self._editing() as state:
            for key in [key for key in state if key.startswith(prefixes)]:
                del state[key]

    @contextmanager
    def _editing(self) -> Iterator[dict[str, str]]:
        with self._state.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            state = self._stored()
            yield state
            draft = self._state.with_suffix(".new")
            draft.write_text("".join(f"{key}={value}\n" for key, value in state.items()))
            draft.replace(self._state)
