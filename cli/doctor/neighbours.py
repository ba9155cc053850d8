"""Settings of other systems that would defeat gpugate, and that only their owners can change."""

import json
import re
from collections.abc import Iterable, Sequence

from cli.doctor.result import Result, failed, ok, skipped, warning
from cli.views.fleet import FleetNode
from cli.views.terminal import some
from gpugate.api import names
from gpugate.api.record import Json
from gpugate.config.root import Settings
from gpugate.kube.stack import pod_tolerates

_HELD_TEMPLATE = "a node group whose sample node is held does not scale up"
_PREFIXED = names.UNVERIFIED_TAINTS[1]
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
    """`reports_status` shows an autoscaler whose pod the cloud hides."""
    if stuck := [each.node.name for each in fleet if each.node.unverified and _is_admitted(each)]:
        return warning(
            "the start-up taint of a verified node has not come off",
            [some(stuck)],
            fix="on AKS, set it with --node-init-taints: no one may remove a pool's --node-taints",
        )
    commands = [
        " ".join((*container.get("command", ()), *container.get("args", ())))
        for deployment in deployments
        for container in deployment["spec"]["template"]["spec"]["containers"]
        if re.search(r"cluster-autoscaler(?!-operator)[^/]*$", container.get("image", ""))
    ]
    if not commands and not reports_status:
        return skipped("no Cluster Autoscaler was found")

    def told(flag: str, taint: str) -> bool:
        return bool(commands) and all(
            re.search(rf"--{flag}[= ]{re.escape(taint)}", each) for each in commands
        )

    if not (cordons or settings.quarantine.cordon) and not told("status-taint", names.UNHEALTHY_TAINT):
        flag = f"give it --status-taint={names.UNHEALTHY_TAINT}, or " if commands else ""
        return warning(
            f"to the Cluster Autoscaler, {_HELD_TEMPLATE}", fix=f"{flag}set quarantine.cordon=true"
        )
    in_use = any(each.node.has_taint(names.UNVERIFIED_TAINT) for each in fleet)
    if in_use and not told("(startup|ignore)-taint", names.UNVERIFIED_TAINT):
        return warning(
            f"the Cluster Autoscaler does not know that {names.UNVERIFIED_TAINT} will come off",
            fix=f"give it --startup-taint={names.UNVERIFIED_TAINT}, or use the taint {_PREFIXED}",
        )
    return ok("the Cluster Autoscaler scales up beside a held node")


def _is_admitted(member: FleetNode) -> bool:
    return bool(json.loads(member.record.spec_json).get("admit"))


def judge_remediation(
    daemon_sets: Iterable[Json], a_node: Json | None, fleet: Sequence[FleetNode], settings: Settings
) -> Result:
    """A reboot that never comes runs out of time, and the next repair step replaces the machine."""
    kinds = {step.template.kind for step in settings.repair_steps if step.template}
    if not kinds:
        return skipped("no remediation template is set")
    if "SelfNodeRemediationTemplate" in kinds:
        agent = next((each for each in daemon_sets if each["metadata"]["name"] == _REMEDIATION_AGENT), None)
        if agent is None:
            return failed(f"there is no DaemonSet {_REMEDIATION_AGENT}", fix="install self-node-remediation")
        taints = {(names.UNHEALTHY_TAINT, "")} | {
            (taint["key"], taint.get("value", ""))
            for member in fleet
            for taint in member.node.taints
            if taint["effect"] == "NoSchedule" and not taint["key"].startswith("node.kubernetes.io/")
        }
        pod = agent["spec"]["template"]["spec"]
        if missing := sorted({key for key, value in taints if not pod_tolerates(pod, key, value)}):
            return failed(
                "self-node-remediation's agent cannot run on a held GPU node, so it would not reboot it",
                [f"it does not tolerate {key}" for key in missing],
                fix="add those to customDsTolerations in its SelfNodeRemediationConfig",
            )
    annotations = a_node["metadata"].get("annotations", {}) if a_node else {_OPENSHIFT_MACHINE: ""}
    if "MachineDeletionRemediationTemplate" in kinds and _OPENSHIFT_MACHINE not in annotations:
        return failed(
            f"machine-deletion-remediation needs OpenShift's annotation {_OPENSHIFT_MACHINE} on the nodes",
            fix="remove that template, or use one for your platform",
        )
    return ok(f"nothing is known to stand in the way of {', '.join(sorted(kinds))}")


def judge_dra(version: Json, classes: Iterable[Json], slices: Sequence[Json]) -> Result:
    if not slices:
        return skipped("no GPU is offered through DRA")
    # The API server keeps that field only while the feature is on.
    by_resource = any(each["spec"].get("extendedResourceName") for each in classes)
    if by_resource and version["gitVersion"].startswith("v1.34."):
        return failed(
            "on Kubernetes 1.34, DRAExtendedResource gives each check GPUs of its own, besides the app's",
            fix="upgrade to 1.35, or turn that feature gate off and use ResourceClaims",
        )
    shared = {
        each["spec"].get("nodeName", "")
        for each in slices
        if any(device.get("allowMultipleAllocations") for device in each["spec"].get("devices") or ())
    }
    if shared:
        return warning(
            "the DRA driver lets plain claims share a GPU, which a check learns only from a busy neighbour",
            [some(sorted(shared))],
            fix="have such claims ask for `capacity`, or turn off the driver's ConsumableShares",
        )
    return ok("each plain claim gets GPUs of its own")
