"""Recognises the platform of each GPU node, and judges whether the configured repairs suit it."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from cli.doctor.result import Result, grouped, names_by, ok, skipped, warning
from cli.views.terminal import some
from gpugate.api.findings import REPAIRS
from gpugate.api.record import Json
from gpugate.config.repair import RepairStep
from gpugate.config.root import Settings
from monitor.controller.cache.read_nodes import read_node
from monitor.controller.cache.snapshot import Node
from monitor.controller.node.methods import method_for
from monitor.controller.node.methods.base import Method

_GKE_REBOOT = "cloud.google.com/perform-reboot"
_FIRST_GKE_WITH_REBOOT = (1, 37, 0, 3503000)


class _Platform(NamedTuple):
    name: str
    advice: str  # the example of a repair that suits this platform
    runs: Callable[[Json], object]  # says whether a Node is on this platform
    domain: str = ""  # the prefix of the labels, annotations and taints that only this platform reads


def _has(section: str, key: str) -> Callable[[Json], bool]:
    """Returns a test of whether a Node has this label, annotation or finalizer."""
    return lambda node: key in node["metadata"].get(section, ())


# The first match counts. Karpenter and Cluster API own the machine on whichever cloud it runs.
_PLATFORMS = (
    _Platform(
        "SageMaker HyperPod",
        "examples/repair/hyperpod.yaml",
        _has("labels", "sagemaker.amazonaws.com/node-health-status"),
        "sagemaker.amazonaws.com/",
    ),
    _Platform("Karpenter", "examples/repair/karpenter.yaml", _has("finalizers", "karpenter.sh/termination")),
    _Platform(
        "Cluster API", "examples/repair/cluster-api.yaml", _has("annotations", "cluster.x-k8s.io/machine")
    ),
    _Platform(
        "GKE",
        "examples/repair/gke.yaml",
        _has("labels", "cloud.google.com/gke-nodepool"),
        "cloud.google.com/",
    ),
    _Platform(
        "a cloud",
        "a Job with its own tool, as in docs/platforms.md",
        lambda node: node["spec"].get("providerID"),
    ),
    _Platform("no known cloud", "examples/repair/redfish.yaml if they have BMCs", lambda node: True),
)


def judge_platforms(nodes: Iterable[Json], settings: Settings) -> Result:
    """Warns of a repair step that the platform would not carry out, and suggests the example that fits."""
    problems: list[tuple[str, str]] = []
    without_outside_repair: list[tuple[str, _Platform]] = []
    has_gpu_nodes = False
    for obj in nodes:
        node = read_node(obj, settings)
        if not node.has_gpus:
            continue
        has_gpu_nodes = True
        steps = _enabled_steps(node, settings)
        for step, method in steps:
            reasons = (method.why_unfit(node, step), *_why_mark_is_not_read(obj, step))
            problems += [(node.name, reason) for reason in reasons if reason]
        if all(method.runs_on_node for _, method in steps):
            without_outside_repair.append((node.name, _platform_of(obj)))
    if not has_gpu_nodes:
        return skipped("there is no GPU node")
    if problems:
        return warning(
            "some nodes cannot be repaired in the way that the values set up",
            grouped(dict.fromkeys(problems)),
            fix="set that method only for a pool of the nodes that it suits; see docs/platforms.md",
        )
    if not without_outside_repair:
        return ok("a repair from outside is set up for every GPU node")
    suggestions = (
        f"{some(names)} on {platform.name}: see {platform.advice}"
        for platform, names in names_by(without_outside_repair).items()
    )
    return ok(f"no repair from outside the node is set up for {'; '.join(suggestions)}")


def _platform_of(node: Json) -> _Platform:
    return next(platform for platform in _PLATFORMS if platform.runs(node))


def _enabled_steps(node: Node, settings: Settings) -> list[tuple[RepairStep, Method]]:
    """Returns the repair steps that the node may get, each with the `Method` that carries the step out."""
    enabled = []
    for repair in REPAIRS:
        step = settings.repair_step(repair, node.pool)
        if step.cap and (method := method_for(step)):  # a cap of 0 attempts turns the step off
            enabled.append((step, method))
    return enabled


def _why_mark_is_not_read(node: Json, step: RepairStep) -> Iterator[str]:
    """Yields the reasons why the label, annotation or taint that a step sets would get the node no repair."""
    if step.mark is None:
        return
    for platform in _PLATFORMS:
        if platform.domain and step.mark.key.startswith(platform.domain) and not platform.runs(node):
            yield f"only {platform.name} reads {step.mark.key}, and the node is not on it"
    version = node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", "")
    numbers = re.fullmatch(r"v(\d+)\.(\d+)\.(\d+)-gke\.(\d+)", version)
    if (
        step.mark.key == _GKE_REBOOT
        and numbers
        and tuple(map(int, numbers.groups())) < _FIRST_GKE_WITH_REBOOT
    ):
        yield f"GKE {version} may schedule nothing on a node after {_GKE_REBOOT}"
