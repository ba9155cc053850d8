"""Turns Nodes, GpuNodes, and the Jobs and resources of repairs into the few fields that decisions need."""

import json
import logging
import re
import sys
from functools import lru_cache
from typing import TypeVar, cast

from pydantic import ValidationError

from gpugate.api import names
from gpugate.api.baselines import awaiting_retest, never_passed
from gpugate.api.findings import Verdict
from gpugate.api.gpunode import VERSION, GpuNodeSpec
from gpugate.api.migrations import legacy_requests
from gpugate.api.operator_action import OperatorAction
from gpugate.api.record import Json, Record
from gpugate.api.report import Report
from gpugate.api.runner_report import RunnerReport
from gpugate.api.stored import Damage, open_spec
from gpugate.config.root import Settings
from gpugate.fleet.supply import read_inventory, read_supply
from gpugate.kube.announcements import announcements
from gpugate.kube.events import epoch
from gpugate.kube.pods import annotations_of
from gpugate.kube.slinky import CORDON_REASON_ANNOTATION
from gpugate.kube.stack import label_sums
from gpugate.util.quantity import parse_quantity
from gpugate.util.text import printable
from monitor.controller.cache.read_platform import read_platform
from monitor.controller.cache.snapshot import GpuNode, Node, NodeCondition, RepairWork

log = logging.getLogger(__name__)

R = TypeVar("R", bound=Record)

_LABELS = (
    names.HELD_LABEL,
    names.HELD_SINCE_LABEL,
    names.MANAGED_LABEL,
    names.DRIVER_UPGRADE_LABEL,
    names.SKIP_UPGRADE_LABEL,
    names.MPS_LABEL,
    names.PROBATION_LABEL,
)
_ANNOTATIONS = (
    names.OWNED_ANNOTATION,
    names.LEFT_CORDONED_ANNOTATION,
    names.WAS_CORDONED_ANNOTATION,
    CORDON_REASON_ANNOTATION,
    *names.AUTOSCALER_ANNOTATIONS,
)
_OWN_CONDITIONS = frozenset(map(str, names.Condition))
_STATES, _VERSIONS = tuple(names.State), range(1, VERSION + 1)
_GPU_PRESENT = "nvidia.com/gpu.present"
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_NO_TYPE = ("k3s", "rke2")  # these distributions put their own name into every node's instance type label
_GKE_POOL = "cloud.google.com/gke-nodepool"
# The instance types that come with a set number of GPUs. Others, as on vSphere or GCE's n1, take any number.
_FIXED_GPU_COUNT = re.compile(
    r"(?:p|g|gr)\d[\w-]*\.(?:\d*x?large|metal)"  # AWS
    r"|Standard_N[CDGV]\d"  # Azure
    r"|(?:a[2-4]x?|g[24])-[a-z]+-"  # Google Cloud's accelerator-optimised machines
    r"|(?:BM|VM)\.GPU"  # Oracle Cloud
    r"|ecs\.(?:ebm|scc)?gn\d",  # Alibaba Cloud
    re.IGNORECASE,
)


def _only(mapping: Json, keys: tuple[str, ...]) -> dict[str, str]:
    return {key: sys.intern(mapping[key]) for key in keys if key in mapping}


