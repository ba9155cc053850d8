"""Generates the chart's values.yaml, its schema and the settings reference, all from `gpugate.config`."""

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from gpugate.config.base import Section
from gpugate.config.root import Settings
from tools.tables import table

NOTICE = "Generated from gpugate/config by `make generate`."
_LINE_WIDTH = 108
# The settings that most sites change, each with what it decides. They come first in values.yaml.
COMMON = {
    "mode": "What happens to a faulty node: observe, block, drain or repair.",
    "pools": "Groups of nodes with their own mode, such as a first pool to try drains on.",
    "clusterName": "The name of this cluster in alerts and notifications.",
    "notifications.receivers": "Where gpugate reports a fault, such as a Slack channel.",
    "budgets.held": "How many nodes may be held, and so take no new work, at the same time.",
    "budgets.disrupted": "How many nodes may be draining or under repair at the same time.",
    "images.pullSecrets": "The credentials for a private registry.",
    "drain.policy": "Whether a drain evicts a job or waits for it to finish.",
    "metrics.labels": "The labels by which your Prometheus finds gpugate's monitors and alerts.",
    "tests.idle.enabled": "Whether idle GPUs get a deep test.",
    "checks.ncclPeers.enabled": "Whether the network between the nodes of a job is checked.",
    "agent.nodeSelector": "Which nodes are GPU nodes.",
}
# The settings that no site should need to change. The reference lists only their names and defaults.
_ADVANCED = re.compile(
    r"hostRoot|global|agent\.(heartbeat|eventInterval|readDeadline|kernelLog\.(lookback|quietPeriod))"
    r"|agent\.\w+\.(\w*[iI]nterval|\w*[dD]ebounce|recovery|deadline|retry|\w+Window|fabricTimeout)"
    r"|dcgm\.(connectTimeout|healthWarmUp)|controller\.(leaseDuration|agentTimeout)|injection\.suspension\..*"
    r"|verify\.(settle|retryAfter)|quarantine\.correlation\.delay|checks\.nvml\.timeout"
)
_DURATIONS = "A duration is a number of seconds, or text such as `90s`, `5m` or `1h30m`."


class _Entry(NamedTuple):
    """One setting, or one group of settings."""

    path: tuple[str, ...]
    description: str
    default: Any  # for a group, its `Section`

    @property
    def key(self) -> str:
        return ".".join(self.path)

    @property
    def is_group(self) -> bool:
        return isinstance(self.default, Section)


def files() -> dict[str, str]:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Settings.model_json_schema()}
    entries = list(_walk(Settings()))
    return {
        "charts/gpugate/values.yaml": _values_header() + "".join(map(_values_entry, entries)),
        "charts/gpugate/values.schema.json": json.dumps(schema, indent=1) + "\n",
        "docs/reference/settings.md": "\n".join(_reference(entries)),
    }


def _walk(section: Section, path: tuple[str, ...] = ()) -> Iterator[_Entry]:
    """Yields everything in a section, depth first. At every level, the common settings come first."""
    defaults = section.model_dump(mode="json")
    entries = []
    for name, field in type(section).model_fields.items():
        key, value = field.alias or name, getattr(section, name)
        default = value if isinstance(value, Section) else defaults[key]
        entries.append(_Entry((*path, key), field.description or "", default))
    for entry in sorted(entries, key=_position):
        yield entry
        if entry.is_group:
            yield from _walk(entry.default, entry.path)


def _position(entry: _Entry) -> int:
    """Returns the position in `COMMON` of a setting, or of a group's first common setting."""
    for position, key in enumerate(COMMON):
        if key == entry.key or key.startswith(f"{entry.key}."):
            return position
    return len(COMMON)


def _values_header() -> str:
    width = max(map(len, COMMON))
    lines = [
        "Most sites change only these settings. Each one is explained below, at the top of its group.",
        "",
        *(f"  {key:{width}}  {purpose}" for key, purpose in COMMON.items()),
        "",
        "Put only what you change into your own file, and check it with `gpugate validate --values FILE`.",
        _DURATIONS,
        NOTICE,
    ]
    return "".join(f"# {line}".rstrip() + "\n" for line in lines)


def _values_entry(entry: _Entry) -> str:
    indent = "  " * (len(entry.path) - 1)
    comment = textwrap.fill(
        entry.description,
        _LINE_WIDTH - len(indent),
        initial_indent="# ",
        subsequent_indent="# ",
        break_on_hyphens=False,
    )
    name = entry.path[-1]
    body = f"{name}:\n" if entry.is_group else yaml.safe_dump({name: entry.default})
    text = textwrap.indent(f"{comment}\n{body}", indent)
    return text if indent else f"\n{text}"


def _reference(entries: list[_Entry]) -> Iterator[str]:
    """Yields the paragraphs of the settings reference."""
    yield f"# Settings\n\n<!-- {NOTICE} -->\n"
    yield (
        "Helm's values and the file that you give to `--values` have the same shape. "
        f"An unknown key is an error.\n{_DURATIONS}\n"
    )
    yield "## Settings that most sites change\n"
    yield table(("Key", "Decides"), ((f"`{key}`", purpose) for key, purpose in COMMON.items()))

    ordinary = [entry for entry in entries if not _is_advanced(entry)]
    yield "## General\n"
    yield _table_of([entry for entry in ordinary if len(entry.path) == 1 and not entry.is_group])
    for group in ordinary:
        if group.is_group and len(group.path) == 1:
            yield f"## {group.key}\n\n{group.description}\n"
            yield _table_of([entry for entry in ordinary if entry.key.startswith(f"{group.key}.")])

    yield "## Advanced\n"
    link = "[values.yaml](../../charts/gpugate/values.yaml)"
    yield f"No site should need to change these. {link} explains them.\n"
    yield ", ".join(f"`{entry.key}` ({entry.default})" for entry in entries if _is_advanced(entry)) + ".\n"


def _is_advanced(entry: _Entry) -> bool:
    return not entry.is_group and _ADVANCED.fullmatch(entry.key) is not None


def _table_of(entries: list[_Entry]) -> str:
    rows = []
    for entry in entries:
        if entry.is_group:
            cells = (f"**{entry.key}**", "", entry.description)
        else:
            cells = (f"`{entry.key}`", f"`{json.dumps(entry.default)}`", entry.description)
        rows.append([cell.replace("|", "\\|") for cell in cells])
    return table(("Key", "Default", "Meaning"), rows)
