"""Faults that can be injected by name. Each module of this package lists its own in `FAULTS`."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from gpugate.util.errors import InputError
from sandbox.hardware.machine import Machine


@dataclass(frozen=True)
class Fault:
    """A fault with a name. `inject` and `clear` take the machine and the index of a GPU or a port."""

    name: str
    summary: str
    inject: Callable[[Machine, int], None]
    clear: Callable[[Machine, int], None]


@cache
def all_faults() -> dict[str, Fault]:
    modules = [
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    ]
    return {fault.name: fault for module in modules for fault in module.FAULTS}


def fault(name: str) -> Fault:
    if name not in all_faults():
        raise InputError(f"there is no fault {name!r}; choose from: {', '.join(sorted(all_faults()))}")
    return all_faults()[name]