def read_node(node: Json, settings: Settings) -> Node:
    """Returns what the controller keeps of a Node."""
    metadata, spec, status = node["metadata"], node.get("spec", {}), node.get("status", {})
    labels, taints = metadata.get("labels", {}), tuple(spec.get("taints", ()))
    conditions = _watched_conditions(status, settings)
    allocatable = {
        sys.intern(name): int(parse_quantity(amount))
        for name, amount in status.get("allocatable", {}).items()
        if "/" in name
    }
    gpu_resources = [name for name in allocatable if settings.resource_names.is_gpu(name)]
    supply = read_supply(node, settings.resource_names, settings.quarantine.conditions)
    # A node that has moved from the device plugin to DRA keeps the plugin's resource, at zero.
    by_dra = settings.verify.resource_claim_template and not any(offer.capacity for offer in supply.offers)
    return Node(
        name=sys.intern(metadata["name"]),
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        pool=settings.pool_for(labels),
        labels=_only(labels, (*_LABELS, *settings.repair.reset.pause_labels)),
        annotations=_only(metadata.get("annotations", {}), _ANNOTATIONS),
        taints=taints,
        cordoned=spec.get("unschedulable", False),
        conditions=conditions,
        allocatable=allocatable,
        gpu_resource="" if by_dra else max(gpu_resources, key=allocatable.__getitem__, default=""),
        boot_id=status.get("nodeInfo", {}).get("bootID", ""),
        supply=supply,
        announcements=tuple(announcements(node, settings.maintenance)),
        label_sums=label_sums(labels),
        instance_type=_type_of(labels),
        fixed_gpu_count=_GKE_POOL in labels or bool(_FIXED_GPU_COUNT.match(labels.get(_INSTANCE_TYPE, ""))),
        machine_type=sys.intern(labels.get(_INSTANCE_TYPE, "")),
        os_image=sys.intern(printable(status.get("nodeInfo", {}).get("osImage", ""), 64)),
        switch=next((labels[key] for key in settings.checks.nccl_peers.switch_labels if key in labels), ""),
        control_plane=any(key in labels for key in _CONTROL_PLANE),
        platform=read_platform(node, settings),
        has_gpus=(
            any(allocatable[name] for name in gpu_resources)
            or labels.get(_GPU_PRESENT) == "true"
            or names.HELD_LABEL in labels
            or not _OWN_CONDITIONS.isdisjoint(conditions)
            or any(taint["key"] in names.UNVERIFIED_TAINTS for taint in taints)
        ),
    )


def _watched_conditions(status: Json, settings: Settings) -> dict[str, NodeCondition]:
    """Returns gpugate's own conditions, and the conditions that `quarantine.conditions` lists."""
    watched = _OWN_CONDITIONS.union(rule.type for rule in settings.quarantine.conditions)
    return {
        sys.intern(condition["type"]): _condition(condition)
        for condition in status.get("conditions", ())
        if condition["type"] in watched
    }


def _type_of(labels: Json) -> str:
    """Returns the name of the group of nodes that should have the same hardware.

    GKE attaches any number of GPUs to one machine type, but the same number throughout a node pool.
    """
    kind, pool = labels.get(_INSTANCE_TYPE, ""), labels.get(_GKE_POOL, "")
    return "" if kind in _NO_TYPE else sys.intern(f"{kind} {pool}".strip())


def _condition(condition: Json) -> NodeCondition:
    """Returns what is kept of a condition. A healthy condition of gpugate's keeps no reason or message."""
    status, since = sys.intern(condition["status"]), epoch(condition.get("lastTransitionTime"))
    if status == "False" and condition["type"] in _OWN_CONDITIONS:
        return NodeCondition(status, since)
    reason, message = condition.get("reason", ""), condition.get("message", "")
    return NodeCondition(status, since, printable(reason, 63), printable(message, 300))


