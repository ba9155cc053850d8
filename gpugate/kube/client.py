"""A Kubernetes API client that speaks plain JSON and gives every call a time-out.

The official `kubernetes` package is used only to read kubeconfig files, so a service in a pod never imports
that package. Its typed models would cost far more memory on a large list.
"""

import json
import math
import os
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import urllib3

from gpugate import __version__
from gpugate.api.record import Json
from gpugate.kube.backoff import Backoff
from gpugate.kube.clock import ServerClock
from gpugate.kube.transport import connection_pool
from gpugate.util.errors import GpugateError
from gpugate.util.nesting import parse_json

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"

NODES = "/api/v1/nodes"
PODS = "/api/v1/pods"
NAMESPACES = "/api/v1/namespaces"
GPUNODES = "/apis/gpugate.io/v1alpha1/gpunodes"
MAINTENANCES = "/apis/gpugate.io/v1alpha1/gpumaintenances"
REQUESTS = "/apis/gpugate.io/v1alpha1/gpurequests"
HISTORIES = "/apis/gpugate.io/v1alpha1/gpuhistories"

CONFLICT = 409
TIMEOUT = 10.0  # seconds, as are all times in this module
# The number of objects in a page. Parsed pods are large, so the first page is small. In a long list each page
# costs the server more, so each page has `_GROWTH` more objects than the last.
_FIRST_PAGE, _LARGEST_PAGE, _GROWTH = 100, 500, 5
_PAGE_TIMEOUT = 60.0
_MAX_RETRIES = 10  # as in client-go
_TOKEN_SECONDS = 30  # how long a token is used before it is read again
_MAX_RETRY_AFTER = 60.0
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

Query = Mapping[str, str | int]
T = TypeVar("T")


def namespaced(namespace: str, resource: str, name: str = "", *, group: str = "") -> str:
    """Returns the path of a collection or an object. `group` is, for example, `apps/v1`."""
    root = f"/apis/{quote(group)}" if group else "/api/v1"
    path = f"{root}/namespaces/{quote(namespace, safe='')}/{resource}"
    return f"{path}/{quote(name, safe='')}" if name else path


def kubeconfig_path(given: str | Path | None) -> str:
    """Returns the kubeconfig that kubectl would read."""
    return str(given or os.environ.get("KUBECONFIG") or Path.home() / ".kube/config")


class ApiError(GpugateError):
    """A call to the API server has failed.

    `status` is the HTTP status, or 0 if no answer came. `retry_after` is the pause that the server asked for.
    """

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after

    @property
    def denied(self) -> bool:
        return self.status in (401, 403)

    @property
    def throttled(self) -> bool:
        """Whether the server asks to be called later. It has not acted, so even a write can be repeated."""
        return self.status == 429

    @property
    def expired(self) -> bool:
        """Whether the server cannot go on from the resourceVersion or the page that it was given."""
        # A version from the future, as after etcd was restored, gets a 504. So does a proxy's time-out.
        return self.status == 410 or (self.status == 504 and "Too large resource version" in str(self))

    @property
    def transient(self) -> bool:
        return not self.expired and (self.throttled or self.status == 0 or self.status >= 500)


def with_retries(
    call: Callable[[], T], *, when: Callable[[ApiError], bool] = lambda error: error.throttled
) -> T:
    """Repeats a call that was throttled, up to ten times, and never sooner than Retry-After asks."""
    backoff = Backoff(0.2, 5)
    for _ in range(_MAX_RETRIES):
        try:
            return call()
        except ApiError as error:
            if not when(error):
                raise
            time.sleep(backoff.pause(error.retry_after))
    return call()


