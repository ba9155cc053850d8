"""Finds values that name something that does not exist, and suggests what was meant.

`check_values` applies these rules. Most of the rules themselves are in `cli/name_rules.py`.
"""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from gpugate.api.checks import CHECKS

# These keep a huge values file from causing a huge error message.
MAX_NAMES = 200
_MAX_WORD_LENGTH = 100


@dataclass(frozen=True)
class NameSource:
    """A place where the values define names of their own."""

    path: str
    template: str = "{name}"  # turns what is written there into the name


@dataclass(frozen=True)
class NameRule:
    """Says which names are allowed at some paths of the values.

    In a path, `*` stands for every item of a list or a map. If a path ends at a map, its keys are the names.
    """

    paths: tuple[str, ...]
    message: str  # contains {name}, and may contain {known}
    built_in: tuple[str, ...]
    site_defined: tuple[NameSource, ...] = ()
    # If there are any, `Condition/Reason` is allowed too. For these conditions, the reason may be anything.
    conditions_with_any_reason: tuple[NameSource, ...] = ()
    optional_suffix: str = ""  # if set, a name may end with it, and letter case is ignored


MANDATORY_CHECKS = NameRule(
    paths=("injection.mandatory", "injection.namespaces.*.mandatory"),
    message="the check {name} is unknown; valid are {known}",
    built_in=CHECKS,
    site_defined=(NameSource("injection.custom.*.name"),),
)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Returns "; did you mean X?" for the closest choice, or an empty string if none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    closest = difflib.get_close_matches(word[:_MAX_WORD_LENGTH].lower(), by_lower_case, n=1)
    return f"; did you mean {by_lower_case[closest[0]]}?" if closest else ""


def wrong_names(values: object, rules: Sequence[NameRule]) -> Iterator[str]:
    """Yields a message for every name in the values that breaks a rule."""
    for rule in rules:
        yield from islice(_violations(values, rule), MAX_NAMES)


def _violations(values: object, rule: NameRule) -> Iterator[str]:
    site_names = _defined_names(values, rule.site_defined)
    allowed = {*rule.built_in, *site_names}
    open_conditions = set(_defined_names(values, rule.conditions_with_any_reason))
    listed = [*rule.built_in, *site_names[:MAX_NAMES]]
    for path in rule.paths:
        for location, name in _names_at(values, path):
            if not _is_allowed(name, rule, allowed, open_conditions):
                message = rule.message.format(name=name, known=", ".join(listed))
                yield f"{location}: {message}{suggestion(name, listed)}"


def _is_allowed(name: str, rule: NameRule, allowed: set[str], open_conditions: set[str]) -> bool:
    if rule.optional_suffix:
        name = name.lower().removesuffix(rule.optional_suffix)
    if name in allowed:
        return True
    condition, _, reason = name.rpartition("/")
    if not (rule.conditions_with_any_reason and reason):
        return False
    return condition in open_conditions or {condition, reason} <= allowed


def _defined_names(values: object, sources: Iterable[NameSource]) -> list[str]:
    return [
        source.template.format(name=name) for source in sources for _, name in _names_at(values, source.path)
    ]


def _names_at(values: object, path: str) -> Iterator[tuple[str, str]]:
    """Yields every name at a path, after its location.

    The values have not been validated yet, so anything of the wrong shape is skipped.
    """
    found: list[tuple[tuple[str, ...], object]] = [((), values)]
    for step in path.split("."):
        found = [
            ((*location, key), child)
            for location, value in found
            for key, child in _children(value)
            if step in ("*", key)
        ]
    for location, value in found:
        names = value if isinstance(value, list | dict) else [value]
        yield from ((".".join(location), name) for name in names if isinstance(name, str))


def _children(value: object) -> list[tuple[str, object]]:
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list):
        return [(str(index), item) for index, item in enumerate(value)]
    return []
