"""DCGM's background health watches: a reader and its judge."""

import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from gpugate.api.findings import Finding, Part, Verdict
from gpugate.api.names import DCGM_WARMING_UP, Condition
from gpugate.api.record import Json
from gpugate.config.agent import Action
from gpugate.config.dcgm import DcgmSettings
from gpugate.hardware.dcgm.dcgmi import Answer, DcgmUnavailable, Hostengine, dcgmi, find_hostengine
from gpugate.hardware.dcgm.messages import Known, meanings
from gpugate.hardware.dcgm.output import json_objects
from gpugate.hardware.dcgm.policy import Ruling, is_muted, rule_on_health_failure
from gpugate.hardware.kernel_log.judge import judge_reported_xid
from gpugate.hardware.kernel_log.policy import XIDS
from gpugate.util.text import printable

_TIMEOUT = 20
_NOT_WATCHING = "Health watches not enabled"
_GPU_NUMBER = re.compile(r"\bGPU \d+\b")
_FAILED = {"healthy": None, "warning": False, "failure": True}


@dataclass(frozen=True)
class Incident:
    part: Part
    system: str
    failure: bool  # else a warning
    text: str
    where: str = ""  # the entity, if it is not a GPU that is known


@dataclass(frozen=True)
class HealthReading:
    incidents: tuple[Incident, ...] = ()
    blind: DcgmUnavailable | None = None


class HealthReader:
    """Finds the engine and sets its watches, and does both again after the engine restarts."""

    def __init__(
        self,
        settings: DcgmSettings,
        *,
        node_ip: str,
        read_only: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings, self._node_ip, self._read_only, self._clock = settings, node_ip, read_only, clock
        self._engine: Hostengine | None = None
        self._ready_at = 0.0

    def read(self, uuids: Collection[str] = (), engine_ip: str = "") -> HealthReading:
        """`uuids`, if known, keep another node's engine from being used. Every wait in here is bounded."""
        try:
            self._engine = engine = self._engine or find_hostengine(
                self._settings.with_engine(engine_ip), node_ip=self._node_ip, uuids=uuids, timeout=_TIMEOUT
            )
            answer = _health(engine, "-c", "-j")
            if _NOT_WATCHING in answer.text:
                if self._read_only:
                    message = "DCGM's health watches are off; `dcgmi health -s a` turns them on"
                    raise DcgmUnavailable("DcgmNotWatching", message)
                _health(engine, "-s", "a")
                self._ready_at = self._clock() + self._settings.health_warm_up
                answer = _health(engine, "-c", "-j")
            incidents = read_health(answer.text, engine)
        except DcgmUnavailable as error:
            self._engine = None
            return HealthReading(blind=error)
        warming_up = DcgmUnavailable(DCGM_WARMING_UP, "DCGM's health watches have only just been set")
        return HealthReading(incidents, warming_up if self._clock() < self._ready_at else None)


def _health(engine: Hostengine, *arguments: str) -> Answer:
    answer = dcgmi(["health", "--host", engine.address, *arguments], timeout=_TIMEOUT, stop=0)
    if answer.status and _NOT_WATCHING not in answer.text:
        raise DcgmUnavailable("DcgmUnreachable", f"`dcgmi health`: {printable(answer.text.strip(), 200)}")
    return answer


def read_health(text: str, engine: Hostengine) -> tuple[Incident, ...]:
    """The exit status is 0 whatever the health, so only the JSON tells."""
    return tuple(_reports(text, engine))


def _reports(text: str, engine: Hostengine) -> Iterator[Incident]:
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        found = False
        for document in (each for each in json_objects(text) if "body" in each):
            yield from _report(document["body"], engine)
            found = True
        if found:
            return
    cause = printable(text.strip(), 200) or "the output is empty"
    if re.search(r"\| Overall Health", text):
        cause = "this is dcgmi's table; run it again with -j"
    raise DcgmUnavailable("DcgmUnreadable", f"cannot read what `dcgmi health -c -j` printed: {cause}")


def _report(body: Json, engine: Hostengine) -> list[Incident]:
    overall, incidents = _FAILED[body["Overall Health"]["value"].lower()], list(_incidents(body, engine))
    if overall is None or (incidents and (not overall or any(each.failure for each in incidents))):
        return incidents
    return [*incidents, Incident(Part(), "Overall Health", overall, "")]


def _incidents(body: Json, engine: Hostengine) -> Iterator[Incident]:
    for kind, group in body.items():
        for number, entity in group.get("children", {}).items():
            part = engine.gpus.get(int(number)) if kind == "GPU" else None
            # DCGM files what concerns the whole node, such as IMEX, under the kind "None".
            where = "" if part or kind == "None" else f"{kind} {number}: "
            for system, entry in entity["children"]["Errors"]["children"].items():
                if (failure := _FAILED[entry["value"].lower()]) is not None:
                    yield Incident(
                        part or Part(), system, failure, " ".join(entry.get("overflow", ())), where
                    )


def judge_saved_health(text: str, settings: DcgmSettings, xids: Mapping[int, Action]) -> list[Finding]:
    """What the whole reports say counts, even if a later one is cut short."""
    incidents: list[Incident] = []
    blind = None
    try:
        incidents.extend(_reports(text, Hostengine("", {})))
    except DcgmUnavailable as error:
        blind = error
    return judge_health(HealthReading(tuple(incidents), blind), settings, xids)


def judge_health(
    reading: HealthReading, settings: DcgmSettings, xids: Mapping[int, Action] = {}
) -> list[Finding]:
    findings = [
        _judge(incident, meaning, words, settings, xids)
        for incident in reading.incidents
        for meaning, words in meanings(incident.text)
    ]
    if blind := reading.blind:
        findings.append(
            Finding(
                code=blind.code, verdict=Verdict.INCONCLUSIVE, message=str(blind), condition=Condition.DCGM
            )
        )
    return list(dict.fromkeys(findings))


def _judge(
    incident: Incident,
    meaning: Known | int | None,
    words: str,
    settings: DcgmSettings,
    xids: Mapping[int, Action],
) -> Finding:
    if isinstance(meaning, int):
        xid = judge_reported_xid(meaning, incident.part, words, xids)
        ruling = Ruling(xid.code, xid.verdict, xid.remedy, xid.message)
        if incident.failure and meaning not in {*XIDS, *xids}:
            ruling = rule_on_health_failure(incident.system, None, settings)
        elif is_muted(incident.system, settings):
            ruling = Ruling(xid.code, Verdict.HEALTHY, meaning=xid.message)
    elif incident.failure:
        ruling = rule_on_health_failure(incident.system, meaning, settings)
    else:
        ruling = Ruling("DcgmWarning", Verdict.HEALTHY, meaning=meaning.meaning if meaning else "")
    kind = "failure" if incident.failure else "warning"
    message = f"DCGM reports a {kind} ({printable(incident.system, 60)})"
    message = f"{message}: {ruling.meaning}" if ruling.meaning else message
    if ruling.code == f"Xid{meaning}":
        # DCGM files Xids under "Internal error", and numbers the GPUs in an order of its own.
        message = f"DCGM reports a {kind}: {ruling.meaning}"
        words = _GPU_NUMBER.sub("this GPU", words) if incident.part != Part() else words
    return Finding(
        code=ruling.code,
        verdict=ruling.verdict,
        message=message,
        condition=Condition.DCGM,
        remedy=ruling.remedy,
        part=incident.part,
        evidence=printable(incident.where + words, 400),
    )
