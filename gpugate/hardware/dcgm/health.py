"""Reads and judges DCGM's background health watches (`dcgmi health`), for the agent and `gpugate explain`."""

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
from gpugate.hardware.dcgm.messages import KnownMessage, meanings
from gpugate.hardware.dcgm.output import json_objects
from gpugate.hardware.dcgm.policy import Ruling, is_muted, rule_on_health_failure
from gpugate.hardware.kernel_log.judge import judge_reported_xid
from gpugate.hardware.kernel_log.policy import XIDS
from gpugate.util.text import printable

_TIMEOUT = 20  # seconds
_NOT_WATCHING = "Health watches not enabled"
_GPU_NUMBER = re.compile(r"\bGPU \d+\b")
_IS_FAILURE = {"healthy": None, "warning": False, "failure": True}  # None: nothing to report


@dataclass(frozen=True)
class Incident:
    """One warning or failure in DCGM's health report. "Incident" is DCGM's word here, and not gpugate's."""

    part: Part
    system: str  # DCGM's name for what it watches, such as PCIe or memory
    failure: bool  # True for a failure, False for a warning
    text: str
    where: str = ""  # names DCGM's entity, such as a switch, if it is not one of the known GPUs


@dataclass(frozen=True)
class HealthReading:
    incidents: tuple[Incident, ...] = ()
    error: DcgmUnavailable | None = None  # why the incidents may be incomplete


class HealthReader:
    """Finds the hostengine and turns its health watches on, and does both again after it restarts."""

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
        """Returns the current health report. Every wait in here has a time-out.

        `uuids` are GPUs of this node, if any are known. A hostengine that lacks them belongs to another node,
        and is not used.
        """
        try:
            if self._engine is None:
                settings = self._settings.with_engine(engine_ip)
                self._engine = find_hostengine(settings, node_ip=self._node_ip, uuids=uuids, timeout=_TIMEOUT)
            engine = self._engine
            answer = _run_health(engine, "-c", "-j")
            if _NOT_WATCHING in answer.text:
                if self._read_only:
                    message = "DCGM's health watches are off; `dcgmi health -s a` turns them on"
                    raise DcgmUnavailable("DcgmNotWatching", message)
                _run_health(engine, "-s", "a")
                self._ready_at = self._clock() + self._settings.health_warm_up
                answer = _run_health(engine, "-c", "-j")
            incidents = read_health(answer.text, engine)
        except DcgmUnavailable as error:
            self._engine = None
            return HealthReading(error=error)
        warming_up = DcgmUnavailable(DCGM_WARMING_UP, "DCGM's health watches have only just been set")
        return HealthReading(incidents, warming_up if self._clock() < self._ready_at else None)


def _run_health(engine: Hostengine, *arguments: str) -> Answer:
    answer = dcgmi(["health", "--host", engine.address, *arguments], timeout=_TIMEOUT, stop=0)
    if answer.status and _NOT_WATCHING not in answer.text:
        raise DcgmUnavailable("DcgmUnreachable", f"`dcgmi health`: {printable(answer.text.strip(), 200)}")
    return answer


def read_health(text: str, engine: Hostengine) -> tuple[Incident, ...]:
    """Parses the output of `dcgmi health -c -j`, whose exit status is 0 whatever the health."""
    return tuple(_parse_reports(text, engine))


def _parse_reports(text: str, engine: Hostengine) -> Iterator[Incident]:
    """Yields the incidents of each report in the text, and raises DcgmUnavailable at an unreadable one."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        found = False
        for document in json_objects(text):
            if "body" in document:
                yield from _parse_report(document["body"], engine)
                found = True
        if found:
            return
    cause = printable(text.strip(), 200) or "the output is empty"
    if re.search(r"\| Overall Health", text):
        cause = "this is dcgmi's table; run it again with -j"
    raise DcgmUnavailable("DcgmUnreadable", f"cannot read what `dcgmi health -c -j` printed: {cause}")


def _parse_report(body: Json, engine: Hostengine) -> list[Incident]:
    """Returns a report's incidents, and one more for the overall health if that is worse than any of them."""
    overall_is_failure = _IS_FAILURE[body["Overall Health"]["value"].lower()]
    incidents = list(_incidents(body, engine))
    if overall_is_failure is None:
        return incidents
    is_explained = any(incident.failure or not overall_is_failure for incident in incidents)
    return (
        incidents
        if is_explained
        else [*incidents, Incident(Part(), "Overall Health", overall_is_failure, "")]
    )


def _incidents(body: Json, engine: Hostengine) -> Iterator[Incident]:
    for kind, group in body.items():
        for number, entity in group.get("children", {}).items():
            part = engine.gpus.get(int(number)) if kind == "GPU" else None
            # DCGM files what concerns the whole node, such as IMEX, under the kind "None".
            where = "" if part or kind == "None" else f"{kind} {number}: "
            for system, entry in entity["children"]["Errors"]["children"].items():
                if (failure := _IS_FAILURE[entry["value"].lower()]) is not None:
                    yield Incident(
                        part or Part(), system, failure, " ".join(entry.get("overflow", ())), where
                    )


def judge_saved_health(text: str, settings: DcgmSettings, xids: Mapping[int, Action]) -> list[Finding]:
    """Judges saved output of `dcgmi health`. The complete reports count, even if a later one is cut short."""
    incidents: list[Incident] = []
    unreadable = None
    try:
        incidents.extend(_parse_reports(text, Hostengine("", {})))
    except DcgmUnavailable as error:
        unreadable = error
    return judge_health(HealthReading(tuple(incidents), unreadable), settings, xids)


def judge_health(
    reading: HealthReading, settings: DcgmSettings, xids: Mapping[int, Action] = {}
) -> list[Finding]:
    """Returns the distinct findings in a reading. `xids` has the site's overrides of the policy on Xids."""
    findings = [
        _judge_incident(incident, meaning, words, settings, xids)
        for incident in reading.incidents
        for meaning, words in meanings(incident.text)
    ]
    if error := reading.error:
        findings.append(
            Finding(
                code=error.code, verdict=Verdict.INCONCLUSIVE, message=str(error), condition=Condition.DCGM
            )
        )
    return list(dict.fromkeys(findings))


def _judge_incident(
    incident: Incident,
    meaning: KnownMessage | int | None,
    words: str,
    settings: DcgmSettings,
    xids: Mapping[int, Action],
) -> Finding:
    """Judges one sentence of an incident. `meaning` is an Xid, a known message, or None if unknown."""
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
