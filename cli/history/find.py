"""Reads the GpuHistory objects about a node, a GPU or the fleet, for `history`, `why` and `report`.

In a history, an `Episode` is one incident or maintenance, and a `Stay` is a GPU's time in one node.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import click

from gpugate.api.history import PART_LABEL, Episode, History, Stay, is_newer, is_part_name, open_history
from gpugate.api.record import Json
from gpugate.kube.client import GPUNODES, HISTORIES, Api, ApiError, Query
from gpugate.util.errors import GpugateError, InputError
from gpugate.util.text import printable
from monitor.controller.cache.read_nodes import read_gpunode
from monitor.controller.history.merge import parts_of


class Subject(NamedTuple):
    """A node or a GPU that the user has named, with the history of each node that its GPUs have been in."""

    name: str
    is_node: bool
    node: str  # the node itself; for a GPU, the node that it was last in
    parts: dict[str, str]  # the subject's GPUs: each UUID with its serial number, or else the UUID again
    histories: dict[str, History]  # by node

    def episodes(self) -> list[tuple[str, Episode]]:
        """Returns each incident with its node, oldest first. Other GPUs' faults and repairs are left out.

        The affected workloads (`hits`) are left out too, because these incidents go into a vendor's report.
        """
        found = []
        for node, history in self.histories.items():
            for stored in history.episodes:
                episode = stored.replace(hits=())
                if self.is_node and node == self.node:
                    found.append((node, episode))
                elif any(gpu in self.parts for fault in episode.faults for gpu in fault.gpus):
                    found.append((node, episode.about(self.parts)))
        return sorted(found, key=lambda pair: pair[1].opened)

    def name_gpus(self, gpus: Iterable[str]) -> str:
        """Lists GPUs by their serial numbers, or by their UUIDs where those are not known."""
        past = {stay.uuid: stay.name for history in self.histories.values() for stay in history.stays}
        return ", ".join(self.parts.get(gpu) or past.get(gpu, gpu) for gpu in gpus)

    def stays(self) -> list[tuple[str, Stay]]:
        """Returns each stay of the subject's GPUs in a node, with that node's name, oldest first."""
        found = (
            (node, stay)
            for node, history in self.histories.items()
            for stay in history.stays
            if stay.uuid in self.parts
        )
        return sorted(found, key=lambda pair: pair[1].since)


def read_histories(api: Api, query: Query, *, without: Iterable[str] = ()) -> Iterator[tuple[str, History]]:
    """Yields each history with its node's name. To save time, the keys in `without` are not parsed."""
    try:
        for obj in api.items(HISTORIES, query):
            for key in without:
                obj.get("spec", {}).pop(key, None)
            yield _parse_history(obj)
    except ApiError as error:
        if error.status == 404:
            raise GpugateError("this cluster keeps no history yet: install or upgrade the chart") from error
        raise


def _parse_history(obj: Json) -> tuple[str, History]:
    """Returns a node's name and its history. Warns on stderr if only a part of the history can be read."""
    name, (history, whole) = obj["metadata"]["name"], open_history(obj)
    if not whole:
        why = "was written by a later release" if is_newer(obj) else "is damaged"
        click.echo(printable(f"The history of {name} {why}; only what can be read of it is shown."), err=True)
    return name, history


def find_subject(api: Api, text: str) -> Subject:
    """Finds a node by its name, or else a GPU by its serial number or UUID."""
    name = text.strip().removeprefix("node/")
    if not (is_part_name(name) or name.replace("-", "").replace(".", "").isalnum()) or not name.isascii():
        raise InputError(f"{text[:80]!r} is not a node's name, a serial number or a UUID")
    serial_or_uuid = f"GPU-{name[4:].lower()}" if name[:4].upper() == "GPU-" else name
    subject = _find_node(api, name.lower()) or _find_gpu(api, serial_or_uuid)
    if subject is None:
        raise InputError(f"gpugate knows no node or GPU {name[:80]!r}; `gpugate status` lists the nodes")
    return subject


def _find_node(api: Api, name: str) -> Subject | None:
    """Reads a node's history, and the histories of the other nodes that its present GPUs have been in."""
    stored, gpunode = api.find(f"{HISTORIES}/{name}"), api.find(f"{GPUNODES}/{name}")
    if not (stored or gpunode):
        return None
    histories = dict([_parse_history(stored)] if stored else [])
    parts = {
        stay.uuid: stay.name for history in histories.values() for stay in history.stays if stay.until is None
    }
    parts = (_serials_by_uuid(gpunode) if gpunode else {}) or parts
    for uuid in parts:
        histories |= read_histories(api, {"labelSelector": PART_LABEL + uuid})
    return Subject(name, True, name, parts, histories)


def _find_gpu(api: Api, name: str) -> Subject | None:
    """Finds a GPU by its serial number or UUID, and reads the histories that mention it.

    A GPU to which nothing has happened is in no history, so the GpuNodes are searched too.
    """
    histories = dict(read_histories(api, {"labelSelector": PART_LABEL + name})) if is_part_name(name) else {}
    stays = [
        (node, stay)
        for node, history in histories.items()
        for stay in history.stays
        if name in (stay.uuid, stay.name)
    ]
    if stays:
        node = max(stays, key=lambda pair: pair[1].since)[0]
        return Subject(name, False, node, {stay.uuid: stay.name for _, stay in stays}, histories)
    for gpunode in api.items(GPUNODES):
        if parts := {
            uuid: serial for uuid, serial in _serials_by_uuid(gpunode).items() if name in (uuid, serial)
        }:
            return Subject(name, False, gpunode["metadata"]["name"], parts, {})
    return None


def _serials_by_uuid(gpunode: Json) -> dict[str, str]:
    """Returns the serial number of each of a GpuNode's GPUs, or its UUID if it has none."""
    return {uuid: serial or uuid for uuid, serial in parts_of(read_gpunode(gpunode)).items()}
