"""Draws docs/status.svg from a run of `gpugate status` on the sandbox: python -m tools.status_picture"""

import os
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from gpugate.api.names import Condition
from sandbox.processes import python
from sandbox.shell import run, wait_for
from sandbox.stage import Stage
from sandbox.tiers.local import LocalCluster
from sandbox.workloads import node_of, pod_spec

PICTURE = Path(__file__).parent.parent / "docs/status.svg"
_WIDTH = 108
# Each node's GPU model, and the number of GPUs that a pod uses there.
_FLEET = {
    "gpu-01": ("h100", 8),
    "gpu-02": ("h100", 4),
    "gpu-03": ("h100", 0),
    "gpu-04": ("h100", 6),
    "gpu-05": ("a100", 2),
    "gpu-06": ("a100", 0),
}
_FAULTS = {"gpu-03": ("xid-79", 5), "gpu-02": ("overheat", 6)}
_ANSI_COLOURS = [
    (30, 33, 39),
    (240, 100, 100),
    (130, 200, 120),
    (230, 190, 100),
    (100, 160, 240),
    (200, 130, 220),
    (90, 190, 210),
    (220, 223, 228),
]
# Rich's own template fetches a web font, and draws a window around the text.
# At this font size, a glyph is as wide as Rich's cell.
_SVG = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="-20 -16 {view_width} {view_height}"
 xml:space="preserve" role="img">
<title>gpugate status</title>
<style>
text {{ font: 20.26px "DejaVu Sans Mono", Menlo, Consolas, monospace; }}
{styles}
</style>
<defs>{lines}</defs>
<rect x="-20" y="-16" width="100%" height="100%" rx="10" fill="#1e2127"/>
{matrix}
</svg>
"""


def run_status_on_faulty_fleet(cluster: LocalCluster) -> str:
    """Starts the fleet, gives two nodes a fault, and returns the coloured output of `gpugate status`."""
    stage = Stage(cluster)
    cluster.apply_chart()
    cluster.start_service("controller", wait=False)
    for name, (model, _) in _FLEET.items():
        cluster.add_node(name, machine=cluster.add_machine(name, model))
        cluster.start_service("agent", node=name, wait=False)
    team = stage.namespace(opted_in=False)
    for name, (_, gpus) in _FLEET.items():
        if gpus:
            stage.create_pod(team, name, pod_spec(gpus=gpus, on=name))
    wait_for("the pods to be scheduled", lambda: not stage.find_pod(team, lambda pod: not node_of(pod)))
    wait_for(
        "the agents",
        lambda: all(cluster.condition(name, Condition.DEVICE) == "False" for name in _FLEET),
        120,
    )
    for name, (fault, index) in _FAULTS.items():
        stage.inject(fault, name, index)
    wait_for("the holds", lambda: all(map(stage.is_held, _FAULTS)))
    env = {
        **os.environ,
        "TTY_COMPATIBLE": "1",
        "TERM": "xterm-256color",
        "COLUMNS": str(_WIDTH),
        "NO_COLOR": "",
    }
    return run(*python("cli", "status", f"--kubeconfig={cluster.kubeconfig}"), env=env)


def draw(output: str) -> str:
    """Turns terminal output into an SVG picture."""
    text = Text.assemble(("$ ", "dim"), "gpugate status\n", Text.from_ansi(output.rstrip()))
    console = Console(record=True, width=_WIDTH)
    console.print(text)
    width, height = _WIDTH * 12.2 + 40, len(text.split()) * 24.4 + 36  # Rich's cell is 12.2 by 24.4
    template = _SVG.replace("{view_width}", f"{width:.0f}").replace("{view_height}", f"{height:.0f}")
    return console.export_svg(
        theme=TerminalTheme(_ANSI_COLOURS[0], _ANSI_COLOURS[-1], _ANSI_COLOURS),
        code_format=template,
        unique_id="s",
    )


if __name__ == "__main__":
    with LocalCluster() as sandbox:
        PICTURE.write_text(draw(run_status_on_faulty_fleet(sandbox)))
