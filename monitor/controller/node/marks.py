"""Works out the taints, labels, cordon and annotations that a Node should have, from its record.

gpugate lists what it has set in the annotation `gpugate.io/owned`, and removes nothing else. In this file,
`was_owned` is that list as the Node has it, and `owned` is the list as it should be. An *operand* is a
component that the GPU Operator runs on the node, such as the device plugin.
"""

from collections.abc import Mapping
from dataclasses import replace

from gpugate.api import names
from gpugate.api.names import AUTOSCALER_ANNOTATIONS, WAS_CORDONED_ANNOTATION, State
from gpugate.api.record import Json
from gpugate.kube import slinky
from gpugate.util.text import printable
from monitor.controller.node import slurm
from monitor.controller.node.attempts import is_resetting
from monitor.controller.node.context import Context

PAUSED_OPERAND = "paused-for-gpugate"
# The operands that are not paused while other pods keep running through a reset. They keep no GPU open.
# Stopping the toolkit would restart the container runtime, and the validator needs a GPU when it starts
# again.
_NEEDED_BY_JOBS = (".container-toolkit", "-validator")
_MAX_LABEL_LENGTH = 63
_HOLD_TAINT = {"key": names.UNHEALTHY_TAINT, "effect": "NoSchedule"}
_PROBATION_TAINT = {"key": names.PROBATION_TAINT, "effect": "PreferNoSchedule"}
# Entries of `gpugate.io/owned`. Its other entries are `names.CORDON`, the cordon's reason, and the keys of
# labels and annotations.
_TAINT, _PROBATION = "taint", "probation"
# An entry's prefix; the rest is the effect with which someone else had set our taint before the hold.
_FOUND = "found:"

_Changes = dict[str, str | None]


def node_patch(ctx: Context) -> Json:
    """Returns the merge patch that brings the Node into line with its record. Empty if nothing differs."""
    node = ctx.node
    was_owned = node.owned
    left_cordoned = names.LEFT_CORDONED_ANNOTATION in node.annotations
    if _is_held(ctx) and left_cordoned and not slurm.has_anothers_reason(node):
        was_owned.add(names.CORDON)
    owned = _to_own(ctx, was_owned)
    reason = slurm.cordon_reason(ctx) if names.CORDON in owned else None
    if reason is not None:
        owned.add(slinky.entry_for(reason))
    labels, annotations = _labels(ctx), _annotations(ctx, owned, was_owned)
    if names.SKIP_UPGRADE_LABEL in owned | was_owned:
        labels[names.SKIP_UPGRADE_LABEL] = "true" if names.SKIP_UPGRADE_LABEL in owned else None
    cordoned = names.CORDON in owned if names.CORDON in owned | was_owned else node.cordoned
    if ctx.view.retiring and (unresolved := _unresolved_cause(ctx)) and not ctx.cordoned_by_another:
        why = f"gpugate was uninstalled while the node was out of service for this: {unresolved}"
        cordoned, annotations[names.LEFT_CORDONED_ANNOTATION] = True, printable(why, 400)
        reason = slurm.cordon_reason(ctx)
    annotations |= slurm.reason_annotation(node, reason)
    spec: Json = {} if cordoned == node.cordoned else {"unschedulable": cordoned or None}
    if (taints := _taints(ctx, owned, was_owned)) != list(node.taints):
        spec["taints"] = taints
    metadata = {
        "labels": _changes(node.labels, labels),
        "annotations": _changes(node.annotations, annotations),
    }
    return _without_empty({"metadata": _without_empty(metadata), "spec": spec})


def _is_held(ctx: Context) -> bool:
    return ctx.spec.incident is not None and ctx.spec.incident.held_since is not None


def _is_held_by_cordon(ctx: Context) -> bool:
    """Says whether a cordon takes the taint's place, because the GPU stack does not tolerate the taint.

    The GPU stack is the DaemonSets that the GPUs and adapters need. The taint does not affect their running
    pods, so a cordon is needed only if those pods are going to restart. gpugate cannot tell an
    administrator's cordon from its own, so it cordons as seldom as it can.
    """
    if not (ctx.view.taint_not_tolerated and _is_held(ctx)):
        return False
    cordoned_already = names.CORDON in ctx.node.owned and not ctx.node.has_taint(names.UNHEALTHY_TAINT)
    restarts = ctx.spec.state is State.NEEDS_HUMAN or ctx.incident.settling or ctx.node.upgrading
    return cordoned_already or restarts or any(policy.expects_restart for policy in ctx.policies)


