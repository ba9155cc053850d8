"""Settings of the mutation."""

from typing import Literal

from gpugate.core.settings.base import Section, setting


class InjectionSettings(Section):
    position: Literal["append", "prepend"] = setting(
        "append", "Whether the checks go after or before the pod's own init containers."
    )
