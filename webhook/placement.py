"""Decides whether a pod's checks run in the pod or in the node's runner.

If the runner does the work, the check's container only waits for the result. This module also sets that
container's resources.
"""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Literal

from gpugate.api.record import Json
from gpugate.checking.policy import Policy
from gpugate.config.checks import RunIn
from gpugate.config.resources import is_served_by_dra
from gpugate.kube.pods import requests_of
from gpugate.util.quantity import parse_quantity
from webhook.hami import is_scheduled_by_hami
from webhook.inherit import inherited_mounts
from webhook.limit_ranges import Bounds, is_device
from webhook.needs import Needs

# The most that a waiting container normally asks for. The CPU is a fraction, because whole CPUs would tie the
# app to the NUMA node that the kubelet chose for this container, without regard to the GPUs. The memory is
# small, because a restarted kubelet reserves it again on top of the app's.
_SMALL = {"cpu": Decimal("0.5"), "memory": Decimal(128 << 20)}
_MILLI = Decimal("0.001")
# The most memory that a waiting container needs, in bytes. It peaks when the container has to report that the
# runner did not answer.
WAITING_MEMORY = Decimal(48 << 20)
# Runtimes that put the pod behind a kernel of its own.
_SANDBOXES = re.compile(r"\b(kata|gvisor|runsc|kuasar|firecracker|edera|rund|runv)\b")
# Assumed sizes of a NUMA node in bytes, because the pod has no node yet. An app with `_SEVERAL_GPUS` or more
# takes most of its machine, so the small size is assumed. An app with fewer GPUs gets a part of a large
# machine, so the large size is assumed.
_SMALL_NUMA_NODE, _LARGE_NUMA_NODE, _SEVERAL_GPUS = 128 << 30, 512 << 30, 4


def is_sandboxed(spec: Json, runtime_handlers: Mapping[str, str]) -> bool:
    """Says whether the pod runs behind a kernel of its own, going by its RuntimeClass's name and handler."""
    name = spec.get("runtimeClassName") or ""
    return _SANDBOXES.search(f"{name} {runtime_handlers.get(name, '')}") is not None


def why_beyond_runner(spec: Json, runtime_handlers: Mapping[str, str]) -> str | None:
    """Returns why the node's runner cannot test this pod's GPUs, or None if it can."""
    if is_sandboxed(spec, runtime_handlers):
        return f"the node's runner cannot reach into the sandbox {spec['runtimeClassName']}"
    if is_scheduled_by_hami(spec):
        return "the node's runner cannot tell which GPUs HAMi gives the pod"
    return None


def runs_on_node(
    place: RunIn, spec: Json, policy: Policy, needs: Needs, bounds: Bounds, *, beyond_runner: bool
) -> bool:
    """Says whether the node's runner does the pod's checks. `place` is the setting `runIn`.

    With `auto`, the runner does the checks unless it cannot reach the pod (`beyond_runner`), all devices come
    from DRA, or a check needs the pod's mounts.
    """
    if any(least and is_device(name) for name, least in bounds.least.items()):
        return False  # a LimitRange demands a device, and a waiting container asks for none
    if place != "auto":
        return place == "node"
    if beyond_runner:
        return False
    from_plugin = not all(map(is_served_by_dra, needs.devices(fabric=True)))
    return from_plugin and not inherited_mounts(
        spec, needs.holders, policy.settings.injection.inherit.mounts, ()
    )


def copies_memory(setting: Literal["auto"] | bool, spec: Json, needs: Needs) -> bool:
    """Decides whether a waiting container asks for as much memory as the app.

    The kubelet's Static memory manager places a small init container on one NUMA node, and then refuses an
    app that needs that node and another. Asking for the app's amount avoids that, but a restarted kubelet
    reserves that amount again on top of the app's. So the amount is copied only from an app that may span
    NUMA nodes. Under the kubelet's other memory policies, the choice makes no difference.
    """
    if setting != "auto":
        return setting
    few_gpus = not needs.claims and sum(needs.gpus.values()) < _SEVERAL_GPUS
    numa_node = _LARGE_NUMA_NODE if few_gpus else _SMALL_NUMA_NODE
    return parse_quantity(needs.compute["limits"].get("memory")) > numa_node and _is_guaranteed(spec)


def _is_guaranteed(spec: Json) -> bool:
    """Says whether the pod has the QoS class Guaranteed."""
    for container in [*spec["containers"], *(spec.get("initContainers") or ())]:
        limits, requests = (container.get("resources") or {}).get("limits") or {}, requests_of(container)
        for resource in ("cpu", "memory"):
            limit = parse_quantity(limits.get(resource))
            if not limit or limit != requests[resource]:
                return False
    return True


def waiting_resources(needs: Needs, bounds: Bounds, *, copy_memory: bool) -> Json:
    """Returns the resources of a container that only waits for the runner.

    The container states the same resources as an app container, and never a larger amount. So the pod keeps
    its QoS class and its totals.
    """
    caps = {name: max(cap, bounds.least.get(name, cap)) for name, cap in _SMALL.items()}
    if caps["cpu"] % 1 == 0:  # avoid whole CPUs, for the reason given at `_SMALL`
        caps["cpu"] += _MILLI
    if copy_memory:
        del caps["memory"]
    resources = {
        key: {name: _capped(name, amount, caps.get(name)) for name, amount in needs.compute[key].items()}
        | dict.fromkeys(bounds.most, "0")  # without a zero, a LimitRange would add its default devices
        for key in ("limits", "requests")
    }
    return {key: value for key, value in resources.items() if value}


def _capped(name: str, amount: object, cap: Decimal | None) -> object:
    """Returns the amount as the app wrote it, or the cap as a quantity if that is smaller."""
    if cap is None or parse_quantity(amount) <= cap:
        return amount
    if name == "cpu":
        return f"{int(cap / _MILLI)}m"
    return str(int(cap)) if cap % (1 << 20) else f"{int(cap) >> 20}Mi"
