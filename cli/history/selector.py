"""Applies a label selector to a node that has left the fleet. `roster.py` uses it.

The API server cannot apply a selector to a deleted Node, and the node's history keeps only a checksum of each
`key=value` label.
"""

import re
from collections.abc import Callable

from gpugate.kube.stack import label_sums

_COMMA_BETWEEN_TERMS = re.compile(r",(?![^(]*\))")
# A term is `key=value` or `key!=value`, or else `key in (a, b)` or `key notin (a, b)`.
_TERM = re.compile(r"([\w./-]+)(?:\s*(==?|!=)\s*([\w.-]*)|\s+(in|notin)\s*\(([^)]*)\))")
_CHECKSUM = re.compile(r"[0-9a-f]{8}")


def departed_matcher(selector: str) -> Callable[[str], bool | None]:
    """Returns a function that says whether a history's `labelSums` match the selector.

    The function returns None if it cannot tell. That happens if no labels were stored, or if the checksums
    cannot answer a term, such as whether a key exists.

    The API server has already validated the selector.
    """
    terms = []
    for text in _COMMA_BETWEEN_TERMS.split(selector):
        term = _TERM.fullmatch(text.strip())
        if term is None:
            return lambda stored: None
        key, operator, values = term[1], term[2] or term[4], term[3] or term[5] or ""
        checksums = {label_sums({key: value.strip()}).hex() for value in values.split(",")}
        terms.append((checksums, operator in ("!=", "notin")))

    def matches(stored: str) -> bool | None:
        labels = set(_CHECKSUM.findall(stored))
        # A plain term needs one of its checksums among the labels. A negated term needs none of them there.
        return (
            all(labels.isdisjoint(checksums) == negated for checksums, negated in terms) if labels else None
        )

    return matches
