"""Turns an entry of a node's history into a CloudEvent, in the specification's structured content mode."""

import math

from gpugate.api.history import Entry, Episode, History
from gpugate.api.incident import incident_id
from gpugate.api.record import Json
from gpugate.config.root import Settings
from gpugate.kube.events import timestamp
from monitor.controller.paging.details import alert_for, fault_details, runbook_link


def cloud_event(settings: Settings, metadata: Json, history: History, entry: Entry) -> Json:
    """Returns the CloudEvent for one entry of a history. `metadata` is the GpuHistory's."""
    node, episode = metadata["name"], _episode_of(history, entry)
    serials = {stay.uuid: stay.serial for stay in history.stays}
    faults = [fault for fault in episode.faults if fault.at <= entry.at] if episode else []
    return {
        "specversion": "1.0",
        "id": f"{metadata['uid']}-{entry.n}",
        "source": "gpugate",
        "type": f"io.gpugate.node.{entry.reason}",
        "subject": node,
        "time": timestamp(entry.at),
        "datacontenttype": "application/json",
        "data": {
            "node": node,
            "state": entry.state,
            "reason": entry.reason,
            "message": entry.message,
            "cluster": settings.cluster_name,
            "incident": incident_id(episode.opened) if episode else "",
            "faults": [fault_details(fault.code, fault.gpus, serials)._asdict() for fault in faults],
            "workloads": episode.workloads_with_a_fault if episode else [],
            "runbook": runbook_link(settings, alert_for(entry.state)) if entry.in_incident else "",
        },
    }


def _episode_of(history: History, entry: Entry) -> Episode | None:
    """Returns the incident that an entry belongs to. The entry that ends an incident belongs to it too."""
    around = (episode for episode in history.episodes if episode.opened <= entry.at <= _end_of(episode))
    return next(around, None)


def _end_of(episode: Episode) -> float:
    return episode.closed or math.inf
