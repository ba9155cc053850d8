"""Adds the checks to a pod. It is a pure function of the pod, the settings and a few facts about the cluster.

The webhook (`app.py`) and `gpugate inject` (`offline.py`) both call `mutate`.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from math import ceil

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.checking.channel import RUNNER_EXPECTED_ANNOTATION
from gpugate.checking.policy import Check, Policy
from gpugate.kube.claims import Claim, claim_sources, uses_gpu, with_unread
from gpugate.kube.drain_policy import drain_warnings
from gpugate.kube.pods import SKIPPED_ANNOTATION, annotations_of, is_mirror
from gpugate.util.errors import InputError
from webhook.affinity import with_hold_affinity
from webhook.containers import Injector, with_pull_policies, without_checks
from webhook.hami import Version, hami_obstacle, is_scheduled_by_hami
from webhook.limit_ranges import Bounds
from webhook.needs import Needs, needs_of
from webhook.neighbours import (
    KUEUE_ROLE,
    kueue_role,
    place_before_mesh,
    shares_of,
    unknown_gpu_notes,
    unknown_rdma,
)
from webhook.placement import WAITING_MEMORY, is_sandboxed, runs_on_node, why_beyond_runner


@dataclass(frozen=True)
class Facts:
    """What the mutation must know that the pod itself does not say."""

    now: float
    claims: Mapping[str, Claim] = field(default_factory=dict)  # by their names in the pod
    suspended: Collection[str] = ()  # images that cannot be pulled in the pod's namespace
    bounds: Bounds = field(default_factory=Bounds)  # what the namespace's LimitRanges allow
    daemon: bool = False  # the pod is a DaemonSet's template, which has no owner reference to show that
    from_kubelet: bool = False  # a kubelet sent the request; this is set only for a mirror pod
    runtime_handlers: Mapping[str, str] = field(default_factory=dict)  # by the name of the RuntimeClass
    hami_version: Version | None = None  # None if it is unknown


@dataclass(frozen=True)
class Mutation:
    """The mutated pod, with the checks that it got, those that were left out, and warnings for its author."""

    pod: Json  # shares every unchanged part with the original
    checks: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # why each check was left out, by the check's name
    warnings: list[str] = field(default_factory=list)


def mutate(pod: Json, policy: Policy, facts: Facts) -> Mutation:
    """Returns the pod with its checks. Raises InputError if the pod must be refused.

    Checks from an earlier admission are removed first, so admitting a pod twice changes nothing.
    """
    # A mirror pod gets no checks. But anyone can write the annotation that marks one, so where a check is
    # mandatory, the request must also come from a kubelet.
    if is_mirror(pod) and (facts.from_kubelet or not policy.mandatory):
        return Mutation(pod)
    spec = without_checks(pod["spec"])
    warnings = _unread_claim_warnings(spec, facts)
    needs = needs_of(spec, policy, facts.claims, bounded=facts.bounds.most)
    if needs is None and warnings:  # the checks will find out whether those claims give GPUs
        needs = needs_of(spec, policy, with_unread(spec, facts.claims), bounded=facts.bounds.most)
    warnings += drain_warnings(annotations_of(pod))
    warnings += unknown_gpu_notes(spec, policy.settings.resource_names)
    if needs is None:
        warnings += _unchecked_pod_warnings(spec, policy, facts)
        return Mutation(_marked(pod, spec, checks=[], skipped={}), warnings=warnings)

    observe = policy.observes(spec.get("nodeSelector") or {})
    try:
        chosen = _choose_checks(annotations_of(pod), spec, policy, needs, facts, observe)
    except InputError as error:
        if not observe:
            raise
        warnings.append(
            f"gpugate: {error}. The pod gets the usual checks; any mode but observe would refuse it"
        )
        chosen = _choose_checks({}, spec, policy, needs, facts, observe)
    skipped = _skipped_checks(chosen, pod, spec, policy, needs, facts, observe)
    checks = [check for check in chosen if check.name not in skipped]
    warnings += _mandatory_check_warnings(skipped, policy)
    warnings += _coverage_warnings(chosen, checks, spec, policy, facts)

    if role := kueue_role(pod, spec):
        pod = pod | {"metadata": pod["metadata"] | {"annotations": annotations_of(pod) | {KUEUE_ROLE: role}}}
    if checks:
        sandboxed = is_sandboxed(spec, facts.runtime_handlers)
        injector = Injector(spec, policy, needs, facts.bounds, observe=observe, sandboxed=sandboxed)
        containers = with_pull_policies([injector.build(check) for check in checks], pod["spec"])
        spec = _with_checks(spec, containers, injector.volumes, policy)
    spec = with_hold_affinity(spec, facts.now, daemon=facts.daemon or _is_daemon(pod))
    mutated = _marked(pod, spec, checks=checks, skipped=skipped)
    return Mutation(mutated, [check.name for check in checks], skipped, warnings)


def _unread_claim_warnings(spec: Json, facts: Facts) -> list[str]:
    return [
        f"gpugate could not read the {kind} {source}, and so cannot tell whether it gives GPUs"
        for name, kind, source in claim_sources(spec)
        if name not in facts.claims
    ]


def _unchecked_pod_warnings(spec: Json, policy: Policy, facts: Facts) -> Iterator[str]:
    """Yields warnings for a pod that gets no checks, although it uses GPUs in some way."""
    kinds = policy.settings.resource_names
    if shares := shares_of(spec, kinds):
        yield f"gpugate does not check this pod: {shares[0]} looks like a share of a GPU"
    if any(uses_gpu(container, kinds, facts.claims) for container in spec.get("initContainers") or ()):
        skipped = dict.fromkeys(policy.mandatory, "only init containers use GPUs")
        yield from _mandatory_check_warnings(skipped, policy)


def _coverage_warnings(
    chosen: list[Check], injected: list[Check], spec: Json, policy: Policy, facts: Facts
) -> Iterator[str]:
    """Yields warnings about what the injected checks will not test."""
    if any(check.on_node for check in injected) and (why := why_beyond_runner(spec, facts.runtime_handlers)):
        yield f"gpugate's checks will give no verdict, because {why}. Let them run in the pod"
    if any(check.image in facts.suspended for check in chosen):
        yield "gpugate left out checks, because their image cannot be pulled or run in this namespace"
    if any(check.fabric for check in injected):
        for name, setting in unknown_rdma(spec, policy.settings.resource_names, facts.claims):
            yield f"gpugate does not test {name}: if it is an RDMA adapter, add it to {setting}"


def _choose_checks(
    annotations: Json, spec: Json, policy: Policy, needs: Needs, facts: Facts, observe: bool
) -> list[Check]:
    """Returns the pod's checks, each set to run either in the pod or in the node's runner.

    The pod's annotation `run-in` is ignored if it would cost the pod a mandatory check.
    """
    chosen = policy.choose(annotations.get(names.CHECKS_ANNOTATION))
    beyond_runner = why_beyond_runner(spec, facts.runtime_handlers) is not None

    def placed(run_in: str | None) -> list[Check]:
        on_node = runs_on_node(
            policy.place(run_in), spec, policy, needs, facts.bounds, beyond_runner=beyond_runner
        )
        return [policy.on_node.get(check.name, check) for check in chosen] if on_node else chosen

    as_requested = placed(annotations.get(names.RUN_IN_ANNOTATION))
    loses_mandatory_check = any(
        (check.on_node and beyond_runner) or _obstacle(check, spec, needs, facts, observe)
        for check in as_requested
        if check.name in policy.mandatory
    )
    return placed(None) if loses_mandatory_check else as_requested


def _mandatory_check_warnings(skipped: Mapping[str, str], policy: Policy) -> list[str]:
    lost = (name for name in skipped if name in policy.mandatory)
    return [f"gpugate left out the mandatory check {name}: {skipped[name]}" for name in lost]


def _is_daemon(pod: Json) -> bool:
    owners = (pod.get("metadata") or {}).get("ownerReferences") or ()
    return any(owner.get("kind") == "DaemonSet" for owner in owners)


def _skipped_checks(
    chosen: list[Check], pod: Json, spec: Json, policy: Policy, needs: Needs, facts: Facts, observe: bool
) -> dict[str, str]:
    """Returns, for each chosen check that this pod cannot have, the reason."""
    if shares := shares_of(spec, policy.settings.resource_names):
        # HAMi gives whole GPUs to a container that names no share, as a check's container would.
        reason = f"{shares[0]} asks for a share of a GPU, and a check would make the pod ask for more"
        return {check.name: reason for check in chosen}
    skipped = {}
    for check in chosen:
        why = _obstacle(check, spec, needs, facts, observe) or _scheduler_obstacle(check, pod, policy, facts)
        if why:
            skipped[check.name] = why
    return skipped


def _scheduler_obstacle(check: Check, pod: Json, policy: Policy, facts: Facts) -> str | None:
    """Returns why the pod's scheduler might never place the pod with this check, or None."""
    if check.on_node or not is_scheduled_by_hami(pod["spec"]):
        return None
    wish = (annotations_of(pod).get(names.RUN_IN_ANNOTATION) or "").strip().lower()
    return hami_obstacle(facts.hami_version, run_in_pod_is_set="pod" in (wish, policy.run_in))


