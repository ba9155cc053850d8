"""What the sentences in DCGM's reports mean. A health report has no error ids, so only its words tell."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpugate.api.findings import Remedy
from gpugate.hardware.kernel_log.policy import FALLEN_OFF_BUS


@dataclass(frozen=True)
class Known:
    error: int | None  # DCGM's id, by which `dcgm.errors` overrides it
    meaning: str
    remedy: Remedy | None  # None: it is no fault, even where DCGM calls it a failure
    pattern: str  # in lower case with no punctuation, since dcgmi drops some where it cuts a line


KNOWN = (
    Known(3, "too many PCIe replays", Remedy.REBOOT, "pcie replays per minute"),
    Known(
        4,
        "a double-bit ECC error",
        Remedy.RESET,
        r"volatile double bit ecc|detected [1-9]\d* ecc dbe volatile",
    ),
    Known(7, "too many retired pages", Remedy.REPLACE, "or more retired pages"),
    Known(8, "too many pages retired for double-bit errors", Remedy.REPLACE, "retired pages due to dbes"),
    Known(9, "a corrupt InfoROM", Remedy.REPLACE, "corrupt inforom"),
    Known(10, "a thermal slowdown", Remedy.WAIT, "due to thermal violation"),
    Known(15, "a fatal NVSwitch error", Remedy.REBOOT, "detected fatal (?:errors on )?nvswitch"),
    Known(52, "faulty memory", Remedy.REPLACE, "faulty memory elements"),
    Known(70, "over 100 NVLink errors a second", Remedy.RESET, "errors found occurr?ing per second"),
    # Error 71 has several meanings, which only the counter's name tells apart. Each of these patterns runs to
    # the end of the sentence, so that the last and most general one does not match it as well.
    Known(
        71,
        "an NVLink has failed to recover, and was declared down",
        Remedy.RESET,
        r"link recovery failed events counter .{0,60}?should be 0",
    ),
    Known(
        71,
        "an NVLink has had an error, or has recovered, at some time since the driver loaded",
        None,
        r"(?:datalink layer \w+ error|link recovery successful events) counter .{0,60}?should be 0",
    ),
    Known(
        71,
        "NVLink replays or CRC errors, which the link corrects; the agent judges their rate itself",
        None,
        r"nvlink (?:replay|flit crc|data crc) error .{0,60}?should be 0",
    ),
    # One error is enough for DCGM. If they keep coming, the agent's own watch of the links asks for a reset.
    Known(71, "other new NVLink errors, such as a recovery", Remedy.WAIT, "nvlink should be 0"),
    Known(80, "a row could not be remapped", Remedy.REPLACE, "row remapping failed"),
    Known(83, "a page waits to be retired after a double-bit error", Remedy.RESET, "together with a dbe"),
    Known(85, "a row waits to be remapped", Remedy.RESET, "row remappings are pending"),
    Known(118, "too many SRAM errors", Remedy.REPLACE, "sram threshold count exceeded"),
    Known(123, "the GPU could not join the fabric", Remedy.RESET, "fabric state is failed"),
    Known(125, "the driver asks for a reset", Remedy.RESET, r"action \d+ gpu reset"),
    Known(126, "the driver asks for a reboot", Remedy.REBOOT, r"action \d+ node reboot"),
    Known(128, "the driver asks for a drain and a reset", Remedy.RESET, r"action \d+ drain and reset"),
    Known(
        None,
        "the fabric is unhealthy, degraded or misconfigured",
        Remedy.RESET,
        "route unhealthy|bandwidth degraded|incorrect configuration",
    ),
    Known(None, "a fatal error of a ConnectX adapter", Remedy.REBOOT, "uncorrectable fatal errors"),
    Known(5, "corrected memory errors", None, "single bit ecc"),
    Known(6, "a page waits to be retired; NVML's own state decides", None, "pending retired page"),
    Known(11, "the power cannot be read", None, "read the power usage"),
    Known(12, "power capping", None, "due to power violation"),
    Known(13, "some NVLink errors; the agent judges their rate itself", None, "nvlink which exceeds"),
    Known(14, "an NVLink is down, as on a card with no bridge", None, r"link \d+ is currently down"),
    Known(16, "a non-fatal NVSwitch error", None, "nonfatal errors on nvswitch"),
    Known(17, "an NVSwitch port is down, as unused ones are", None, r"port \d+ is currently down"),
    Known(69, "more incidents than DCGM can list", None, "up to four errors per system"),
    Known(119, "corrected NVLink bit errors", None, "detected effective ber"),
    Known(121, "NVLink symbol errors; the agent judges their rate itself", None, "detected symbol ber"),
    Known(122, "IMEX is not running, as on most sound nodes", None, r"imex \w+ status is"),
    Known(
        123,
        "the fabric has not come up yet; the agent gives it time",
        None,
        "fabric state is (?:not started|in progress|unrecognized|nvmltooold|unknown)",
    ),
    Known(127, "the driver drains peer-to-peer traffic", None, r"action \d+ drain p2p"),
    Known(131, "a memory error was contained to one application", None, "had a contained error"),
    Known(132, "many rows have been remapped; NVML's own state decides", None, "row remap limit"),
    Known(None, "the fabric is recovering", None, "route recovery|access timeout recovery"),
)

_XID = r"\bxid (?P<xid>\d{1,5})\b|has fallen off the bus"
_WORDS = re.compile(
    "|".join(
        [f"(?P<cause>triggered by )?(?:{_XID})", *(f"(?P<k{n}>{k.pattern})" for n, k in enumerate(KNOWN))]
    )
)
# dcgmi joins the incidents of one system with ", ", and may cut the line at that very comma.
_BETWEEN = re.compile(r"(?:,\s+|(?<=\.)\s{2,})(?!Clique ID|Health Mask|Run a field)(?=[A-Z0-9])")


def meanings(text: str) -> Iterator[tuple[Known | int | None, str]]:
    """What each incident in the text is, with its own words. A number is an Xid, and None is unknown."""
    for incident in _BETWEEN.split(text):
        found: list[Known | int] = []
        for match in _WORDS.finditer(re.sub(r"[\W_]+", " ", incident.lower())):
            if (group := match.lastgroup or "").startswith("k"):
                found.append(KNOWN[int(group[1:])])
                continue
            if match["cause"]:  # the sentence before it only restates the Xid
                del found[-1:]
            found.append(int(match["xid"] or FALLEN_OFF_BUS))
        for meaning in dict.fromkeys(found) or (None,):
            yield meaning, incident
