"""Resolves a kind of object by any name that kubectl takes for it, and follows owner references.

`read_workload.py` uses it to find the pods of any workload, custom resources included.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from cli.views.installation import if_allowed
from gpugate.api.record import Json
from gpugate.kube.client import Api, namespaced
from gpugate.util.errors import InputError

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_MAX_OWNER_DEPTH = 6
_OPERATORS = {
    "In": "{key} in ({values})",
    "NotIn": "{key} notin ({values})",
    "Exists": "{key}",
    "DoesNotExist": "!{key}",
}


class Kind(NamedTuple):
    """A kind of API object, with the names that kubectl takes for it."""

    name: str
    plural: str
    group: str = ""  # with its version, as in `batch/v1`; empty for the core group
    short: tuple[str, ...] = ()

    def has_name(self, word: str) -> bool:
        """Says whether the word names this kind, as `jobs`, `job.batch` and `jobs.v1.batch` name a Job."""
        name, _, group = word.partition(".")
        own_group, _, version = self.group.partition("/")
        is_own_name = name in (self.name.lower(), self.plural, *self.short)
        return is_own_name and group in ("", own_group, f"{version}.{own_group}")

    def path(self, namespace: str, name: str) -> str:
        return namespaced(namespace, self.plural, name, group=self.group)


NODE, POD = Kind("Node", "nodes", short=("no",)), Kind("Pod", "pods", short=("po",))
# The common kinds of workload, whose pods can be listed by their `spec.selector`.
_WITH_SELECTOR = (
    Kind("Job", "jobs", "batch/v1"),
    Kind("Deployment", "deployments", "apps/v1", ("deploy",)),
    Kind("StatefulSet", "statefulsets", "apps/v1", ("sts",)),
)


class Kinds:
    """Looks up the cluster's kinds and the owners of objects. It reads each of them at most once."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._owners: dict[str, Json | None] = {}  # by uid

    @cached_property
    def _served(self) -> list[Kind]:
        """The namespaced kinds that the API server's discovery lists, each group's preferred version first.

        Anyone who may log in may read the discovery document.
        """
        return [
            Kind(
                resource["responseKind"]["kind"],
                resource["resource"],
                f"{group['metadata']['name']}/{version['version']}",
                tuple(resource.get("shortNames", ())),
            )
            for group in self._api.request("GET", "/apis", accept=_DISCOVERY).get("items", ())
            for version in group["versions"]
            for resource in version.get("resources", ())
            if resource["scope"] == "Namespaced" and resource.get("responseKind")
        ]

    def _all(self) -> Iterator[Kind]:
        """Yields the common kinds first, so that they are resolved without a request."""
        yield from (NODE, POD, *_WITH_SELECTOR)
        yield from self._served

    def resolve(self, word: str) -> Kind:
        """Returns the kind that the word names, or raises an `InputError`."""
        for kind in self._all():
            if kind.has_name(word):
                return kind
        raise InputError(
            f"the cluster has no kind {word[:80]!r}: give NODE, pod/NAME, or a pod's owner, such as job/NAME"
        )

    def pods_of(self, kind: Kind, owner: Json) -> list[Json]:
        """Lists a workload's pods, by its selector if its kind is common, and else by owner references."""
        namespace = owner["metadata"]["namespace"]
        path = namespaced(namespace, "pods")
        if kind in _WITH_SELECTOR and "spec" in owner:
            return list(self._api.items(path, {"labelSelector": label_selector(owner["spec"]["selector"])}))
        uid = owner["metadata"]["uid"]
        return [pod for pod in self._api.items(path) if uid in self.owner_uids(pod)]

    def find_through_pods(self, kind: Kind, namespace: str, name: str) -> Json | None:
        """Finds an owner that the user may not read, through the owner references of the namespace's pods.

        Returns an object that has only the owner's namespace, name and uid, or None if no pod refers to it.
        """
        for pod in self._api.items(namespaced(namespace, "pods")):
            for reference in self._owner_references(pod):
                if (reference["kind"], reference["name"]) == (kind.name, name):
                    return {"metadata": {"namespace": namespace, "name": name, "uid": reference["uid"]}}
        return None

    def owner_uids(self, obj: Json) -> set[str]:
        """Returns the uids of an object's owners, of their owners, and so on."""
        return {reference["uid"] for reference in self._owner_references(obj)}

    def controller_of(self, obj: Json) -> Json | None:
        """Returns the owner that manages an object, unless it is gone or may not be read."""
        for reference in obj["metadata"].get("ownerReferences", ()):
            if reference.get("controller"):
                return self._owner(obj["metadata"]["namespace"], reference)
        return None

    def _owner_references(self, obj: Json) -> Iterator[Json]:
        """Yields an object's owner references, then those of its owners, and so on."""
        namespace, references = obj["metadata"]["namespace"], obj["metadata"].get("ownerReferences", [])
        for _ in range(_MAX_OWNER_DEPTH):
            yield from references
            owners = filter(None, (self._owner(namespace, reference) for reference in references))
            references = [ref for owner in owners for ref in owner["metadata"].get("ownerReferences", ())]

    def _owner(self, namespace: str, reference: Json) -> Json | None:
        """Returns the object that an owner reference points to, unless it is gone or may not be read."""
        if reference["uid"] not in self._owners:
            word = f"{reference['kind'].lower()}.{reference['apiVersion'].rpartition('/')[0]}"
            kind = next((known for known in self._all() if known.has_name(word) and known is not NODE), None)
            found = kind and if_allowed(lambda: self._api.find(kind.path(namespace, reference["name"])))
            self._owners[reference["uid"]] = (
                found if found and found["metadata"]["uid"] == reference["uid"] else None
            )
        return self._owners[reference["uid"]]


def label_selector(selector: Json) -> str:
    """Writes a LabelSelector object as the text of a `labelSelector` query."""
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    for expression in selector.get("matchExpressions", ()):
        values = ",".join(expression.get("values", ()))
        terms.append(_OPERATORS[expression["operator"]].format(key=expression["key"], values=values))
    return ",".join(terms)
