"""Reads values files into `Settings`, the way Helm reads them.

Every command and service loads its settings here. One error names all wrong values, each with its key.
"""

import json
import re
from collections.abc import Sequence
from functools import reduce
from types import UnionType
from typing import Any, Literal, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gpugate.config.root import Settings
from gpugate.config.spelling import MANDATORY_CHECKS, NameRule, suggestion, wrong_names
from gpugate.util.documents import load_documents
from gpugate.util.errors import InputError
from gpugate.util.text import printable

MAX_PROBLEMS = 200


def parse_settings(text: str, *, source: str, rules: Sequence[NameRule] = (MANDATORY_CHECKS,)) -> Settings:
    """Reads and validates one YAML or JSON file. `source` is the file's name in the error."""
    return check_values(load_values(text, source=source), source=source, rules=rules)


def load_values(text: str, *, source: str) -> object:
    """Parses one file without validating it."""
    return merge_values([(source, text)])


def merge_values(files: Sequence[tuple[str, str]]) -> object:
    """Merges files as Helm does, so that a later one wins. Each file is a (name, text) pair."""
    documents = []
    for source, text in files:
        try:
            documents += load_documents(text)
        except ValueError as error:
            raise InputError(f"{source} is not valid YAML: {printable(str(error))}") from error
    return _without_nulls(reduce(merged, documents, {}))


def merged(base: Any, override: Any) -> Any:
    """Merges two values as Helm does. Maps are merged key by key, and anything else is replaced."""
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: merged(base.get(key), value) for key, value in override.items()}
    return override


def check_values(
    values: object,
    *,
    source: str,
    rules: Sequence[NameRule],
    strict: bool = False,
    unknown: Literal["ignore"] | None = None,
) -> Settings:
    """Validates parsed values, or raises an `InputError` that names every problem.

    `strict` also refuses what only Helm's schema would, such as a number in quotes.
    `unknown="ignore"` skips unknown keys, for reading the settings of another release.
    """
    problems = list(wrong_names(values, rules))
    try:
        if strict:
            settings = Settings.model_validate_json(json.dumps(values), by_name=False, strict=True)
        else:
            settings = Settings.model_validate(values, by_name=False, extra=unknown)
    except ValidationError as error:
        described = [_describe(problem) for problem in error.errors()[:MAX_PROBLEMS]]
        raise _refusal(source, [*described, *problems]) from error
    if problems:
        raise _refusal(source, problems)
    return settings


def _refusal(source: str, problems: Sequence[str]) -> InputError:
    lines = [f"{source} has wrong values:", *(printable(problem, 2000) for problem in problems)]
    return InputError("\n  ".join(lines))


def _without_nulls(value: object) -> object:
    """Drops the keys that have no value, because Helm treats them as absent."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return value


def _describe(problem: ErrorDetails) -> str:
    """Words one of pydantic's errors, and suggests the closest valid key or choice."""
    # Besides the keys, a location names the branch of a union and the validator that failed.
    path = [str(step) for step in problem["loc"] if not re.search(r"\[|^(bool|constrained-.*)$", str(step))]
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        message = _describe_unknown_key(path[:-1], str(problem["loc"][-1]))
    elif problem["type"] in ("enum", "literal_error") and isinstance(problem["input"], str):
        message += _suggest(problem["input"], re.findall(r"'([^']*)'", problem["ctx"]["expected"]))
    if path:
        return f"{'.'.join(path)}: {message}"
    # A rule that compares several values names their keys in its own message.
    return message if problem["type"] == "value_error" else f"top level: {message}"


def _describe_unknown_key(parent: Sequence[str], key: str) -> str:
    within_pool = parent[2:]  # after `pools` and the pool's index
    if parent and parent[0] == "pools" and key in _keys_at(within_pool):
        return f"it cannot be set for a pool, but only as {'.'.join([*within_pool, key])}"
    return "unknown key" + _suggest(key, _keys_at(parent))


def _suggest(word: str, choices: Sequence[str]) -> str:
    return suggestion(word, choices) if len(choices) > 1 else ""


def _keys_at(path: Sequence[str]) -> list[str]:
    """Returns the keys that the group of settings at a path accepts."""
    kind: Any = Settings
    for step in path:
        if get_origin(kind) in (list, dict):
            kind = get_args(kind)[-1]
        else:
            kind = next((field.annotation for field in _fields(kind) if field.alias == step), None)
    return [field.alias for field in _fields(kind)]


def _fields(kind: Any) -> list[Any]:
    """Returns the fields of a group of settings, which may be optional."""
    group = get_args(kind)[0] if get_origin(kind) is UnionType else kind
    return list(getattr(group, "model_fields", {}).values())
