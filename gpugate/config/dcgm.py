"""The values under `dcgm`, which the agent's watch and the `dcgm-diag` check share."""

from typing import Annotated

from pydantic import Field

from gpugate.api.findings import Remedy, Verdict
from gpugate.config.base import Duration, Section, setting

_HOST = r"(\{(node|engine)IP\}|\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9][A-Za-z0-9._-]{0,252})"
_PORT = "([0-9]{1,4}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"
Address = Annotated[str, Field(pattern=rf"^({_HOST}(:{_PORT})?|unix://[A-Za-z0-9._/-]+)$")]


class DcgmRule(Section):
    """How to judge one of DCGM's errors or health systems."""

    verdict: Verdict = setting(
        ..., "With `unhealthy`, the error is a fault. With `healthy`, it is only a warning."
    )
    remedy: Remedy = setting(Remedy.RESET, "The remedy that fixes the error, if it is a fault.")


class DcgmSettings(Section):
    """The values under `dcgm`."""

    addresses: list[Address] = setting(
        [
            "{engineIP}:5555",
            "nvidia-dcgm.gpu-operator.svc:5555",
            "nvidia-dcgm-dra.gpu-operator.svc:5555",
            "{nodeIP}:5555",
        ],
        "The addresses of DCGM's hostengine, which are tried in order. `{nodeIP}` stands for the node's "
        "address. `{engineIP}` stands for the address of the pod in which the agent finds `nv-hostengine` "
        "running.",
    )
    connect_timeout: Duration = setting(1.5, "How long each address gets to accept a connection.", gt=0)
    errors: dict[int, DcgmRule] = setting(
        {},
        'Overrides how gpugate judges a DCGM error, by the error\'s id, as in `"50": {verdict: unhealthy, '
        "remedy: reset}`.",
        json_schema_extra={"propertyNames": {"pattern": "^[0-9]+$"}},
    )
    health_systems: dict[str, DcgmRule] = setting(
        {},
        "Overrides how gpugate judges a failure of one of DCGM's health systems, as in `thermal: {verdict: "
        "healthy}`.",
    )
    health_warm_up: Duration = setting(
        60, "How long DCGM's health watches gather samples after they start, before their results count."
    )

    def with_engine(self, ip: str) -> "DcgmSettings":
        """Returns the settings with `{engineIP}` filled in, if the hostengine's address is known."""
        if not ip:
            return self
        addresses = [address.replace("{engineIP}", ip) for address in self.addresses]
        return self.model_copy(update={"addresses": addresses})
