"""Finds the settings with which a run of nccl-tests was kept from using NVLink at its full speed.

Only a setting counts. NCCL also falls back to shared memory or the network when NVLink is broken, so the
transport that its log names excuses nothing.
"""

import re
from collections.abc import Iterable

# NCCL's own log, with NCCL_DEBUG=INFO.
_LOGGED = re.compile(r"\b(NCCL_[A-Z0-9_]{1,40}) set by environment to ([\w^,;:-]{1,80})")
# A command that was saved with its output.
_ASSIGNED = re.compile(r"\b(NCCL_[A-Z0-9_]{1,40})=[\"']?([\w^,;:-]{1,80})")
# NCCL itself picks 16 channels or more on the boards that have a minimum bandwidth.
_MIN_CHANNELS = 16


def logged_restrictions(lines: Iterable[str]) -> list[str]:
    """Returns the restrictions that NCCL says it has read, each as `NAME=value`."""
    return _restrictions(_LOGGED, lines)


def assigned_restrictions(lines: Iterable[str]) -> list[str]:
    """Returns the restrictions that a command line sets, each as `NAME=value`."""
    return _restrictions(_ASSIGNED, lines)


def _restrictions(pattern: re.Pattern[str], lines: Iterable[str]) -> list[str]:
    settings = dict.fromkeys(setting for line in lines for setting in pattern.findall(line))
    return [f"{name}={value}" for name, value in settings if _restricts(name, value.lower())]


def _restricts(name: str, value: str) -> bool:
    """Says whether a setting keeps NCCL from NVLink's full speed.

    The minimum bandwidths allow for a ring without NVLS, so turning off only NVLS or shared memory does not
    count.
    """
    match name:
        case "NCCL_P2P_DISABLE":
            return value == "1"
        case "NCCL_P2P_LEVEL":
            return value in ("loc", "0")
        case "NCCL_MAX_NCHANNELS" | "NCCL_MAX_NRINGS" | "NCCL_MAX_CTAS":
            return value.isdecimal() and 0 < int(value) < _MIN_CHANNELS
        case "NCCL_ALGO":
            return not _allows(value, {"ring", "nvls"})
        case "NCCL_PROTO":
            return not _allows(value, {"simple", "ll128"})
    return False


def _allows(choices: str, fast: set[str]) -> bool:
    """Says whether a list such as `tree,ring`, or an exclusion such as `^ring`, leaves a fast choice."""
    parts = [part.rpartition(":") for part in choices.split(";")]
    # A later part can name a collective, as in `ring;allreduce:tree`.
    own = [listed for collective, _, listed in parts if collective in ("", "allreduce") and listed]
    if not own:
        return True
    named = set(own[-1].removeprefix("^").split(","))
    return bool(fast - named if own[-1].startswith("^") else fast & named)