def _obstacle(check: Check, spec: Json, needs: Needs, facts: Facts, observe: bool) -> str | None:
    """Returns why the check does not apply to this pod, or None if it does."""
    if (spec.get("os") or {}).get("name") == "windows":
        return "the checks run only on Linux"
    if not needs.gpus and not needs.claims:
        return "only sidecars use GPUs, and they start before the checks unless injection.position is prepend"
    if check.name == names.NCCL_PEERS and not needs.has_rdma:
        return "the pod has no RDMA adapters"
    if check.loads_gpu and needs.partial:
        return "the GPU is a MIG slice or is shared, and this check would load a neighbour's GPU"
    if why := _resource_obstacle(check, needs, facts.bounds):
        return why
    if check.custom and observe:
        return "the mode is observe, and a custom check could stop the pod"
    if check.image in facts.suspended:
        return "injection is suspended, because the check's image cannot be pulled or run in this namespace"
    return None


def _resource_obstacle(check: Check, needs: Needs, bounds: Bounds) -> str | None:
    """Returns why the check's container cannot get the memory or the devices that it needs, or None."""
    needed = WAITING_MEMORY if check.on_node else check.memory_for(sum(needs.gpus.values()))
    if needs.memory < needed:
        return f"the pod's memory limit is below the {ceil(needed / 2**20)}Mi that this check needs"
    if check.on_node:  # its container asks for no devices
        return None
    if needs.pools_replicas:
        return "the GPU is shared, and its device plugin may refuse one container all of the pod's replicas"
    for name, count in needs.devices(fabric=check.fabric).items():
        if count > bounds.most.get(name, count):
            return f"a LimitRange allows no single container all {count} of the pod's {name}"
    return None


