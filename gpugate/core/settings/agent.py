"""Settings of the agent."""

from gpugate.core.record import Json
from gpugate.core.settings.base import Workload, setting


class AgentSettings(Workload):
    resources: Json = setting(
        {"requests": {"cpu": "20m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}},
        "Resources of the container.",
    )
