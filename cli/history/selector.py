"""Applies a label selector to a node that has left, of whose labels only checksums are stored."""

import re
from collections.abc import Callable

from gpugate.kube.stack import label_sums

_COMMA_BETWEEN_TERMS = re.compile(r",(?![^(]*\))")
_TERM = re.compile(r"([\w./-]+)(?:\s*(==?|!=)\s*([\w.-]*)|\s+(in|notin)\s*\(([^)]*)\))")
_SUM = re.compile(r"[0-9a-f]{8}")


def departed_matcher(selector: str) -> Callable[[str], bool | None]:
    """Returns a function that takes a history's `labelSums`, and says whether they match.

    Its answer is None if no labels were stored, or if the selector asks for more than `key=value` can tell,
    such as whether a key exists. The API server has already found the selector to be valid.
    """
    terms = []
    for text in _COMMA_BETWEEN_TERMS.split(selector):
        if not (term := _TERM.fullmatch(text.strip())):
            return lambda stored: None
        key, operator, values = term[1], term[2] or term[4], term[3] or term[5] or ""
        sums = {label_sums({key: value.strip()}).hex() for value in values.split(",")}
        terms.append((sums, operator in ("!=", "notin")))

    def matches(stored: str) -> bool | None:
        labels = set(_SUM.findall(stored))
        return all(labels.isdisjoint(sums) == negated for sums, negated in terms) if labels else None

    return matches
