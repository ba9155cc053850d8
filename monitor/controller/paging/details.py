"""Builds the details of an incident that alerts, Slack's messages and CloudEvents share."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpugate.api.names import State
from gpugate.api.result import same_gpu
from gpugate.config.root import Settings
from gpugate.util.text import printable

SHARED_FAULT_ALERT = "GpugateCorrelatedFault"
_ALERTS: dict[str, str] = {
    State.NEEDS_HUMAN: "GpugateNodeNeedsHuman",
    State.DEFERRED: "GpugateFaultyNodeInService",
}
_MAX_LABEL_LENGTH = 200


class FaultDetails(NamedTuple):
    code: str
    gpus: tuple[str, ...]  # the UUIDs of the faulty GPUs; empty if the fault names none
    serials: tuple[str, ...]  # the serial numbers of those GPUs, as far as they are known


def fault_details(code: str, gpus: Iterable[str], serials: Mapping[str, str]) -> FaultDetails:
    """Returns a fault's code, with the full UUIDs and the serial numbers of its GPUs.

    `serials` is by UUID. A check may abbreviate the UUIDs in `gpus`.
    """
    uuids = tuple(next((uuid for uuid in serials if same_gpu(uuid, gpu)), gpu) for gpu in gpus)
    return FaultDetails(as_label(code), uuids, tuple(filter(None, map(serials.get, uuids))))


def as_label(text: str) -> str:
    """Returns one short line with none of Slack's markup, since Alertmanager passes a label on as it is."""
    return re.sub(r"[<>&`]", "_", printable(text, _MAX_LABEL_LENGTH))


def alert_for(state: str) -> str:
    """Names the alert, and so the section of the runbook, that explains a node in this state."""
    return _ALERTS.get(state, "GpugateNodeHeld")


def runbook_link(settings: Settings, alert: str) -> str:
    """Returns the link to an alert's section of the runbook, or "" if the site has set no runbook URL."""
    url = settings.metrics.alerts.runbook_url
    return url and f"{url}#{alert.lower()}"
