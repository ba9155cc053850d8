"""Judges the settings of other systems that can keep gpugate from working. gpugate cannot change them.

The systems are the Cluster Autoscaler, medik8s, DRA, and the DaemonSets of the GPU and RDMA drivers. A *held*
node is one that gpugate keeps new pods off, with a taint or a cordon.
"""

import json
import re
from collections.abc import Iterable, Sequence

from cli.doctor.result import Result, failed, ok, skipped, warning
from cli.views.fleet import FleetNode
from cli.views.terminal import counted, some
from gpugate.api import names
from gpugate.api.record import Json
from gpugate.config.root import Settings
from gpugate.kube.informer import key_of
from gpugate.kube.stack import is_of_stack, pod_tolerates

_ADD_TOLERATION = (
    "add {{key: {taint}, operator: Exists}} to their tolerations; examples/tolerations/ has the values"
)
# The Cluster Autoscaler recognises this taint as a start-up taint by its prefix, with no flag.
_STARTUP_TAINT_WITH_PREFIX = names.UNVERIFIED_TAINTS[1]
_REMEDIATION_AGENT = "self-node-remediation-ds"
_OPENSHIFT_MACHINE = "machine.openshift.io/machine"


def judge_autoscaler(
    deployments: Iterable[Json],
    *,
    reports_status: bool,
    fleet: Sequence[FleetNode],
    settings: Settings,
    cordons: bool = False,
) -> Result:
    """Judges whether gpugate's taints can keep the Cluster Autoscaler from adding nodes.

    `reports_status` says that the autoscaler's status ConfigMap exists. The ConfigMap reveals an autoscaler
    even where the cloud hides its pod.

    `cordons` says that gpugate falls back to a cordon, because the drivers' pods do not tolerate its taint.

    A site can have new nodes register with a *start-up taint*, which gpugate removes once the node has passed
    its test. The autoscaler models a group's new nodes on an existing node, the *template*. If that node has
    a taint that the autoscaler was not told about, it concludes that no pod would fit on a new node.
    """
    if stuck := [member.node.name for member in fleet if member.node.unverified and _is_admitted(member)]:
        return warning(
            "the start-up taint of a verified node has not come off",
            [some(stuck)],
            fix="on AKS, set the taint with --node-init-taints, as no one may remove a pool's --node-taints",
        )
    commands = _autoscaler_commands(deployments)
    if not commands and not reports_status:
        return skipped("no Cluster Autoscaler was found")
    holds_by_taint = not (cordons or settings.quarantine.cordon)
    if holds_by_taint and not _all_have_flag(commands, "status-taint", names.UNHEALTHY_TAINT):
        flag = f"give it --status-taint={names.UNHEALTHY_TAINT}, or " if commands else ""
        return warning(
            "if the Cluster Autoscaler takes a held node as a group's template, the group does not scale up",
            fix=f"{flag}set quarantine.cordon=true",
        )
    in_use = any(member.node.has_taint(names.UNVERIFIED_TAINT) for member in fleet)
    if in_use and not _all_have_flag(commands, "(startup|ignore)-taint", names.UNVERIFIED_TAINT):
        return warning(
            f"the Cluster Autoscaler does not know that {names.UNVERIFIED_TAINT} will come off",
            fix=f"give it --startup-taint={names.UNVERIFIED_TAINT}, "
            f"or use the taint {_STARTUP_TAINT_WITH_PREFIX}",
        )
    return ok("a held node does not keep the Cluster Autoscaler from scaling up")


def _autoscaler_commands(deployments: Iterable[Json]) -> list[str]:
    """Returns the command line of each container that runs the Cluster Autoscaler."""
    return [
        " ".join((*container.get("command", ()), *container.get("args", ())))
        for deployment in deployments
        for container in deployment["spec"]["template"]["spec"]["containers"]
        if re.search(r"cluster-autoscaler(?!-operator)[^/]*$", container.get("image", ""))
    ]


def _all_have_flag(commands: list[str], flag_pattern: str, taint: str) -> bool:
    """Says whether every command passes the taint to this flag. It is false if there are no commands."""
    pattern = rf"--{flag_pattern}[= ]{re.escape(taint)}(?![\w.-])"
    return bool(commands) and all(re.search(pattern, command) for command in commands)


def _is_admitted(member: FleetNode) -> bool:
    """Says whether the controller has decided to take the node's start-up taint off."""
    return bool(json.loads(member.record.spec_json).get("admit"))


