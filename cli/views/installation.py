"""Reads what gpugate keeps in its own namespace: its settings, its version and the controller's Lease."""

from collections.abc import Callable
from typing import TypeVar

from gpugate import __version__
from gpugate.api.names import LEASE
from gpugate.api.record import Json
from gpugate.config.loading import check_values, load_values
from gpugate.config.root import Settings
from gpugate.kube.client import Api, ApiError, namespaced
from gpugate.kube.election import Term, read_term
from gpugate.util.errors import GpugateError, InputError

T = TypeVar("T")

FORBIDDEN = 403
INSTALL_CRDS = "run `helm upgrade` with the chart of this release, which installs and updates the CRDs"
_SOURCE = "the ConfigMap gpugate-settings"


def _config_map(api: Api, namespace: str) -> Json:
    """Returns the ConfigMap with the settings. Raises an error if gpugate is not in the namespace."""
    found = api.find(namespaced(namespace, "configmaps", "gpugate-settings"))
    if found is None:
        raise InputError(
            f"gpugate is not installed in the namespace {namespace!r}; name its namespace with -n"
        )
    return found


def _version_of(config_map: Json) -> str:
    return str(config_map["metadata"].get("labels", {}).get("app.kubernetes.io/version", "unknown"))


def chart_version(api: Api, namespace: str) -> str:
    """Returns the version of gpugate that the chart has installed."""
    return _version_of(_config_map(api, namespace))


def installed_settings(api: Api, namespace: str) -> Settings:
    """Returns the settings of the installed chart.

    If they cannot be parsed, the error names the versions of this command and of the chart, which may differ.
    """
    found = _config_map(api, namespace)
    try:
        return parse_known_settings(found.get("data", {}).get("values.yaml", ""))
    except InputError as error:
        chart = _version_of(found)
        raise GpugateError(f"{error} (this command is version {__version__}, the chart {chart})") from error


def parse_known_settings(text: str) -> Settings:
    """Parses the settings, and ignores the keys and names that this version does not know.

    The command on a laptop is often older or newer than the chart.
    """
    return check_values(load_values(text, source=_SOURCE), source=_SOURCE, rules=(), unknown="ignore")


def controller_term(api: Api, namespace: str) -> Term:
    """Returns what the Lease says about the leading controller. It is empty if there is no Lease."""
    lease = api.find(namespaced(namespace, "leases", LEASE, group="coordination.k8s.io/v1"))
    return read_term(lease or {})


def if_allowed(read: Callable[[], T]) -> T | None:
    """Returns what `read` returns, or None if the API server forbids the request.

    Use this for optional details that need rights which the user may not have.
    """
    try:
        return read()
    except ApiError as error:
        if error.status != FORBIDDEN:
            raise
        return None
