"""What the sandbox's subcommands share."""

import click

from gpugate.util.errors import GpugateError, InputError
from sandbox.copied_reports import require_agent
from sandbox.hardware.machine import Machine
from sandbox.paths import machines_dir, run_dir
from sandbox.tiers import TIERS

_NODES_NAMED = 8

tier = click.option("--tier", type=click.Choice(TIERS), help="Default: full for root, else control-plane.")
index = click.option("--index", type=click.IntRange(min=0), default=0, help="Which GPU or port; default 0.")


def require_sandbox() -> None:
    if not (run_dir() / "kubeconfig").exists():
        raise GpugateError("no sandbox is up; start one with `make up` or `gpugate sandbox up`")


def running_machine(node: str, index: int) -> Machine:
    """Returns the machine of a node, which a real agent is watching."""
    require_sandbox()
    nodes = sorted((folder.name for folder in machines_dir().glob("*")), key=lambda name: (len(name), name))
    if node not in nodes:
        more = f", and {len(nodes) - _NODES_NAMED} more" if len(nodes) > _NODES_NAMED else ""
        raise InputError(f"there is no node {node!r}; the nodes are: {', '.join(nodes[:_NODES_NAMED])}{more}")
    machine = Machine(machines_dir() / node)
    if index >= (count := len(machine.uuids())):
        raise InputError(f"--index must be under {count}")
    require_agent(machine)
    return machine
