"""Reads from a pod's spec whether its program has a rendezvous, that is, connects to peers on other nodes."""

import re
from collections.abc import Iterator

from gpugate.api.record import Json

# The settings of torchrun, DeepSpeed, Accelerate, JAX and SGLang. Each can be a flag or a variable.
_NODE_COUNTS = ("nnodes", "num_nodes", "num_machines")
_ADDRESSES = ("master_addr", "rdzv_endpoint", "main_process_ip", "coordinator_address", "dist_init_addr")
_NAME = "|".join((*_NODE_COUNTS, *_ADDRESSES)).replace("_", "[-_]")
_SETTING = re.compile(
    rf"""(?<![^\s;"'])(?:--(?P<flag>{_NAME})[= ]|(?:pet_|jax_)?(?P<variable>{_NAME})=)"""
    r"""["']?(?P<value>[^\s;"']+)""",
    re.IGNORECASE,
)
_REFERENCE = re.compile(r"\$[({]?(\w+)[)}]?")
_NODE_COUNT = re.compile(r"(?:\d+:)?(\d{1,6})")  # an elastic job gives a range
# Prefixes of addresses that show no other node. A value that starts with `$` or a backtick is known only when
# the program runs.
_LOCAL_OR_UNKNOWN = ("localhost", "127.", "0.0.0.0", "[::", ":", "$", "`")


def shows_rendezvous(spec: Json) -> bool:
    """Says whether any container is configured for several nodes, or with the address of a remote peer."""
    return any(map(_meets_others, spec["containers"]))


def _meets_others(container: Json) -> bool:
    """Says whether a container's command or variables name several nodes, or a remote address."""
    command = " ".join((*container.get("command", ()), *container.get("args", ())))
    if "--standalone" in command.split():
        return False
    variables = {entry["name"]: entry["value"] for entry in container.get("env", ()) if "value" in entry}
    settings = dict(_settings(command, variables))
    counts = [
        int(found[1]) for key in _NODE_COUNTS if (found := _NODE_COUNT.fullmatch(settings.get(key, "")))
    ]
    if counts:
        return max(counts) > 1
    return any(settings.get(key) and not settings[key].startswith(_LOCAL_OR_UNKNOWN) for key in _ADDRESSES)


def _settings(command: str, variables: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yields each setting's name and value. The command's settings come last, as they override variables."""
    for text in (*(f"{name}={value}" for name, value in variables.items()), command):
        for found in _SETTING.finditer(text):
            value = found["value"]
            if reference := _REFERENCE.match(value):
                value = variables.get(reference[1], value)
            yield (found["flag"] or found["variable"]).lower().replace("-", "_"), value
