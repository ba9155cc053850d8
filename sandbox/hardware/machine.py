"""One simulated machine: a folder that is laid out like a host's root, and the state of its hardware."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from sandbox.hardware import models
from sandbox.hardware.build import built_standins

Value = str | int | float | None


class Machine:
    """All stand-ins read one file of `key=value` lines, which lies beside the libraries.

    `gpu.3.temperature` belongs to one GPU; `gpu.temperature` is the default for every GPU.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.driver_root = root / "run/nvidia/driver"
        self.libraries = self.driver_root / "usr/lib64"
        self.programs = self.driver_root / "usr/bin"
        self.kernel_log = root / "dev/kmsg"
        self.boot_id_file = root / "proc/sys/kernel/random/boot_id"
        self.reboot_request = root / "run/reboot-requested"  # the sandbox reboots a node that creates it
        self._state = self.libraries / "machine.state"

    @classmethod
    def create(cls, root: Path, *, model: str = "h100", gpus: int = 8, ports: int = 8) -> "Machine":
        machine = cls(root)
        shutil.copytree(built_standins(), root, dirs_exist_ok=True)
        for folder in (machine.libraries, machine.kernel_log.parent, machine.boot_id_file.parent):
            folder.mkdir(parents=True, exist_ok=True)
        machine._state.touch()
        machine.set({"name": root.name, "model": model, "gpus": gpus, "ports": ports})
        machine.reboot()
        machine.restore()
        return machine

    def restore(self) -> None:
        """Makes all of the hardware as good as new, without a reboot."""
        with self._editing() as state:
            identity = {key: state[key] for key in ("name", "model", "gpus", "ports")}
            state.clear()
            state.update(identity | {key: str(value) for key, value in models.sound_state(identity).items()})

    def reboot(self) -> None:
        """What a reboot does to the hardware: a new boot id and an empty kernel log."""
        self.boot_id_file.write_text(f"{uuid.uuid4()}\n")
        self.kernel_log.write_text("")

    def state(self) -> dict[str, str]:
        return dict(line.split("=", 1) for line in self._state.read_text().splitlines())

    def set(self, changes: Mapping[str, Value]) -> None:
        """None removes a key."""
        with self._editing() as state:
            for key, value in changes.items():
                if value is None:
                    state.pop(key, None)
                else:
                    state[key] = str(value)

    def uuids(self) -> list[str]:
        state = self.state()
        return [state[f"gpu.{index}.uuid"] for index in range(int(state["gpus"]))]

    def environment(self, gpus: list[int] | None = None) -> dict[str, str]:
        """The variables with which a local process sees these GPUs, as a container would."""
        visible = "all" if gpus is None else ",".join(self.uuids()[index] for index in gpus)
        return {
            "NVIDIA_VISIBLE_DEVICES": visible,
            "LD_LIBRARY_PATH": str(self.libraries),
            "LD_PRELOAD": str(self.libraries / "libnccl.so.2"),
            "PATH": f"{self.programs}{os.pathsep}{os.environ['PATH']}",
        }

    @contextmanager
    def _editing(self) -> Iterator[dict[str, str]]:
        with self._state.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            state = self.state()
            yield state
            draft = self._state.with_suffix(".new")
            draft.write_text("".join(f"{key}={value}\n" for key, value in state.items()))
            draft.replace(self._state)
