"""Lists the incident and the faults that an operator can see on a node.

A GpuRequest names that incident and those faults, so that the request has no effect on any that come later.
"""

from gpugate.api.names import HELD_SINCE_LABEL
from gpugate.api.request import RequestSpec, SeenFault
from gpugate.config.root import Settings
from monitor.controller.cache.snapshot import NodeSnapshot
from monitor.controller.node.causes.fault import raised_conditions


def incident_of(view: NodeSnapshot) -> str:
    """Returns the id of the node's incident, or "". If the record has none, the hold's label gives the id."""
    return view.spec.incident.id if view.spec.incident else view.node.labels.get(HELD_SINCE_LABEL, "")


def faults_of(view: NodeSnapshot, settings: Settings) -> tuple[SeenFault, ...]:
    """Returns the node's findings, its other raised conditions, and the causes that wait for a test."""
    causes = view.spec.incident.causes if view.spec.incident else ()
    seen = {name: at for c in causes if c.needs_proof for name, at in c.names_in_requests.items()}
    described = {finding.condition for finding in view.findings}
    for name, condition in raised_conditions(view, settings).items():
        if name not in described:
            seen[name] = condition.since
    seen |= {finding.key: finding.last_seen for finding in view.findings}
    return tuple(SeenFault(name=name, last_seen=at) for name, at in seen.items())


def why_outdated(request: RequestSpec, view: NodeSnapshot, settings: Settings) -> str:
    """Names what is against the node now that the request does not cover. Empty if it covers everything."""
    incident, current = view.spec.incident, incident_of(view)
    if request.incident and request.incident != current:
        again = f", and the node has been held again since, as the incident {current}" if current else ""
        return f"the incident {request.incident} has ended{again}"
    if current and not request.incident and not (incident and incident.only_planned):
        return f"it does not name the node's incident, which is {current}"
    unseen = first_unseen_fault(request, view, settings)
    return f"it does not cover the fault {unseen}, which is new or was left out" if unseen else ""


def first_unseen_fault(request: RequestSpec, view: NodeSnapshot, settings: Settings) -> str:
    """Returns the name of a fault that the request does not cover, if the node has one."""
    # A finding that has only been seen again is still the finding that the operator saw. A finding that
    # cleared and then began again is new.
    began = {finding.key: finding.since for finding in view.findings}
    for fault in faults_of(view, settings):
        since = began.get(fault.name, fault.last_seen or 0)
        named = (seen for seen in request.faults if seen.name == fault.name)
        if not any(seen.last_seen is None or since <= seen.last_seen for seen in named):
            return fault.name
    return ""
