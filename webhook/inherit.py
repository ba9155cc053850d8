"""Selects the network settings, such as NCCL's variables, that a check copies from the pod's containers."""

import re
from collections.abc import Container

from gpugate.api.record import Json
from gpugate.config.resources import matches

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")  # `$(NAME)` in a value, or the escape `$$`
# The names reach the check in one variable, and Linux starts no program with a variable over 128 KiB.
_MAX_VARIABLES = _MAX_NAME = 256
_MOUNT_FIELDS = ("name", "mountPath", "subPath", "readOnly")


def inherited_env(holders: list[Json], globs: list[str]) -> list[Json]:
    """Returns the variables whose names match a glob, from `holders`, the containers that use the GPUs.

    If two containers set the same variable, the first container wins.
    """
    found: dict[str, Json] = {}
    for container in holders:
        own: dict[str, Json] = {}
        defined: set[str] = set()
        for variable in container.get("env") or ():
            name = variable["name"]
            # Skip a variable whose value refers to another variable that is not copied. The reference would
            # not be expanded in the check's container.
            if matches(name, globs) and not name.startswith("GPUGATE_") and len(name) <= _MAX_NAME:
                references = set(_REFERENCE.findall(str(variable.get("value", ""))))
                if (references & defined) <= own.keys():
                    own[name] = variable
            defined.add(name)
        found |= {name: variable for name, variable in own.items() if name not in found}
    return list(found.values())[:_MAX_VARIABLES]


def inherited_mounts(spec: Json, holders: list[Json], globs: list[str], taken: Container[str]) -> list[Json]:
    """Returns the containers' mounts of volumes whose names match a glob.

    It leaves out volumes with a service-account token, and mounts at the paths in `taken`.
    """
    if not globs:
        return []
    allowed = {
        volume["name"]
        for volume in spec.get("volumes") or ()
        if matches(volume["name"], globs) and not _has_token(volume)
    }
    found: dict[str, Json] = {}
    for container in holders:
        for mount in container.get("volumeMounts") or ():
            path = mount["mountPath"].rstrip("/")
            if mount["name"] in allowed and path not in taken and "subPathExpr" not in mount:
                found.setdefault(path, {key: mount[key] for key in _MOUNT_FIELDS if key in mount})
    return list(found.values())


def _has_token(volume: Json) -> bool:
    sources = (volume.get("projected") or {}).get("sources") or ()
    return any("serviceAccountToken" in source for source in sources)
