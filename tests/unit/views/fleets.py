"""Builds fleets from API objects, and renders text, as the commands do."""

import io

from rich.console import Console

from cli.views.fleet import members, parse_gpunode, read_gpu_pod
from gpugate.config.root import Settings
from monitor.controller.cache.read_nodes import read_node
from tests.unit.views.objects import gpunode, node

SETTINGS = Settings()


def healthy_node(name, status=None, **fields):
    """Returns a Node and its GpuNode, with no fault."""
    return node(name, **fields), gpunode(name, status)


def fleet_of(*pairs, pods=()):
    """Returns the fleet's nodes. Each pair is a Node and its GpuNode, which may be None."""
    return members(
        {
            "nodes": {obj["metadata"]["name"]: read_node(obj, SETTINGS) for obj, _ in pairs},
            "gpunodes": {obj["metadata"]["name"]: parse_gpunode(obj) for _, obj in pairs if obj},
            "pods": dict(enumerate(read_gpu_pod(obj, SETTINGS) for obj in pods)),
        }
    )


def text_of(renderable, width=200):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    console.print(renderable)
    return "\n".join(line.rstrip() for line in console.file.getvalue().splitlines())