def _to_own(ctx: Context, was_owned: set[str]) -> set[str]:
    """Returns the entries that `gpugate.io/owned` should have. gpugate never owns what someone else set."""
    node, state, owned = ctx.node, ctx.spec.state, set()
    if _is_held(ctx):
        wanted = set()
        if ctx.settings.quarantine.cordon or _is_held_by_cordon(ctx) or slurm.needs_cordon(ctx):
            # The label goes with the cordon. Without the label, the GPU Operator would upgrade the driver of
            # a cordoned node at once, which deletes its GPU pods.
            wanted = {names.CORDON, names.SKIP_UPGRADE_LABEL}
        # The annotations keep autoscalers from removing a node that is being drained or repaired. Once the
        # Node is deleted they must go, so that the autoscaler can end the machine.
        repaired = ctx.incident.attempts and state is not State.NEEDS_HUMAN and not node.platform.deleting
        if state is State.DRAINING or ctx.incident.evicting or repaired:
            wanted.update(AUTOSCALER_ANNOTATIONS)
        present = {*node.annotations, *node.labels, *([names.CORDON] if node.cordoned else [])}
        owned = wanted - (present - was_owned)
        owned.update(_FOUND + effect for effect in _set_by_hand(ctx, was_owned))
    if _failed_to_join(ctx) and (_TAINT in was_owned or not node.has_taint(names.UNHEALTHY_TAINT)):
        owned.add(_TAINT)
    if _is_scheduled_last(ctx) and (_PROBATION in was_owned or not node.has_taint(names.PROBATION_TAINT)):
        owned.add(_PROBATION)
    return owned


def _labels(ctx: Context) -> _Changes:
    """Returns the labels that the Node should have. None removes a label."""
    spec, held_since = ctx.spec, ctx.spec.incident.held_since if ctx.spec.incident else None
    labels: _Changes = {
        names.HELD_LABEL: None if held_since is None else spec.state,
        names.HELD_SINCE_LABEL: None if held_since is None else str(round(held_since * 1000)),
    }
    # The probation label is left unchanged while a pod's required node affinity reads it. A restarted kubelet
    # kills a running pod whose affinity no longer holds.
    is_read = any(pod.reads_probation and not pod.finished for pod in ctx.view.pods)
    if ctx.view.retiring or (ctx.view.pods_known and not is_read):
        probation = names.UNSTABLE_LINK if spec.unstable_link else names.REPAIRED
        mark = names.REPEAT_OFFENDER if spec.offender else probation
        labels[names.PROBATION_LABEL] = mark if spec.is_distrusted and ctx.may_act else None
    for key in ctx.settings.repair.reset.pause_labels:
        if (value := ctx.node.labels.get(key)) is not None:
            must_pause = is_resetting(ctx) and not (ctx.incident.drain_gpus and key.endswith(_NEEDED_BY_JOBS))
            labels[key] = _paused(value) if must_pause else _resumed(value)
    return labels


def _annotations(ctx: Context, owned: set[str], was_owned: set[str]) -> _Changes:
    """Returns the annotations that the Node should have. None removes an annotation."""
    annotations: _Changes = {names.OWNED_ANNOTATION: ",".join(sorted(owned)) or None}
    for key in (owned | was_owned).intersection(AUTOSCALER_ANNOTATIONS):
        annotations[key] = "true" if key in owned else None
    if names.CORDON in was_owned - owned:
        annotations[WAS_CORDONED_ANNOTATION] = None
    if _is_held(ctx) or not ctx.node.cordoned:
        annotations[names.LEFT_CORDONED_ANNOTATION] = None
    return annotations


