"""The values that say how gpugate's own pods run.

These are `controller`, `webhook`, `runner`, `networkPolicy` and `prepull`. The agent's are in `agent.py`.
"""

from typing import Literal

from gpugate.api.record import Json
from gpugate.config.base import DAY, Duration, Section, Workload, setting


class ControllerSettings(Workload):
    """The values under `controller`."""

    replicas: int = setting(
        2, "The number of controller pods. One is elected as the leader, and the others stand by.", ge=1
    )
    lease_duration: Duration = setting(
        15.0, "How long a standby waits for a silent leader before it takes over.", gt=1
    )
    agent_timeout: Duration = setting(
        900.0,
        "If an agent sends no heartbeat for this long, its node's healthy conditions become Unknown.",
        gt=0,
    )
    uninstall_hook: bool = setting(
        True, "Run a hook at `helm uninstall` that removes gpugate's holds from the nodes."
    )
    resources: Json = setting(
        {"requests": {"cpu": "20m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}},
        "The resource requests and limits of the container.",
    )


class TlsSettings(Section):
    """The values under `webhook.tls`."""

    source: Literal["gpugate", "certManager", "secret"] = setting(
        "gpugate",
        "Who provides the certificate: gpugate itself (`gpugate`), cert-manager (`certManager`) or you "
        "(`secret`).",
    )
    secret_name: str = setting(
        "gpugate-webhook-tls", "The name of the Secret that has tls.crt, tls.key and ca.crt.", min_length=1
    )
    validity: Duration = setting(
        365 * DAY,
        "How long gpugate's own CA and certificate are valid. Both are renewed after two thirds of this "
        "time.",
        ge=15,
    )
    issuer_ref: Json = setting(
        {},
        "The cert-manager issuer of the certificate. If this is empty, the chart adds a self-signed issuer.",
    )


class WebhookSettings(Workload):
    """The values under `webhook`."""

    replicas: int = setting(2, "The number of webhook pods.", ge=1)
    workers: int = setting(2, "The number of worker processes in each pod.", ge=1, le=64)
    failure_policy: Literal["Ignore", "Fail"] = setting(
        "Ignore",
        "What happens to a new GPU pod when no replica answers. With `Ignore`, it is admitted without "
        "checks. With `Fail`, it is refused.",
    )
    timeout_seconds: int = setting(
        5, "How many seconds the API server waits for the webhook's answer.", ge=2, le=30
    )
    port: int = setting(
        8443, "The port on which the pods listen. The API server must be able to reach it.", ge=1024, le=65535
    )
    tls: TlsSettings = setting(TlsSettings, "The webhook's serving certificate.")
    resources: Json = setting(
        {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}},
        "The resource requests and limits of the container.",
    )


class RunnerSettings(Section):
    """The values under `runner`."""

    enabled: bool = setting(
        True,
        "Run the runner on every node that has an agent. Without the runner, the checks run inside each pod.",
    )
    kubelet_root: str = setting(
        "", "The kubelet's root folder. Set this only if it differs from those of kubeadm, k0s and MicroK8s."
    )
    resources: Json = setting(
        {"requests": {"cpu": "100m", "memory": "96Mi"}},
        "The resource requests and limits of the runner's pod, which its checks share. Each check also has "
        "a memory limit of its own. When the checks compete with Burstable pods, they have the weight of "
        "one CPU for each GPU. When they compete with Guaranteed pods, only a larger CPU request helps.",
    )
    topology_file: str = setting(
        "",
        "The path of NCCL's topology file on the nodes. If this is empty or a node lacks the file, the "
        "checks use the file that the node's /etc/nccl.conf names, or the file of nvidia-topologyd.",
        pattern=r"^(/.*)?$",
    )


_MONITORING_NAMESPACES = """
    monitoring prometheus observability kube-prometheus-stack kube-system cattle-monitoring-system gmp-system
    gke-gmp-system openshift-monitoring openshift-user-workload-monitoring
"""
_MONITORING = {
    "key": "kubernetes.io/metadata.name",
    "operator": "In",
    "values": _MONITORING_NAMESPACES.split(),
}


class NetworkPolicy(Section):
    """The values under `networkPolicy`."""

    enabled: bool = setting(True, "Create a NetworkPolicy for each of gpugate's services.")
    metrics_from: list[Json] = setting(
        [{"podSelector": {}}, {"namespaceSelector": {"matchExpressions": [_MONITORING]}}],
        "The NetworkPolicy peers that may read the metrics. By default, these are gpugate's own namespace "
        "and the usual namespaces of monitoring systems.",
    )
    webhook_from: list[Json] = setting(
        [],
        "The NetworkPolicy peers that may call the webhook. They must include every API server. If this is "
        "empty, anyone may call it.",
    )
    egress: list[Json] = setting(
        [],
        "The egress rules of the services. They must allow the API server, DNS and DCGM. If this is empty, "
        "egress is not limited.",
    )


class Prepull(Section):
    """The values under `prepull`."""

    enabled: bool = setting(
        False,
        "Run a DaemonSet that keeps the `checks` image on every node that has an agent. This has an effect "
        "only with `runner.enabled: false`, because the runner does the same.",
    )
    resources: Json = setting(
        {"requests": {"cpu": "1m", "memory": "8Mi"}, "limits": {"memory": "32Mi"}},
        "The resource requests and limits of the container, which only sleeps.",
    )
