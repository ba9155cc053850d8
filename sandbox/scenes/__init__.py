"""The demo's scenes. Each module of this package lists its own in `SCENES`."""

import importlib
import pkgutil

from gpugate.util.errors import InputError
from sandbox.stage import Scene

TOUR = ("hot-gpu", "xid-reboot", "xid-under-job")


def all_scenes() -> list[Scene]:
    """Returns every scene, with those of `gate.py` first."""
    modules = sorted(
        (found.name for found in pkgutil.iter_modules(__path__)), key=lambda name: name != "gate"
    )
    return [scene for name in modules for scene in importlib.import_module(f"{__name__}.{name}").SCENES]


def choose(name: str | None) -> list[Scene]:
    """Returns the scene of that name, every scene for `all`, or the short tour for no name."""
    scenes = all_scenes()
    if chosen := [scene for scene in scenes if scene.name in ([name] if name else TOUR) or name == "all"]:
        return chosen
    raise InputError(f"there is no scene {name!r}; choose `all`, or one of:{listing(scenes)}")


def listing(scenes: list[Scene]) -> str:
    return "".join(f"\n  {scene.name:<21}{scene.title}" for scene in scenes)
