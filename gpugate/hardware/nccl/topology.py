"""Works out which NVLinks a set of GPUs really has, which the model's name does not tell."""

from collections.abc import Sequence

from gpugate.hardware.nvml.readings import Gpu

_MIN_SWITCHED_LINKS = 12
BOARD = 8  # the GPUs on a whole HGX baseboard


def on_baseboard(gpu: Gpu) -> bool:
    """Says whether the GPU is on an NVSwitch baseboard, where all GPUs are wired alike.

    Bridged cards, and parts of an older cube mesh, are not.
    """
    return len(gpu.links) >= _MIN_SWITCHED_LINKS and (gpu.fabric is not None or "SXM" in gpu.name)


def is_whole_board(gpus: Sequence[Gpu]) -> bool:
    """Says whether these GPUs fill a baseboard.

    A virtual machine that has only a part of one may have no links by design.
    """
    return len(gpus) >= BOARD and all(on_baseboard(gpu) and not gpu.mig for gpu in gpus)


def usable_nvlinks(gpus: Sequence[Gpu]) -> int:
    """Returns how many NVLinks each GPU can use to reach the others, or 0 if some must cross PCIe."""
    # On a board with switches, the best GPU shows how many links each should have. A GPU that has lost links
    # must not lower the minimum bandwidth.
    if switched := max(sum(link.up and link.remote_kind == "switch" for link in gpu.links) for gpu in gpus):
        return switched
    if is_whole_board(gpus) and not any(link.up for gpu in gpus for link in gpu.links):
        return len(gpus[0].links)
    return _direct_nvlinks(gpus)


def _direct_nvlinks(gpus: Sequence[Gpu]) -> int:
    """Returns the fewest links that a GPU has to the others, or 0 unless the links join all of them."""
    members = {gpu.pci for gpu in gpus}
    peers = {
        gpu.pci: [link.remote_pci for link in gpu.links if link.up and link.remote_pci in members]
        for gpu in gpus
    }
    reached = {gpus[0].pci}
    for _ in gpus:
        reached |= {peer for pci in reached for peer in peers[pci]}
    return min(map(len, peers.values())) if reached == members else 0
