"""The nodes' container runtime: runc, behind a wrapper that makes the simulated machine a node's root.

A node runs its daemons from the real machine's files, and has its simulated machine in one folder. A pod that
mounts `/`, as the chart's do by default, gets that folder. Like NVIDIA's runtime, the wrapper edits the
container's configuration before runc reads it.

Usage: python -m sandbox.nodes.runtime BUNDLE MACHINE_DIR
"""

import json
import shlex
import shutil
import sys
from pathlib import Path

from gpugate.util.errors import GpugateError
from sandbox.hardware.build import LIBRARIES

# The folder of NVIDIA's NCCL wheel in the check image.
_REAL_NCCL = "opt/gpugate/lib/python3*/site-packages/nvidia/nccl/lib"
# Python starts only for a container that mounts the root, so that it delays no other pod.
_WRAPPER = """\
#!/bin/sh
for word; do
  if [ "$previous" = --bundle ] && grep -q '"source": *"/"' "$word/config.json"; then
    {python} -P -m {module} "$word" {machine} || exit
  fi
  previous=$word
done
exec {runc} "$@"
"""


def write_wrapper(folder: Path, machine: str) -> None:
    """Writes a `runc` into `folder`, which belongs first on containerd's PATH."""
    if not (runc := shutil.which("runc")):
        raise GpugateError("runc is not installed")
    words = {"python": sys.executable, "module": __name__, "machine": machine, "runc": runc}
    folder.mkdir()
    (folder / "runc").write_text(_WRAPPER.format_map({key: shlex.quote(word) for key, word in words.items()}))
    (folder / "runc").chmod(0o755)


def give_simulated_root(bundle: Path, machine: Path) -> None:
    """Puts the machine in place of `/`, and the stand-in for NCCL in place of the image's own.

    The real NCCL cannot run on simulated GPUs. A pod that is given GPUs has the stand-in from the device
    plugin, but one that reaches them through the root has not.
    """
    path = bundle / "config.json"
    configuration = json.loads(path.read_text())
    for mount in configuration["mounts"]:
        if mount.get("source") == "/":
            mount["source"] = str(machine)
    image = bundle / configuration["root"]["path"]
    stand_in = {"type": "bind", "source": str(machine / LIBRARIES), "options": ["rbind", "ro"]}
    for folder in image.glob(_REAL_NCCL):
        configuration["mounts"].append(stand_in | {"destination": f"/{folder.relative_to(image)}"})
    path.write_text(json.dumps(configuration))


if __name__ == "__main__":
    give_simulated_root(Path(sys.argv[1]), Path(sys.argv[2]))
