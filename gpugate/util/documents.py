"""Reads YAML and JSON as Helm and kubectl do, for values files and for `gpugate inject`.

PyYAML has no limits of its own, and a few lines of aliases can expand to gigabytes. So this module refuses
input that is too large or too deep, before it is built.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

_MAX_VALUES = 1_000_000
_MAX_MIB = 32
_MAX_DEPTH = 200
TAG = "tag:yaml.org,2002:"
_OCTAL = re.compile(r"0o[0-7]+")
_SPACE = re.compile(r"\s*")
_TOO_DEEP = f"it is nested more than {_MAX_DEPTH} levels deep"


class _Loader(yaml.CSafeLoader):
    """Reads scalars as Helm does.

    Dates and `=` stay text. So does 12:30, which PyYAML reads as a number in base 60. 0o644 is a number.
    """

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        if kind is yaml.ScalarNode and implicit[0] and _OCTAL.fullmatch(value):
            return f"{TAG}int"
        is_number = tag in (f"{TAG}int", f"{TAG}float")
        is_text = tag in (f"{TAG}timestamp", f"{TAG}value") or (is_number and ":" in value)
        return f"{TAG}str" if is_text else tag


def load_documents(text: str) -> list[Any]:
    """Returns the documents that are not empty, with only JSON's types. A ValueError names what is wrong."""
    if "\0" in text:
        raise ValueError("it holds NUL bytes, as UTF-16 does when it has no BOM; save it as UTF-8")
    try:
        documents = _load(text)
    except RecursionError as error:
        raise ValueError(_TOO_DEEP) from error
    # PyYAML raises LookupError or AttributeError when a value does not fit its explicit tag.
    except (yaml.YAMLError, LookupError, AttributeError) as error:
        raise ValueError(_TOO_DEEP if "nesting depth" in str(error) else str(error)) from error
    size = _Size()
    return [_copy_as_json(document, size, 0) for document in documents if document is not None]


def _load(text: str) -> list[Any]:
    try:
        return list(_json_values(text))  # JSON may be indented with tabs, which YAML forbids
    except json.JSONDecodeError:
        _check_before_building(text)
        return list(yaml.load_all(text, _Loader))


def _json_values(text: str) -> Iterator[Any]:
    """Yields JSON values that follow one another, as jq prints them and as kubectl accepts them."""
    decoder, position = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        value, position = decoder.raw_decode(text, space.end())
        yield value


class _Size:
    """Counts the size of the documents with their aliases expanded, and raises ValueError past a limit."""

    def __init__(self) -> None:
        self.values = self.characters = 0

    def add(self, values: int, characters: int) -> None:
        self.values, self.characters = self.values + values, self.characters + characters
        if self.values > _MAX_VALUES:
            raise ValueError(f"it expands to more than {_MAX_VALUES} values")
        if self.characters > _MAX_MIB << 20:
            raise ValueError(f"it expands to more than {_MAX_MIB} MiB")


def _check_before_building(text: str) -> None:
    """Refuses YAML that is too deep or expands to too many values, from the parser's events alone.

    Afterwards would be too late: libyaml overflows the stack on deep input, and PyYAML copies what `<<`
    merges while it builds.
    """
    size = _Size()
    opened: list[tuple[str | None, int]] = []
    anchors: dict[str | None, int] = {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            size.add(anchors.get(event.anchor, 1), 0)
        elif isinstance(event, yaml.ScalarEvent):
            size.add(1, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size.values))
            size.add(1, 0)
            if len(opened) > _MAX_DEPTH:
                raise ValueError(_TOO_DEEP)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchors[anchor] = size.values - before


def _copy_as_json(value: Any, size: _Size, depth: int) -> Any:
    """Returns a copy in which no two places share a value, as they do after a YAML alias."""
    if depth > _MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    indent = 2 * depth  # each line has this indent when the documents are printed
    size.add(1, indent + (len(value) + indent * value.count("\n") if isinstance(value, str) else 0))
    if isinstance(value, dict):
        return {_key(key, size): _copy_as_json(item, size, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy_as_json(item, size, depth + 1) for item in value]
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"JSON has no {type(value).__name__}")
    return value


def _key(key: object, size: _Size) -> str:
    text = str(key).lower() if isinstance(key, bool) else str(key)
    size.add(0, len(text))
    return text