def _taints(ctx: Context, owned: set[str], was_owned: set[str]) -> list[Json]:
    """Returns the taints that the Node should have.

    If someone has weakened the hold's taint, `NoSchedule` is put back. If someone has added `NoExecute` with
    the same key, that taint stays.
    """
    wanted = (_is_held(ctx) and not _is_held_by_cordon(ctx)) or _TAINT in owned
    effects = _set_by_hand(ctx, was_owned) | ({"NoSchedule", "NoExecute"} if wanted else set())
    taints = [
        taint
        for taint in ctx.node.taints
        if not (ctx.spec.admit and taint["key"] in names.UNVERIFIED_TAINTS)
        and (taint["key"] != names.UNHEALTHY_TAINT or taint["effect"] in effects)
    ]
    if wanted and not any(_HOLD_TAINT.items() <= taint.items() for taint in taints):
        taints.append(dict(_HOLD_TAINT))
    if _PROBATION in owned ^ was_owned or (_PROBATION in owned and _PROBATION_TAINT not in taints):
        taints = [taint for taint in taints if taint["key"] != names.PROBATION_TAINT]
        if _PROBATION in owned:
            taints.append(dict(_PROBATION_TAINT))
    return taints


def _set_by_hand(ctx: Context, was_owned: set[str]) -> set[str]:
    """Returns the effects with which someone else has set gpugate's taint."""
    if ctx.node.held or _TAINT in was_owned:
        return {entry.removeprefix(_FOUND) for entry in was_owned if entry.startswith(_FOUND)}
    return {taint["effect"] for taint in ctx.node.taints if taint["key"] == names.UNHEALTHY_TAINT}


def _unresolved_cause(ctx: Context) -> str:
    """Names the cause for which a node stays cordoned after an uninstall. Empty if there is none.

    Only a node that is held, or that has the probation taint, can have such a cause.
    """
    if not (ctx.node.held or _PROBATION in ctx.node.owned):
        return ""
    before = replace(ctx, view=replace(ctx.view, spec=ctx.recorded))
    permanent = (policy for policy in before.policies if policy.cause.needs_proof)
    causes = [str(policy.cause) for policy in (*before.problems, *permanent)]
    causes += [
        str(window) for window in ctx.spec.maintenance if window.by_operator and window.has_begun(ctx.now)
    ]
    return causes[0] if causes else ""


def _is_scheduled_last(ctx: Context) -> bool:
    """Says whether the node should have the probation taint, which makes the scheduler prefer other nodes.

    That applies to a node that is on probation, is a repeat offender, has an untested fault from the past, or
    should be held but is not.
    """
    spec = ctx.spec
    unheld = spec.state is State.DEFERRED and bool(
        ctx.problems or ctx.maintenance or ctx.incident.needs_proof
    )
    untested = spec.intermittent is not None and bool(spec.intermittent.logged)
    return ctx.may_act and (unheld or untested or spec.is_distrusted)


def _failed_to_join(ctx: Context) -> bool:
    """Says whether a new node could not be verified.

    Such a node also gets the hold's taint, whatever the budgets say. Karpenter counts a node that has only a
    start-up taint as capacity on its way, and would start no other node.
    """
    return ctx.spec.state is State.NEEDS_HUMAN and not _is_held(ctx) and ctx.node.unverified


def _paused(value: str) -> str:
    """Returns the label value that pauses an operand.

    The format is that of the GPU Operator's driver manager, from which the site's own value can be restored.
    """
    if (
        value in ("", "false")
        or "paused-for-" in value
        or len(f"{value}_{PAUSED_OPERAND}") > _MAX_LABEL_LENGTH
    ):
        return value
    return PAUSED_OPERAND if value == "true" else f"{value}_{PAUSED_OPERAND}"


def _resumed(value: str) -> str:
    """Returns a label's value without gpugate's pause. A pause by the driver manager stays in it."""
    return "_".join(part for part in value.split("_") if part != PAUSED_OPERAND) or (value and "true")


def _changes(present: Mapping[str, str], wanted: Mapping[str, str | None]) -> Json:
    return {key: value for key, value in wanted.items() if present.get(key) != value}


def _without_empty(parts: Json) -> Json:
    return {key: value for key, value in parts.items() if value}
