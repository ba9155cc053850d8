"""Reads and writes manifests for `gpugate inject`, without changing how kubectl interprets any value."""

import json
import re
from typing import Any

import yaml

from gpugate.api.record import Json
from gpugate.util.documents import TAG, load_documents
from gpugate.util.errors import InputError
from gpugate.util.text import printable

# Strings that must be quoted. Kubernetes reads more unquoted words as numbers and booleans than PyYAML does,
# such as 1e3, 0o7 and y.
_AMBIGUOUS = re.compile(r"[-+.]?[0-9][-+.0-9a-fA-FoOxX_]*|[yYnN]")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None
        if "\n" in text:
            style = "|"
        elif _AMBIGUOUS.fullmatch(text):
            style = "'"
        return self.represent_scalar(f"{TAG}str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def parse_documents(text: str, source: str) -> list[Json]:
    """Returns the Kubernetes objects of a YAML or JSON file. `source` names the file in errors."""
    try:
        documents = load_documents(text)
    except ValueError as error:
        raise InputError(f"{source} is not a valid manifest: {printable(str(error))}") from error
    if not documents:
        raise InputError(f"{source} holds no Kubernetes object")
    for number, document in enumerate(documents, 1):
        if not isinstance(document, dict) or not isinstance(document.get("kind"), str):
            raise InputError(f"{source}: document {number} is not a Kubernetes object: it has no kind")
    return documents


def format_documents(documents: list[Json], output: str) -> str:
    """Returns the objects as YAML documents, or as JSON, in which several become one List."""
    if output == "yaml":
        return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
    whole = documents[0] if len(documents) == 1 else {"apiVersion": "v1", "kind": "List", "items": documents}
    return json.dumps(whole, indent=2) + "\n"
