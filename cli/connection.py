"""How an operator's command connects to the cluster."""

from gpugate.kube.client import Api


def connect(kubeconfig: str | None, context: str | None) -> Api:
    """Returns a client that waits when the API server throttles it, so that no command is left half done."""
    api = Api.connect(kubeconfig, context)
    api.waits_if_throttled = True
    return api