def judge_remediation(
    daemon_sets: Iterable[Json], sample_node: Json | None, fleet: Sequence[FleetNode], settings: Settings
) -> Result:
    """Judges whether the medik8s operators that the repair steps name can act on a held GPU node.

    If an operator cannot act, the reboot never happens and its repair step times out. The next step then
    replaces the machine.
    """
    kinds = {step.template.kind for step in settings.repair_steps if step.template}
    if not kinds:
        return skipped("no remediation template is set")
    if "SelfNodeRemediationTemplate" in kinds and (failure := _remediation_agent_failure(daemon_sets, fleet)):
        return failure
    lacks_machine = sample_node and _OPENSHIFT_MACHINE not in sample_node["metadata"].get("annotations", {})
    if "MachineDeletionRemediationTemplate" in kinds and lacks_machine:
        return failed(
            f"machine-deletion-remediation needs OpenShift's annotation {_OPENSHIFT_MACHINE} on the nodes",
            fix="remove that template, or use one for your platform",
        )
    return ok(f"no known obstacle was found for {', '.join(sorted(kinds))}")


def _remediation_agent_failure(daemon_sets: Iterable[Json], fleet: Sequence[FleetNode]) -> Result | None:
    """Returns a failure if self-node-remediation's agent is missing, or does not tolerate a node's taints."""
    agents = [found for found in daemon_sets if found["metadata"]["name"] == _REMEDIATION_AGENT]
    if not agents:
        return failed(f"there is no DaemonSet {_REMEDIATION_AGENT}", fix="install self-node-remediation")
    # The agent must tolerate gpugate's taint and the GPU pools' own. A DaemonSet's pods get tolerations for
    # Kubernetes' built-in taints by themselves.
    taints = {(names.UNHEALTHY_TAINT, "")} | {
        (taint["key"], taint.get("value", ""))
        for member in fleet
        for taint in member.node.taints
        if taint["effect"] == "NoSchedule" and not taint["key"].startswith("node.kubernetes.io/")
    }
    pod = agents[0]["spec"]["template"]["spec"]
    if missing := sorted({key for key, value in taints if not pod_tolerates(pod, key, value)}):
        return failed(
            "self-node-remediation's agent cannot run on a held GPU node, so it would not reboot the node",
            [f"it does not tolerate {key}" for key in missing],
            fix="add those taints to customDsTolerations in its SelfNodeRemediationConfig",
        )
    return None


def judge_dra(version: Json, classes: Iterable[Json], slices: Sequence[Json]) -> Result:
    """Judges the features of Dynamic Resource Allocation that change which GPUs a check gets."""
    if not slices:
        return skipped("no GPU is offered through DRA")
    # The API server keeps this field only while DRAExtendedResource is on.
    by_resource = any(device_class["spec"].get("extendedResourceName") for device_class in classes)
    if by_resource and version["gitVersion"].startswith("v1.34."):
        return failed(
            "on Kubernetes 1.34, DRAExtendedResource gives each check other GPUs than the app gets",
            fix="upgrade to 1.35, or turn that feature gate off and use ResourceClaims",
        )
    shared = {
        resource_slice["spec"].get("nodeName", "")
        for resource_slice in slices
        if any(
            device.get("allowMultipleAllocations") for device in resource_slice["spec"].get("devices") or ()
        )
    }
    if shared:  # a plain claim is one that asks for a whole device, and names no `capacity`
        return warning(
            "the DRA driver lets plain claims share a GPU, and a check notices that only while the other pod "
            "is using the GPU",
            [some(sorted(shared))],
            fix="have such claims ask for `capacity`, or turn off the driver's ConsumableShares",
        )
    return ok("each plain claim gets GPUs of its own")


def without_toleration(daemon_sets: Iterable[Json], taint: str) -> list[str]:
    """Returns the DaemonSets of the GPU and RDMA drivers that do not tolerate the taint."""
    stack = filter(is_of_stack, daemon_sets)
    return [
        key_of(daemon_set)
        for daemon_set in stack
        if not pod_tolerates(daemon_set["spec"]["template"]["spec"], taint)
    ]


def judge_tolerations(
    daemon_sets: list[Json], *, unverified_in_use: bool, unverified: str = names.UNVERIFIED_TAINT
) -> Result:
    """Judges whether the drivers' pods can run on a held node, and on a new node with the start-up taint.

    `unverified` is the key of the start-up taint, and `unverified_in_use` says that some node has it.
    """
    if unverified_in_use and (found := without_toleration(daemon_sets, unverified)):
        message = (
            f"{counted(len(found), 'DaemonSet')} could not start a pod on a node that registers as unverified"
        )
        return failed(message, found, fix=_ADD_TOLERATION.format(taint=unverified))
    # The controller makes the same test, and then uses a cordon by itself. So this is no failure.
    if found := without_toleration(daemon_sets, names.UNHEALTHY_TAINT):
        return ok(
            f"nodes are held by a cordon, as the taint would keep out {counted(len(found), 'DaemonSet')}",
            found,
        )
    return ok("nodes are held by the taint, which every DaemonSet of the GPU and RDMA drivers tolerates")
