"""Settings of the DCGM hostengine."""

from gpugate.core.settings.base import Section, setting


class DcgmSettings(Section):
    addresses: list[str] = setting(
        ["nvidia-dcgm.gpu-operator.svc:5555", "{nodeIP}:5555"],
        "Hostengine addresses, tried in order. `{nodeIP}` stands for the node's address.",
    )
