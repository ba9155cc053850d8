"""API objects, read and shown as the commands do."""

import io

from rich.console import Console

from cli.views.fleet import members, parse_gpunode, read_gpu_pod
from gpugate.config.root import Settings
from monitor.controller.cache.read_nodes import read_node
from tests.unit.views.objects import gpunode, node

SETTINGS = Settings()


def healthy_node(name, status=None, **fields):
    return node(name, **fields), gpunode(name, status)


def fleet_of(*pairs, pods=()):
    """Each pair is a Node and its GpuNode, which may be None."""
    return members(
        {
            "nodes": {each["metadata"]["name"]: read_node(each, SETTINGS) for each, _ in pairs},
            "gpunodes": {each["metadata"]["name"]: parse_gpunode(each) for _, each in pairs if each},
            "pods": dict(enumerate(read_gpu_pod(each, SETTINGS) for each in pods)),
        }
    )


def text_of(renderable, width=200):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    console.print(renderable)
    return "\n".join(line.rstrip() for line in console.file.getvalue().splitlines())
