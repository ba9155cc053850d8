"""Gathers what the mutation must know about the cluster, from caches or by a look-up of up to a second."""

import time

from gpugate.api.record import Json
from gpugate.config.resources import ResourceNames
from gpugate.kube.claims import ClaimLookup
from gpugate.kube.client import Api, namespaced
from gpugate.kube.informer import Informer
from gpugate.kube.suspensions import CONFIG_MAP, read_suspensions
from webhook.hami import HAMI_SELECTOR, hami_version, read_hami_scheduler
from webhook.limit_ranges import Bounds, bounds_of, container_limits
from webhook.mutation import Facts

_SYNC_SECONDS = 4


class ClusterFacts:
    """Watches the objects that affect a pod's checks. Call it with a pod to get that pod's `Facts`."""

    def __init__(self, api: Api, namespace: str, resources: ResourceNames) -> None:
        self._api, self._claims = api, ClaimLookup(api, resources)
        self._suspensions_key = f"{namespace}/{CONFIG_MAP}"
        self._suspensions = Informer(
            api,
            namespaced(namespace, "configmaps"),
            transform=read_suspensions,
            query={"fieldSelector": f"metadata.name={CONFIG_MAP}"},
        )
        self._bounds: dict[str, Bounds] = {}  # what each namespace's LimitRanges allow
        self._limit_ranges = Informer(
            api,
            "/api/v1/limitranges",
            transform=lambda obj: container_limits(obj) or None,
            on_change=self._index,
        )
        self._runtime_handlers = Informer(
            api, "/apis/node.k8s.io/v1/runtimeclasses", transform=lambda obj: str(obj["handler"])
        )
        self._hami = Informer(
            api,
            "/apis/apps/v1/deployments",
            transform=read_hami_scheduler,
            query={"labelSelector": HAMI_SELECTOR},
        )

    def start(self) -> None:
        """Starts the watches, and waits a few seconds for them to sync.

        It does not wait longer, because admitting pods without these facts is better than admitting no pods.
        """
        informers = (self._suspensions, self._limit_ranges, self._runtime_handlers, self._hami)
        deadline = time.monotonic() + _SYNC_SECONDS
        for synced in [informer.start().synced for informer in informers]:
            synced.wait(deadline - time.monotonic())

    def __call__(self, pod: Json, namespace: str) -> Facts:
        suspensions = self._suspensions.get(self._suspensions_key) or ()
        return Facts(
            now=self._api.now(),
            claims=self._claims.of(pod["spec"], namespace),
            suspended=[entry.image for entry in suspensions if entry.namespace == namespace],
            bounds=self._bounds.get(namespace, Bounds()),
            runtime_handlers=self._runtime_handlers.snapshot(),
            hami_version=hami_version(self._hami.snapshot().values()),
        )

    def _index(self, key: str, old: object, new: object) -> None:
        """Recomputes a namespace's bounds after one of its LimitRanges has changed."""
        namespace = key.partition("/")[0]
        ranges = self._limit_ranges.snapshot().items()
        own = (limit for name, limits in ranges if name.startswith(f"{namespace}/") for limit in limits)
        self._bounds[namespace] = bounds_of(own)
