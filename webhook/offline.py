"""Applies the mutation to manifests, with no cluster, for `gpugate inject`.

Claims, LimitRanges and RuntimeClasses count only if the manifests include them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jsonpatch

from gpugate.api.record import Json
from gpugate.checking.policy import Policies
from gpugate.config.root import Settings
from gpugate.kube.claims import SOURCES, Claim, claim_sources, read_claim
from gpugate.util.errors import InputError
from webhook.limit_ranges import bounds_of, container_limits
from webhook.mutation import Facts, Mutation, mutate
from webhook.patch import operations
from webhook.shape import check_pod


class _Object(NamedTuple):
    kind: str
    namespace: str
    name: str
    body: Json


class _ManifestFacts:
    """Stands in for the cluster, with the objects that the manifests have."""

    def __init__(self, objects: list[_Object], settings: Settings) -> None:
        self._claims: dict[tuple[str, str, str], Claim] = {}
        self._limits: dict[str, list[Json]] = {}
        self._runtime_handlers: dict[str, str] = {}
        for kind, namespace, name, body in objects:
            with _errors_naming(kind, name):
                if kind in SOURCES:
                    claim = read_claim(body | {"kind": kind}, settings.resource_names)
                    self._claims[namespace, kind, name] = claim
                elif kind == "LimitRange":
                    self._limits.setdefault(namespace, []).extend(container_limits(body))
                elif kind == "RuntimeClass":
                    self._runtime_handlers[name] = str(body["handler"])

    def of(self, pod: Json, owner: _Object, now: float) -> Facts:
        """Returns the facts for a pod, or for a pod template of `owner`."""
        claims = {}
        for name, kind, source in claim_sources(pod["spec"]):
            if claim := self._claims.get((owner.namespace, kind, source)):
                claims[name] = claim
        return Facts(
            now,
            claims,
            bounds=bounds_of(self._limits.get(owner.namespace, [])),
            daemon=owner.kind == "DaemonSet",
            runtime_handlers=self._runtime_handlers,
        )


def inject(documents: list[Json], settings: Settings, *, namespace: str, now: float) -> list[str]:
    """Adds the checks to the documents in place, and returns notes on what was left out."""
    objects = [obj for document in documents for obj in _objects(document, document["kind"], namespace)]
    manifest_facts, policies = _ManifestFacts(objects, settings), Policies(settings)
    notes = []
    for obj in objects:
        pods = [obj.body] if obj.kind == "Pod" else list(_templates(obj.body))
        for pod in pods:
            with _errors_naming(obj.kind, obj.name):
                check_pod(pod)
                facts = manifest_facts.of(pod, obj, now)
                mutation = mutate(pod, policies.of(obj.namespace), facts)
            jsonpatch.apply_patch(pod, list(operations(pod, mutation.pod)), in_place=True)
            notes += [f"{obj.kind} {obj.name}: {note}" for note in _notes(mutation, facts)]
    return notes


def _notes(mutation: Mutation, facts: Facts) -> Iterator[str]:
    yield from mutation.warnings
    for check, reason in mutation.skipped.items():
        yield f"{check} is left out: {reason}"
    if any(name not in facts.claims for name, _, _ in claim_sources(mutation.pod["spec"])):
        yield "add its claims and their templates to the input to see the result"


def _objects(obj: Any, kind: str, namespace: str) -> Iterator[_Object]:
    """Yields an object, or each item of a List. `kind` and `namespace` apply where it states none."""
    if not isinstance(obj, dict):
        raise InputError("an item of a List is not an object")
    kind = str(obj.get("kind", kind))
    if kind.endswith("List") and isinstance(obj.get("items"), list):
        for item in obj["items"]:
            yield from _objects(item, kind.removesuffix("List"), namespace)
        return
    metadata = obj["metadata"] if isinstance(obj.get("metadata"), dict) else {}
    name = metadata.get("name") or metadata.get("generateName") or "(no name)"
    yield _Object(kind, str(metadata.get("namespace") or namespace), str(name), obj)


def _templates(parent: Json | list[Any]) -> Iterator[Json]:
    """Yields an object's pod templates. It finds them by their shape, so any operator's workload works."""
    children = parent if isinstance(parent, list) else [v for key, v in parent.items() if key != "status"]
    for child in children:
        spec = child.get("spec") if isinstance(child, dict) else None
        if isinstance(spec, dict) and isinstance(spec.get("containers"), list) and spec["containers"]:
            yield child
        elif isinstance(child, dict | list):
            yield from _templates(child)


@contextmanager
def _errors_naming(kind: str, name: str) -> Iterator[None]:
    """Puts the object's kind and name into any error that its content causes."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{kind} {name}: {error}") from error
    except (KeyError, TypeError, AttributeError) as error:  # no API server has validated it
        raise InputError(f"{kind} {name} is malformed: {type(error).__name__} {error}") from error
