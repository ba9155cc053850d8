"""GpuNodes as the controller writes them, and the history that comes of them."""

from cli.history.coverage import coverage_of
from cli.history.fleet import summarise
from cli.history.roster import Roster, past_of
from gpugate.api.causes import Fault
from gpugate.api.findings import Part
from gpugate.api.gpunode import GpuNodeSpec, Transition
from gpugate.api.history import History
from gpugate.api.incident import Incident
from gpugate.config.root import Settings
from monitor.controller.cache.snapshot import GpuNode
from monitor.controller.history import merge

START, HOUR, DAY = 1_800_000_000.0, 3600, 86400
GPUS = tuple(f"GPU-{index}0000000-aaaa" for index in range(8))
SERIALS = tuple(f"165000000000{index}" for index in range(8))
SETTINGS = Settings()


def record(created=START - DAY, **fields):
    identity = {"uid": f"record-{created}", "version": "1", "node_uid": "node"}
    return GpuNode(**identity | {"created": created, "gpus": GPUS, "serials": "\t".join(SERIALS)} | fields)


def fault(code, gpu, at=START, remedy="reset"):
    return Fault(
        condition="GpuXidFault",
        code=code,
        message=f"the driver logged {code}",
        remedy=remedy,
        part=Part(uuid=GPUS[gpu]),
        key=f"{code}/{gpu}",
        since=at,
        noticed=at,
    )


def incident(*causes, opened=START, **fields):
    return Incident(opened=opened, causes=causes, **{"held_since": opened} | fields)


def spec(of, *steps, **fields):
    """Builds the record of an incident. Each step is a time after its opening, a state and a reason."""
    history = tuple(
        Transition(at=of.opened + after, state=state, reason=reason, message="")
        for after, state, reason in steps or [(0, "Quarantined", "FaultFound")]
    )
    place = "last_incident" if history[-1].state == "Healthy" else "incident"
    return GpuNodeSpec(state=history[-1].state, history=history, **{place: of} | fields)


def merged(gpunode_spec, history=None, gpunode=None, pool=""):
    history = history or History()
    merge.merge(history, gpunode or record(), gpunode_spec, SETTINGS, gpunode_spec.history[-1].at + 1, pool)
    return history


def summary_of(histories, now):
    """Returns the fleet's report on all that these histories hold, by node."""
    roster = Roster([past_of(name, history, None) for name, history in histories.items()])
    return summarise(roster.nodes, coverage_of(roster, None, now))
