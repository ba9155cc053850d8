"""Parses JSON from the API server, which accepts 10,000 levels of nesting where parsers give up at 200."""

import re
from functools import partial
from typing import Any

from pydantic_core import from_json

# Far deeper than any field that gpugate reads. Only free-form parts, such as managedFields, can reach it.
_MAX_DEPTH = 100
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{]|[\]}]', re.DOTALL)
# Only keys are cached. Values such as versions and times never come again, and would fill the cache.
_parse = partial(from_json, allow_inf_nan=False, cache_strings="keys")


def parse_json(data: bytes) -> Any:
    """Parses JSON, or raises ValueError. If it is too deep, its deepest parts are read as empty objects."""
    try:
        return _parse(data)
    except ValueError:
        return _parse(_pruned(data))


def _pruned(data: bytes) -> bytes:
    """Replaces everything that is nested more than `_MAX_DEPTH` levels deep with `{}`."""
    pieces, start, depth = [], 0, 0
    for token in _TOKEN.finditer(data):
        if data[token.start()] in b"[{":
            depth += 1
            if depth == _MAX_DEPTH + 1:
                pieces += [data[start : token.start()], b"{}"]
        elif data[token.start()] in b"]}":
            depth -= 1
            if depth == _MAX_DEPTH:
                start = token.end()
    return b"".join([*pieces, data[start:]]) if depth == 0 else data
