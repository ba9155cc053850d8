"""Reads and writes manifests so that they mean to kubectl what they meant before."""

import json
import re
from itertools import count
from typing import Any

import yaml

from gpugate.core.errors import InputError
from gpugate.core.record import Json
from gpugate.core.text import printable

_MAX_VALUES = 1_000_000
_MAX_DEPTH = 200
_TAG = "tag:yaml.org,2002:"
# Kubernetes reads more plain words as numbers and booleans than PyYAML does, such as 1e3, 0o7 and y.
_AMBIGUOUS = re.compile(r"[-+.]?[0-9][-+.0-9a-fA-FoOxX_]*|[yYnN]")
_OCTAL = re.compile(r"0o[0-7]+")


class _Loader(yaml.SafeLoader):
    """Dates and `=` stay text, and so does 12:30, which PyYAML reads as a number in base 60. 0o644 is one."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        if kind is yaml.ScalarNode and implicit[0] and _OCTAL.fullmatch(value):
            return f"{_TAG}int"
        is_number = tag in (f"{_TAG}int", f"{_TAG}float")
        is_text = tag in (f"{_TAG}timestamp", f"{_TAG}value") or (is_number and ":" in value)
        return f"{_TAG}str" if is_text else tag


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else "'" if _AMBIGUOUS.fullmatch(text) else None
        return self.represent_scalar(f"{_TAG}str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def parse_documents(text: str, source: str) -> list[Json]:
    """The Kubernetes objects of a YAML or JSON file."""
    try:
        documents = [each for each in _plain(_load(text), count(), 0) if each is not None]
    except RecursionError as error:
        raise InputError(f"{source} is nested more than {_MAX_DEPTH} levels deep") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source} is not a valid manifest: {printable(str(error))}") from error
    if not documents:
        raise InputError(f"{source} holds no Kubernetes object")
    for number, document in enumerate(documents, 1):
        if not isinstance(document, dict) or not isinstance(document.get("kind"), str):
            raise InputError(f"{source}: document {number} is not a Kubernetes object: it has no kind")
    return documents


def _load(text: str) -> list[Any]:
    try:
        return [json.loads(text)]  # JSON may be indented with tabs, which YAML forbids
    except ValueError:
        return list(yaml.load_all(text, _Loader))


def _plain(value: Any, seen: "count[int]", depth: int) -> Any:
    """A copy in which no two places share a value, as YAML aliases do."""
    if next(seen) > _MAX_VALUES:
        raise ValueError(f"it expands to more than {_MAX_VALUES} values")
    if depth > _MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return {_key(key): _plain(each, seen, depth + 1) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(each, seen, depth + 1) for each in value]
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"JSON has no {type(value).__name__}")
    return value


def _key(key: object) -> str:
    return str(key).lower() if isinstance(key, bool) else str(key)


def format_documents(documents: list[Json], output: str) -> str:
    if output == "yaml":
        return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
    whole = documents[0] if len(documents) == 1 else {"apiVersion": "v1", "kind": "List", "items": documents}
    return json.dumps(whole, indent=2) + "\n"
