"""The connections to the API server: TLS as Kubernetes' own clients verify it, and proxies."""

import socket
import ssl
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3.connection import HTTPConnection
from urllib3.util import create_urllib3_context, make_headers, parse_url

from gpugate.util.errors import InputError

# A watch only reads, so it would never notice that the server's machine is gone. With these options, the
# kernel ends such a connection after 45 s, as client-go does with its pings. macOS lacks TCP_KEEPIDLE.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
_SOCKET_OPTIONS = [
    *HTTPConnection.default_socket_options,
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), n)
        for name, n in _KEEPALIVE.items()
        if hasattr(socket, name)
    ),
]


def connection_pool(proxy: str | None, **tls: Any) -> urllib3.PoolManager:
    """Returns a pool in which each connection has a TLS context of its own.

    urllib3 changes the context whenever it connects. OpenSSL corrupts the heap if another thread is in a
    handshake with that context meanwhile, as many are when the API server comes back. urllib3 has no option
    for this, so the pool's class is extended. See https://github.com/urllib3/urllib3/issues/3155.
    """
    manager = _manager(proxy, {"maxsize": 32, "retries": False, "socket_options": _SOCKET_OPTIONS, **tls})
    pool: Any = manager.pool_classes_by_scheme["https"]

    def connection(**options: Any) -> object:
        return pool.ConnectionCls(**options, ssl_context=_context(tls))

    own = type(pool.__name__, (pool,), {"ConnectionCls": staticmethod(connection)})
    manager.pool_classes_by_scheme = {**manager.pool_classes_by_scheme, "https": own}
    return manager


def _context(tls: dict[str, Any]) -> ssl.SSLContext:
    verifies = tls.get("cert_reqs") != "CERT_NONE"
    context = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if verifies else ssl.CERT_NONE)
    # From Python 3.13 on, this flag refuses certificates with no key identifiers, as older EKS clusters have.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if verifies and not tls.get("ca_certs"):
        context.load_default_certs()
    return context


def _manager(proxy: str | None, options: dict[str, Any]) -> urllib3.PoolManager:
    if not proxy:
        return urllib3.PoolManager(**options)
    try:
        url = parse_url(proxy if "://" in proxy else f"http://{proxy}")
        if url.scheme in ("socks5", "socks5h"):
            from urllib3.contrib.socks import SOCKSProxyManager

            # kubectl lets the proxy resolve the server's name.
            return SOCKSProxyManager(url._replace(scheme="socks5h").url, **options)
        headers = make_headers(proxy_basic_auth=unquote(url.auth)) if url.auth else None
        return urllib3.ProxyManager(url.url, proxy_headers=headers, **options)
    except urllib3.exceptions.HTTPError as error:  # its message could hold the proxy's password
        raise InputError("the proxy's address must be an http, https or socks5 URL") from error