def _with_checks(spec: Json, ours: list[Json], volumes: list[Json], policy: Policy) -> Json:
    """Returns the spec with the checks' containers, their volumes and the secrets to pull their images."""
    own = spec.get("initContainers") or []
    place = 0 if policy.prepend else place_before_mesh(own)
    spec = spec | {"initContainers": [*own[:place], *ours, *own[place:]]}
    if volumes:
        spec["volumes"] = [*(spec.get("volumes") or ()), *volumes]
    secrets = spec.get("imagePullSecrets") or []
    wanted = ({"name": name} for name in dict.fromkeys(policy.settings.images.pull_secrets))
    if missing := [secret for secret in wanted if secret not in secrets]:
        spec["imagePullSecrets"] = secrets + missing
    return spec


def _marked(pod: Json, spec: Json, *, checks: list[Check], skipped: dict[str, str]) -> Json:
    """Returns the pod with the new spec, and with gpugate's labels and annotations set to match it.

    Any of these that the pod came with are replaced or removed, since they may be stale or forged.
    """
    tests_peers = any(check.name == names.NCCL_PEERS for check in checks)
    metadata = pod.get("metadata") or {}
    for section, key, value in (
        ("labels", names.INJECTED_LABEL, "true" if checks else None),
        ("labels", names.PEERS_LABEL, "true" if tests_peers else None),
        ("annotations", names.PEERS_ANNOTATION, None),
        ("annotations", RUNNER_EXPECTED_ANNOTATION, None),
        ("annotations", SKIPPED_ANNOTATION, json.dumps(skipped) if skipped else None),
    ):
        metadata = _with_entry(metadata, section, key, value)
    pod = pod | {"spec": spec}
    return pod | {"metadata": metadata} if metadata else pod


def _with_entry(metadata: Json, section: str, key: str, value: str | None) -> Json:
    """Returns the metadata with one label or annotation set, or removed if the value is None."""
    entries = metadata.get(section) or {}
    if entries.get(key) == value:
        return metadata
    changed = {name: text for name, text in entries.items() if name != key}
    if value:
        changed[key] = value
    return metadata | {section: changed}