class Api:
    """Calls the API server. It is safe to share among threads.

    Only the pages of a list are retried by default, because a service retries in its own loop, from fresh
    state. A command has no such loop, and sets `waits_if_throttled`.
    """

    def __init__(
        self,
        host: str,
        *,
        authorization: Callable[[], str | None],
        namespace: str = "default",
        proxy: str | None = None,
        headers: Sequence[tuple[str, str]] = (),
        **tls: Any,
    ) -> None:
        self.host = host.rstrip("/")
        self.namespace = namespace  # the pod's own, or the kubeconfig context's
        self.waits_if_throttled = False
        self._authorization = authorization
        self._header: str | None = None
        self._header_expires = -math.inf
        self._headers = [("User-Agent", f"gpugate/{__version__}"), *headers]
        self._pool = connection_pool(proxy, **tls)
        self._clock = ServerClock()

    @classmethod
    def connect(cls, kubeconfig: str | Path | None = None, context: str | None = None) -> "Api":
        """Connects as kubectl does: by the given file, $KUBECONFIG, the pod's account or ~/.kube/config."""
        kubeconfig = kubeconfig or os.environ.get("KUBECONFIG")
        if not kubeconfig and not context and (_SERVICE_ACCOUNT / "token").exists():
            return cls._in_cluster()
        return cls._from_kubeconfig(kubeconfig_path(kubeconfig), context)

    @classmethod
    def _in_cluster(cls) -> "Api":
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
        return cls(
            f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
            authorization=lambda: f"Bearer {(_SERVICE_ACCOUNT / 'token').read_text().strip()}",
            namespace=(_SERVICE_ACCOUNT / "namespace").read_text().strip(),
            ca_certs=str(_SERVICE_ACCOUNT / "ca.crt"),
        )

    @classmethod
    def _from_kubeconfig(cls, path: str, context: str | None) -> "Api":
        from gpugate.kube.kubeconfig import Kubeconfig

        kubeconfig = Kubeconfig(path, context)
        found = kubeconfig.loaded
        return cls(
            found.host,
            authorization=kubeconfig.authorization,
            namespace=kubeconfig.namespace,
            proxy=kubeconfig.proxy,
            headers=kubeconfig.impersonation,
            ca_certs=found.ssl_ca_cert,
            cert_file=found.cert_file,
            key_file=found.key_file,
            cert_reqs="CERT_REQUIRED" if found.verify_ssl else "CERT_NONE",
            server_hostname=found.tls_server_name,
        )

    def now(self) -> float:
        """Returns epoch seconds by the API server's clock.

        If that clock jumps, this one catches up slowly.
        """
        return self._clock.now()

    def clock_lag(self) -> float:
        """Returns how far the times that the API server stamps on objects are ahead of `now`."""
        return self._clock.lag()

    def get(self, path: str, query: Query | None = None, *, timeout: float = TIMEOUT) -> Json:
        return self.request("GET", path, query=query, timeout=timeout)

    def find(self, path: str, *, timeout: float = TIMEOUT) -> Json | None:
        """Returns the object, or None if it does not exist."""
        try:
            return self.get(path, timeout=timeout)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def create(self, path: str, body: Json, query: Query | None = None, *, timeout: float = TIMEOUT) -> Json:
        return self.request("POST", path, body, query=query, timeout=timeout)

    def replace(self, path: str, body: Json, *, timeout: float = TIMEOUT) -> Json:
        return self.request("PUT", path, body, timeout=timeout)

    def patch(self, path: str, body: object, kind: str = MERGE_PATCH, *, timeout: float = TIMEOUT) -> Json:
        return self.request("PATCH", path, body, content_type=kind, timeout=timeout)

    def delete(self, path: str, options: Json | None = None) -> None:
        """Deletes an object. It is no error if the object is already gone."""
        try:
            self.request("DELETE", path, options)
        except ApiError as error:
            if error.status != 404:
                raise

    def pages(self, path: str, query: Query | None = None) -> Iterator[Json]:
        """Yields a list a page at a time, so that a large one is never in memory at once.

        A page that fails with a transient error is asked for again. The first page is repeated only if it was
        throttled: nothing is lost yet, and a command should say at once that the server is down.
        """
        page_query = dict(query or {})
        for size in count(_FIRST_PAGE, _GROWTH):
            get = partial(self._page, path, {"limit": min(size, _LARGEST_PAGE), **page_query})
            if size == _FIRST_PAGE:
                page = with_retries(get)
            else:
                page = with_retries(get, when=lambda error: error.transient)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            page_query["continue"] = token

    def _page(self, path: str, query: Query) -> Json:
        return _parse(self._send_once("GET", path, query=query, timeout=_PAGE_TIMEOUT), f"GET {path}")

    def items(self, path: str, query: Query | None = None) -> Iterator[Json]:
        """Yields the objects of a collection, which it reads a page at a time."""
        for page in self.pages(path, query):
            yield from page.pop("items")

    def watch(
        self,
        path: str,
        query: Query | None = None,
        *,
        seconds: int = 300,
        opened: Callable[[], None] = lambda: None,
    ) -> Iterator[Json]:
        """Yields watch events, until the server ends the stream after `seconds`."""
        query = {**(query or {}), "watch": "1", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        response = self._send("GET", path, query=query, timeout=seconds + TIMEOUT, stream=True)
        try:
            opened()
            for line in response:
                event = parse_json(line)
                if event["type"] == "ERROR":
                    raise _error_of(event["object"])
                yield event
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise ApiError(0, f"the watch on {path} broke: {error}") from error
        finally:
            response.close()
            response.release_conn()

    def request(self, method: str, path: str, body: object = None, **options: Any) -> Json:
        return _parse(self._send(method, path, body, **options), f"{method} {path}")

    def text(self, path: str, query: Query | None = None) -> str:
        """Gets an answer that is not JSON, such as a log."""
        return self._send("GET", path, query=query).data.decode(errors="replace")

    def _send(self, method: str, path: str, body: object = None, **options: Any) -> urllib3.BaseHTTPResponse:
        send = partial(self._send_once, method, path, body, **options)
        return with_retries(send) if self.waits_if_throttled else send()

    def _send_once(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        content_type: str = "application/json",
        accept: str = "application/json, */*",
        timeout: float = TIMEOUT,
        stream: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        headers = urllib3.HTTPHeaderDict([("Accept", accept), ("Content-Type", content_type), *self._headers])
        try:
            if time.monotonic() > self._header_expires:  # the kubelet, or an exec plugin, renews the token
                self._header = self._authorization()
                self._header_expires = time.monotonic() + _TOKEN_SECONDS
            if self._header:
                headers["Authorization"] = self._header
            sent = time.monotonic()
            response = self._pool.request(
                method,
                self.host + path + (f"?{urlencode(query)}" if query else ""),
                body=_encode(body),
                headers=headers,
                timeout=urllib3.Timeout(connect=min(timeout, TIMEOUT), read=timeout),
                preload_content=not stream,
            )
            self._clock.observe(response.headers.get("Date"), time.monotonic() - sent)
            if response.status == 401:  # the token may have been replaced since it was read
                self._header_expires = -math.inf
            if response.status >= 300:
                raise ApiError(
                    response.status, f"{method} {path}: {_reason(response)}", retry_after(response)
                )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            # urllib3's frames refer to the error, and so keep the failed connection and its TLS context
            # until the garbage collector runs. In an outage, that adds up to megabytes.
            traceback.clear_frames(error.__traceback__)
            raise ApiError(0, f"no answer from the API server at {self.host}: {error}") from error
        return response


def _encode(body: object) -> bytes | str | None:
    if body is None or isinstance(body, bytes):
        return body
    return json.dumps(body, separators=(",", ":"))


def _parse(response: urllib3.BaseHTTPResponse, call: str) -> Json:
    try:
        answer: Json = parse_json(response.data)
    except ValueError as error:  # as from a proxy that answers in the server's place
        raise ApiError(0, f"{call}: the answer is not JSON: {error}") from error
    return answer


def retry_after(response: urllib3.BaseHTTPResponse) -> float:
    """Returns the seconds that the Retry-After header asks for, up to a minute, or else 0."""
    with suppress(urllib3.exceptions.InvalidHeader):
        return min(urllib3.Retry().get_retry_after(response) or 0, _MAX_RETRY_AFTER)
    return 0


def _error_of(status: Json) -> ApiError:
    """Converts the Status with which the server ends a watch."""
    pause = min(status.get("details", {}).get("retryAfterSeconds", 0), _MAX_RETRY_AFTER)
    return ApiError(status.get("code", 0), status.get("message", ""), pause)


def _reason(response: urllib3.BaseHTTPResponse) -> str:
    try:
        return str(json.loads(response.data)["message"])
    except (ValueError, KeyError, TypeError):
        return f"HTTP {response.status} {response.data[:200].decode(errors='replace')}"