def read_gpunode(gpunode: Json) -> GpuNode:
    """Returns what the controller keeps of a GpuNode, which includes the agent's report."""
    metadata, annotations, spec = gpunode["metadata"], annotations_of(gpunode), gpunode.get("spec", {})
    report, owners = read_report(gpunode), metadata.get("ownerReferences", ())
    state = spec.get("state", names.State.HEALTHY)
    return GpuNode(
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        node_uid=next((owner["uid"] for owner in owners if owner["kind"] == "Node"), ""),
        spec_json=json.dumps(spec, separators=(",", ":")),
        state=names.State(state)
        if state in _STATES and spec.get("v", 1) in _VERSIONS
        else names.State.NEEDS_HUMAN,
        created=epoch(metadata.get("creationTimestamp")),
        deleting="deletionTimestamp" in metadata,
        pause=OperatorAction.decode(annotations.get(names.PAUSE_ANNOTATION)),
        legacy_requests=legacy_requests(gpunode),
        has_window=bool(spec.get("maintenance")),
        has_pending_tests=bool(spec.get("pendingTests")),
        awaits_verdict=_awaits_verdict(spec),
        has_unavailable_watch=any(watch.needs_attention for watch in report.watches),
        heartbeat=report.heartbeat,
        agent_release=sys.intern(printable(report.release, 32)),
        boot_id=report.boot_id,
        driver_version=report.driver_version,
        driver_released=report.driver_released,
        gpus=tuple(gpu.uuid for gpu in report.gpus),
        serials="\t".join(printable(gpu.serial, 64) for gpu in report.gpus),
        inventory=read_inventory(report.gpus),
        adapter_models=_adapter_models(report),
        findings=tuple(finding for finding in report.findings if finding.verdict is Verdict.UNHEALTHY),
        runner=_read_runner(gpunode.get("status", {}).get("runner")),
        shape=_one_copy(report.shape) if report.shape.gpus else None,
        uneven=report.uneven,
        has_engine=report.has_had_engine,
        engine_ip=report.engine_ip,
        earlier_faults=report.earlier_faults,
        users=report.users,
        resets_alone=report.resets_alone,
        pod_xids=report.pod_xids,
        domain=report.domain,
        echoes=report.echoes,
        unstable_link=report.unstable_link,
    )


def _awaits_verdict(spec: Json) -> bool:
    """Says whether a check has failed on the node, and it is not yet known whether the node is to blame."""
    if not spec.get("pendingTests"):
        return False
    pending = open_spec({"v": spec.get("v"), "pendingTests": spec["pendingTests"]})[0].pending_tests
    return bool(never_passed(pending) or awaiting_retest(pending))


def _adapter_models(report: Report) -> str:
    return sys.intern(printable("+".join(sorted({port.model for port in report.ports} - {""})), 64))


def _read_runner(report: object) -> RunnerReport | None:
    """Returns the runner's report, or None if it is missing or cannot be read.

    A failed check is not lost with an unreadable report, because the check's pod reports the failure too.
    """
    try:
        read = RunnerReport.model_validate(report) if report else None
    except ValidationError:
        return None
    # A report that has a check's result is not shared. It is unique to its node, and cannot be hashed.
    return _one_copy(read) if read and not (read.retest or read.failures) else read


def _one_copy(record: R) -> R:
    """Returns a shared object that equals `record`, which saves memory in a large fleet."""
    return cast(R, _first_of(record))


@lru_cache(maxsize=32)
def _first_of(record: Record) -> Record:
    return record


def read_report(gpunode: Json) -> Report:
    """Returns the agent's report from a GpuNode, or an empty report if it cannot be read."""
    try:
        return Report.model_validate(gpunode.get("status", {}))
    except ValidationError as error:  # the Node's conditions are enough to hold a faulty node
        extra = {"node": gpunode["metadata"]["name"], "error": printable(str(error))}
        log.warning("unreadable report", extra=extra)
        return Report()


@lru_cache(maxsize=16)  # small, because a parsed spec is large and an incident keeps changing the spec
def read_spec(spec_json: str) -> tuple[GpuNodeSpec, Damage | None]:
    return open_spec(json.loads(spec_json))


def read_repair(obj: Json, collection: str, *, job: bool) -> RepairWork:
    """Returns what the controller keeps of a repair's Job or remediation resource."""
    metadata = obj["metadata"]
    conditions = obj.get("status", {}).get("conditions", ()) if job else ()
    met = {condition["type"] for condition in conditions if condition["status"] == "True"}
    is_running = job and bool(obj.get("status", {}).get("ready"))
    return RepairWork(
        path=f"{collection}/{metadata['name']}",
        uid=metadata["uid"],
        node=annotations_of(obj).get(names.NODE_ANNOTATION, ""),
        step=metadata["labels"][names.STEP_LABEL],
        succeeded="Complete" in met if met & {"Complete", "Failed"} else None,
        deleting="deletionTimestamp" in metadata,
        runs_elsewhere=is_running and "nodeName" not in obj["spec"]["template"]["spec"],
    )
