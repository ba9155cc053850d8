"""Builds the messages that are sent to Slack."""

import html
from collections.abc import Iterable, Sequence

from gpugate.api.gpunode import Transition
from gpugate.api.history import Entry
from gpugate.api.record import Json
from gpugate.config.root import Settings
from gpugate.util.text import printable
from monitor.controller.paging.details import SHARED_FAULT_ALERT, FaultDetails, alert_for, runbook_link
from monitor.controller.paging.incidents import OpenIncident

_MAX_LISTED = 10


def transition_headline(node: str, change: Transition | Entry) -> str:
    return f"{node} is {change.state} ({change.reason}): {change.message}"


def node_page(settings: Settings, headline: str, incident: OpenIncident, workloads: Sequence[str]) -> Json:
    """Returns the page about one node's incident."""
    facts = {
        "Incident": incident.attention.incident,
        "Faults": _faults(incident.details_of(incident.attention.own)),
        "Workloads": _listed(workloads),
        "Run": f"gpugate why {incident.node}",
        "Runbook": runbook_link(settings, alert_for(incident.state)),
    }
    return _message(settings, headline, facts)


def node_resolution(settings: Settings, node: str, incident: str, end: Entry) -> Json:
    return _message(settings, transition_headline(node, end), {"Resolved incident": incident})


def shared_page(
    settings: Settings, codes: Iterable[str], incidents: Sequence[OpenIncident], workloads: Sequence[str]
) -> Json:
    """Returns the one page about a fault that many nodes have."""
    headline = (
        f"{len(incidents)} nodes have the same fault ({_listed(sorted(codes))}), "
        "so they are neither drained nor repaired. Suspect a driver, a switch or the cooling."
    )
    facts = {
        "Nodes": _listed([_node_in_shared_page(incident) for incident in incidents]),
        "Workloads": _listed(workloads),
        "Run": "gpugate status",
        "Runbook": runbook_link(settings, SHARED_FAULT_ALERT),
    }
    return _message(settings, headline, facts)


def shared_resolution(settings: Settings, codes: Iterable[str]) -> Json:
    headline = f"the shared fault ({_listed(sorted(codes))}) is resolved: its last node's incident has ended."
    return _message(settings, headline, {})


def _node_in_shared_page(incident: OpenIncident) -> str:
    faults = incident.details_of(incident.attention.shared)
    serials = sorted({serial for fault in faults for serial in fault.serials})
    return f"{incident.node} (incident {incident.attention.incident}{''.join(f', GPU {s}' for s in serials)})"


def _faults(faults: Iterable[FaultDetails]) -> str:
    words = []
    for fault in faults:
        gpus = " and ".join(fault.serials or fault.gpus)
        words.append(f"{fault.code} on GPU {gpus}" if gpus else fault.code)
    return _listed(words)


def _listed(items: Sequence[str]) -> str:
    more = len(items) - _MAX_LISTED
    return ", ".join(items[:_MAX_LISTED]) + (f" and {more} more" if more > 0 else "")


def _message(settings: Settings, headline: str, facts: dict[str, str]) -> Json:
    """Returns the body of a message.

    All of the text is escaped, so that no text can mention a person, disguise a link or start a new line.
    """
    facts = {"Cluster": settings.cluster_name} | facts
    lines = [f"gpugate: {headline}", *(f"{name}: {value}" for name, value in facts.items() if value)]
    text = html.escape("\n".join(map(printable, lines)), quote=False)
    return {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
