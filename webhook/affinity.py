"""Keeps a pod that tolerates every taint off the nodes that gpugate holds (keeps out of service).

The pod gets a required node affinity. The simple rule "the node is not held" would turn a hold into an
eviction, because a restarting kubelet kills a running pod whose required affinity no longer matches. Each of
the pod's terms therefore becomes two: the node is not held, or its hold began after this pod was admitted.
"""

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.kube.pods import tolerates

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_NOT_HELD = {"key": names.HELD_SINCE_LABEL, "operator": "DoesNotExist"}
# The API server may call the webhook again for the same pod, so an admission time this recent is kept. An
# older time was copied from another pod, and is replaced.
_SAME_ADMISSION_MS = 30_000


def with_hold_affinity(spec: Json, now: float, *, daemon: bool) -> Json:
    """Returns the spec with gpugate's affinity added if the pod needs it, and removed if it does not.

    A DaemonSet's pod (`daemon`) never needs it. `now` is in epoch seconds.
    """
    tolerations = spec.get("tolerations") or ()
    if not any(map(_is_blanket, tolerations)):
        return spec
    affinity = spec.get("affinity") or {}
    node = affinity.get("nodeAffinity") or {}
    required = node.get(_REQUIRED) or {}
    terms, earlier = _own_terms(required.get("nodeSelectorTerms") or [])
    if not daemon and not _may_run_on_held_nodes(spec):
        admitted = int(now * 1000)
        if earlier is not None and abs(admitted - earlier) <= _SAME_ADMISSION_MS:
            admitted = earlier
        terms = _guarded(terms, admitted)
    elif earlier is None:
        return spec
    node = _with(node, _REQUIRED, _with(required, "nodeSelectorTerms", terms))
    return _with(spec, "affinity", _with(affinity, "nodeAffinity", node))


def without_hold_affinity(spec: Json) -> Json:
    """Returns the spec with only the pod's own affinity."""
    return with_hold_affinity(spec, 0, daemon=True)


def _is_blanket(toleration: Json) -> bool:
    """Says whether a toleration names no key, and so covers gpugate's taint with all others."""
    return not toleration.get("key") and tolerates(toleration, names.UNHEALTHY_TAINT)


def _may_run_on_held_nodes(spec: Json) -> bool:
    """Says whether the pod tolerates gpugate's taint by name, or names its node."""
    return (
        any(toleration.get("key") == names.UNHEALTHY_TAINT for toleration in spec["tolerations"])
        # No taint stops a pod that names its node. With the affinity, the kubelet would fail the pod, and its
        # owner would keep creating new ones.
        or bool(spec.get("nodeName"))
    )


def _guarded(terms: list[Json], admitted: int) -> list[Json]:
    """Doubles each term: one copy needs a node that is not held, the other a hold later than `admitted`.

    `admitted` is in epoch milliseconds, like the value of the node's label.
    """
    held_later = {"key": names.HELD_SINCE_LABEL, "operator": "Gt", "values": [str(admitted)]}
    if not terms:
        return [{"matchExpressions": [guard]} for guard in (_NOT_HELD, held_later)]
    guarded = []
    for term in terms:
        expressions = term.get("matchExpressions") or []
        if expressions or term.get("matchFields"):
            guarded += [
                term | {"matchExpressions": [*expressions, guard]} for guard in (_NOT_HELD, held_later)
            ]
        else:
            guarded.append(term)  # an empty term matches no node, and must go on doing so
    return guarded


def _own_terms(terms: list[Json]) -> tuple[list[Json], int | None]:
    """Undoes `_guarded`. Returns the pod's own terms, and the time of an earlier admission if any."""
    own, earlier, index = [], None, 0
    while index < len(terms):
        # `_guarded` leaves two neighbouring terms that differ only in their expression about holds.
        term, guard = _split(terms[index])
        twin, later = _split(terms[index + 1]) if index + 1 < len(terms) else ({}, {})
        stamp = str((later.get("values") or [""])[0])
        if guard == _NOT_HELD and later.get("operator") == "Gt" and _is_time(stamp) and twin == term:
            if term:
                own.append(term)
            earlier, index = int(stamp), index + 2
        else:
            own.append(terms[index])
            index += 1
    return own, earlier


def _is_time(text: str) -> bool:
    return text.isdecimal() and len(text) < 20


def _split(term: Json) -> tuple[Json, Json]:
    """Returns the term without its last expression about holds, and that expression."""
    rest = list(term.get("matchExpressions") or ())
    ours = [index for index, rule in enumerate(rest) if rule.get("key") == names.HELD_SINCE_LABEL]
    guard = rest.pop(ours[-1]) if ours else {}
    return _with(term, "matchExpressions", rest), guard


def _with(parent: Json, key: str, value: object) -> Json:
    """Returns a copy with `key` set, or without it if the value is empty."""
    return parent | {key: value} if value else {name: kept for name, kept in parent.items() if name != key}
