"""Caches the ResourceSlices and ResourceClaims, in a cluster that has Dynamic Resource Allocation (DRA)."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from gpugate.config.resources import ResourceNames
from gpugate.fleet.supply import Device, DeviceId, read_slice
from gpugate.kube.backoff import Backoff
from gpugate.kube.client import Api, ApiError
from gpugate.kube.informer import Informer
from monitor.controller.cache.read_claims import AllocatedClaim, read_allocated_claim
from monitor.controller.capacity import SLICE_QUERY, dra_root

Slice = tuple[str, tuple[Device, ...]]  # a node, and the GPUs that it offers


class DraCache:
    def __init__(self, api: Api, resources: ResourceNames, changed: Callable[[str], None]) -> None:
        self._api, self._resources, self._changed = api, resources, changed
        self._slices: Informer[Slice] | None = None
        self._claims: Informer[AllocatedClaim] | None = None
        self.slices_by_node: Counter[str] = Counter()
        self._discovered = False  # whether the API server has answered if it serves DRA
        self.problem: str | None = None

    @property
    def informers(self) -> list[Informer[Any]]:
        return [informer for informer in (self._slices, self._claims) if informer]

    def start(self) -> None:
        threading.Thread(target=self._start_informers, name="DRA discovery", daemon=True).start()

    def is_settled(self) -> bool:
        """Says whether the slices and claims have been listed, or listing them has failed.

        Without the claims, every pod that has a claim counts as a GPU pod.
        """
        listed = all(informer.synced.is_set() or informer.problem for informer in self.informers)
        return self.problem is not None or (self._discovered and listed)

    def _start_informers(self) -> None:
        """Watches the slices and the claims, if the cluster serves DRA."""
        if (root := self._find_api()) is None:
            self._discovered = True
            return
        self._slices = Informer(
            self._api,
            f"{root}/resourceslices",
            transform=read_slice,
            query=SLICE_QUERY,
            on_change=self.on_slice,
        )
        read_claim = partial(read_allocated_claim, resources=self._resources)
        self._claims = Informer(
            self._api, f"{root}/resourceclaims", transform=read_claim, on_change=self._on_claim
        )
        for informer in self.informers:
            informer.start()
        self._discovered = True

    def _find_api(self) -> str | None:
        """Returns the path of the DRA API, or None if there is none. Retries until the API server answers."""
        backoff = Backoff(0.1, 5)
        while True:
            try:
                root, self.problem = dra_root(self._api), None
            except Exception as error:
                if backoff.at_longest:
                    self.problem = f"it cannot tell whether the cluster has DRA: {error}"
                time.sleep(backoff.pause(error.retry_after if isinstance(error, ApiError) else 0))
            else:
                return root

    def offers_gpus(self, node: str) -> bool:
        return node in self.slices_by_node

    def holds_no_gpu(self, namespace: str, claim: str) -> bool:
        found = self._claims.get(f"{namespace}/{claim}") if self._claims else None
        return found is not None and found.holds_no_gpu

    def slices(self) -> Iterable[Slice]:
        return self._slices.snapshot().values() if self._slices else ()

    def claimed(self) -> list[tuple[DeviceId, ...]]:
        return [claim.gpus for claim in self._claims.snapshot().values()] if self._claims else []

    def on_slice(self, key: str, old: Slice | None, new: Slice | None) -> None:
        """Counts each node's ResourceSlices, and reports a node that has gained or lost a slice."""
        before, after = (found[0] if found else "" for found in (old, new))
        if before == after:
            return
        for node, change in ((before, -1), (after, 1)):
            if node:
                self.slices_by_node[node] += change
                if not self.slices_by_node[node]:
                    del self.slices_by_node[node]
                self._changed(node)

    def _on_claim(self, key: str, old: AllocatedClaim | None, new: AllocatedClaim | None) -> None:
        if new and new.holds_no_gpu and new.node and not (old and old.holds_no_gpu):
            self._changed(new.node)
