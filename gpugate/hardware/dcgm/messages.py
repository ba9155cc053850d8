"""Recognises the sentences in DCGM's reports.

A health report has no error ids, so an error can be identified only by its words. The table `KNOWN` also
generates a page of the manual.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpugate.api.findings import Remedy
from gpugate.hardware.kernel_log.policy import FALLEN_OFF_BUS


@dataclass(frozen=True)
class KnownMessage:
    """A sentence that DCGM prints, and what it means for the node."""

    error: int | None  # DCGM's error id, by which the Helm value `dcgm.errors` can override this entry
    meaning: str
    remedy: Remedy | None  # None: it is no fault, even where DCGM calls it a failure
    pattern: str  # in lower case and with no punctuation, since dcgmi drops some when it wraps a line


KNOWN = (
    KnownMessage(3, "too many PCIe replays", Remedy.REBOOT, "pcie replays per minute"),
    KnownMessage(
        4,
        "a double-bit ECC error",
        Remedy.RESET,
        r"volatile double bit ecc|detected [1-9]\d* ecc dbe volatile",
    ),
    KnownMessage(7, "too many retired pages", Remedy.REPLACE, "or more retired pages"),
    KnownMessage(
        8, "too many pages retired for double-bit errors", Remedy.REPLACE, "retired pages due to dbes"
    ),
    KnownMessage(9, "a corrupt InfoROM", Remedy.REPLACE, "corrupt inforom"),
    KnownMessage(10, "a thermal slowdown", Remedy.WAIT, "due to thermal violation"),
    KnownMessage(15, "a fatal NVSwitch error", Remedy.REBOOT, "detected fatal (?:errors on )?nvswitch"),
    KnownMessage(52, "faulty memory", Remedy.REPLACE, "faulty memory elements"),
    KnownMessage(70, "over 100 NVLink errors a second", Remedy.RESET, "errors found occurr?ing per second"),
    # Error 71 has several meanings, which only the counter's name tells apart. Each of these patterns runs to
    # the end of the sentence, so that the last and most general one does not match it as well.
    KnownMessage(
        71,
        "an NVLink has failed to recover, and was declared down",
        Remedy.RESET,
        r"link recovery failed events counter .{0,60}?should be 0",
    ),
    KnownMessage(
        71,
        "an NVLink has had an error, or has recovered, at some time since the driver loaded",
        None,
        r"(?:datalink layer \w+ error|link recovery successful events) counter .{0,60}?should be 0",
    ),
    KnownMessage(
        71,
        "NVLink replays or CRC errors, which the link corrects; the agent judges their rate itself",
        None,
        r"nvlink (?:replay|flit crc|data crc) error .{0,60}?should be 0",
    ),
    # One error is enough for DCGM. If they keep coming, the agent's own watch of the links asks for a reset.
    KnownMessage(71, "other new NVLink errors, such as a recovery", Remedy.WAIT, "nvlink should be 0"),
    KnownMessage(80, "a row could not be remapped", Remedy.REPLACE, "row remapping failed"),
    KnownMessage(
        83, "a page waits to be retired after a double-bit error", Remedy.RESET, "together with a dbe"
    ),
    KnownMessage(85, "a row waits to be remapped", Remedy.RESET, "row remappings are pending"),
    KnownMessage(118, "too many SRAM errors", Remedy.REPLACE, "sram threshold count exceeded"),
    KnownMessage(123, "the GPU could not join the fabric", Remedy.RESET, "fabric state is failed"),
    KnownMessage(125, "the driver asks for a reset", Remedy.RESET, r"action \d+ gpu reset"),
    KnownMessage(126, "the driver asks for a reboot", Remedy.REBOOT, r"action \d+ node reboot"),
    KnownMessage(128, "the driver asks for a drain and a reset", Remedy.RESET, r"action \d+ drain and reset"),
    KnownMessage(
        None,
        "the fabric is unhealthy, degraded or misconfigured",
        Remedy.RESET,
        "route unhealthy|bandwidth degraded|incorrect configuration",
    ),
    KnownMessage(None, "a fatal error of a ConnectX adapter", Remedy.REBOOT, "uncorrectable fatal errors"),
    KnownMessage(5, "corrected memory errors", None, "single bit ecc"),
    KnownMessage(
        6, "a page waits to be retired; gpugate judges that through NVML", None, "pending retired page"
    ),
    KnownMessage(11, "the power cannot be read", None, "read the power usage"),
    KnownMessage(12, "power capping", None, "due to power violation"),
    KnownMessage(13, "some NVLink errors; the agent judges their rate itself", None, "nvlink which exceeds"),
    KnownMessage(14, "an NVLink is down, as on a card with no bridge", None, r"link \d+ is currently down"),
    KnownMessage(16, "a non-fatal NVSwitch error", None, "nonfatal errors on nvswitch"),
    KnownMessage(17, "an NVSwitch port is down, as unused ones are", None, r"port \d+ is currently down"),
    KnownMessage(69, "more incidents than DCGM can list", None, "up to four errors per system"),
    KnownMessage(119, "corrected NVLink bit errors", None, "detected effective ber"),
    KnownMessage(
        121, "NVLink symbol errors; the agent judges their rate itself", None, "detected symbol ber"
    ),
    KnownMessage(122, "IMEX is not running, as on most healthy nodes", None, r"imex \w+ status is"),
    KnownMessage(
        123,
        "the fabric has not come up yet; the agent gives it time",
        None,
        "fabric state is (?:not started|in progress|unrecognized|nvmltooold|unknown)",
    ),
    KnownMessage(127, "the driver drains peer-to-peer traffic", None, r"action \d+ drain p2p"),
    KnownMessage(131, "a memory error was contained to one application", None, "had a contained error"),
    KnownMessage(
        132, "many rows have been remapped; gpugate judges that through NVML", None, "row remap limit"
    ),
    KnownMessage(None, "the fabric is recovering", None, "route recovery|access timeout recovery"),
)

_XID = r"\bxid (?P<xid>\d{1,5})\b|has fallen off the bus"
# One pattern for an Xid and for all known messages. The group `k7` matches `KNOWN[7]`.
_KNOWN_GROUPS = "|".join(f"(?P<k{index}>{known.pattern})" for index, known in enumerate(KNOWN))
_ANY_KNOWN = re.compile(f"(?P<cause>triggered by )?(?:{_XID})|{_KNOWN_GROUPS}")
# dcgmi joins the incidents of one system with ", ", and may cut the line at that very comma.
_INCIDENT_SEPARATOR = re.compile(r"(?:,\s+|(?<=\.)\s{2,})(?!Clique ID|Health Mask|Run a field)(?=[A-Z0-9])")


def meanings(text: str) -> Iterator[tuple[KnownMessage | int | None, str]]:
    """Yields the meaning of each incident in a text, with the incident's own words.

    A meaning is a known message, the number of an Xid, or None for an incident that gpugate does not know.
    """
    for incident in _INCIDENT_SEPARATOR.split(text):
        found: list[KnownMessage | int] = []
        for match in _ANY_KNOWN.finditer(re.sub(r"[\W_]+", " ", incident.lower())):
            if (group := match.lastgroup or "").startswith("k"):
                found.append(KNOWN[int(group[1:])])
                continue
            if match["cause"]:  # the previous match only restates this Xid, so it is dropped
                del found[-1:]
            found.append(int(match["xid"] or FALLEN_OFF_BUS))
        for meaning in dict.fromkeys(found) or (None,):
            yield meaning, incident
