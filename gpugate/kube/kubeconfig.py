"""Reads a kubeconfig as kubectl does. The `kubernetes` package does most of it, and this adds the rest.

Only commands use it. A service in a pod uses its service account, and never imports this module.
"""

import ipaddress
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import quote, urlsplit

from kubernetes.client import Configuration
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger
from requests.utils import get_environ_proxies, select_proxy

from gpugate.api.record import Json
from gpugate.util.errors import GpugateError, InputError

# A filter on the root logger sees the errors of every thread, so only one plugin may run at a time.
_PLUGIN_LOCK = threading.Lock()


class Kubeconfig:
    """One context of a kubeconfig: its server, credentials, proxy, impersonation and namespace."""

    def __init__(self, path: str, context: str | None) -> None:
        self.loaded = Configuration()
        try:
            if (merged := KubeConfigMerger(path).config) is None:
                raise InputError(f"cannot use the kubeconfig {path}: there is no such file")
            loader = KubeConfigLoader(merged, active_context=context, config_base_path=None)
            with _plugin_errors_raised():
                loader.load_and_set(self.loaded)
            chosen = loader.current_context["context"]
            cluster = merged["clusters"].get_with_name(chosen["cluster"])["cluster"].value
            user = merged.safe_get("users") and merged["users"].get_with_name(chosen.get("user"), safe=True)
            self.impersonation = list(_impersonation(user.safe_get("user") or {})) if user else []
            self.proxy: str | None = cluster.get("proxy-url") or _proxy_of_environment(self.loaded.host)
        except GpugateError:
            raise
        except Exception as error:  # the loader lets YAML, key and type errors through
            raise InputError(f"cannot use the kubeconfig {path}: {error}") from error
        self.namespace: str = chosen.get("namespace", "default")

    def authorization(self) -> str | None:
        """Returns the Authorization header. It runs the credential plugin again if the token has expired."""
        with _plugin_errors_raised():
            return next((item["value"] for item in self.loaded.auth_settings().values()), None)


@contextmanager
def _plugin_errors_raised() -> Iterator[None]:
    """Raises an error if a credential plugin fails.

    The package only logs that failure, and the call would then go out with no valid credentials.
    """
    errors: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        if record.module == "kube_config" and record.levelno >= logging.ERROR:
            errors.append(record.getMessage())
            return False
        return True

    with _PLUGIN_LOCK:
        logging.root.addFilter(collect)
        try:
            yield
        finally:
            logging.root.removeFilter(collect)
    if errors:
        raise GpugateError(f"the kubeconfig's credential plugin failed: {errors[0]}")


def _impersonation(user: Json) -> Iterator[tuple[str, str]]:
    """Yields the headers for the kubeconfig's `as` settings."""
    for key, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if user.get(key):
            yield header, str(user[key])
    yield from (("Impersonate-Group", str(group)) for group in user.get("as-groups") or ())
    for key, values in (user.get("as-user-extra") or {}).items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", str(value)) for value in values)


def _proxy_of_environment(url: str) -> str | None:
    """Returns the proxy from the environment. Like kubectl, it skips loopback and ranges in NO_PROXY."""
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return None
    proxy: str | None = select_proxy(url, get_environ_proxies(url))
    return proxy
