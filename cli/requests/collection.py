"""Reads and writes GpuRequests and GpuMaintenances for the commands, and explains a missing CRD."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from cli.views.installation import INSTALL_CRDS
from gpugate.api import maintenance, names, request
from gpugate.api.record import Json, Record
from gpugate.kube.client import MAINTENANCES, MERGE_PATCH, REQUESTS, Api, ApiError, Query
from gpugate.util.errors import GpugateError

T = TypeVar("T")

CONTROLLER_TIMEOUT = 30.0  # how many seconds a command waits for the controller to react
POLL_INTERVAL = 0.1  # seconds
_NOT_FOUND = 404
_DRY_RUN: Query = {"dryRun": "All"}
_MAX_PREFIX_LENGTH = 48


@dataclass(frozen=True)
class Collection:
    """All objects of one of gpugate's kinds."""

    kind: str
    path: str

    def create(self, api: Api, name_prefix: str, spec: Record, *, dry_run: bool = False) -> Json:
        """Creates an object, whose name the API server completes with a random suffix.

        In a dry run, the API server checks the object and the caller's rights, and stores nothing.
        """
        prefix = re.sub(r"[^a-z0-9]+", "-", name_prefix.lower())[:_MAX_PREFIX_LENGTH].strip("-")
        body = {
            "apiVersion": names.API_VERSION,
            "kind": self.kind,
            "metadata": {"generateName": f"{prefix}-", "labels": {names.MANAGED_BY_LABEL: names.MANAGED_BY}},
            "spec": spec.to_json(),
        }
        return self._call(lambda: api.create(self.path, body, _DRY_RUN if dry_run else None))

    def patch(self, api: Api, obj: Json, changes: Json, *, dry_run: bool = False) -> None:
        """Patches `obj`. The uid in the patch keeps it from changing a later object with the same name."""
        path, body = f"{self.path}/{obj['metadata']['name']}", {"metadata": {"uid": obj["metadata"]["uid"]}}
        query = _DRY_RUN if dry_run else None
        self._call(lambda: api.request("PATCH", path, body | changes, query=query, content_type=MERGE_PATCH))

    def find(self, api: Api, name: str) -> Json | None:
        return self._call(lambda: api.find(f"{self.path}/{name}"))

    def items(self, api: Api) -> list[Json]:
        return self._call(lambda: list(api.items(self.path)))

    def require_list(self, api: Api, query: Query | None = None) -> None:
        """Raises an error if the objects cannot be listed. An informer would retry for ever instead."""
        self._call(lambda: api.get(self.path, {**(query or {}), "limit": 1}))

    def delete(self, api: Api, obj: Json, *, dry_run: bool = False) -> None:
        """Deletes `obj`. A precondition on its uid protects a later object with the same name."""
        metadata = obj["metadata"]
        options = {"preconditions": {"uid": metadata["uid"]}, "dryRun": ["All"] if dry_run else []}
        self._call(lambda: api.delete(f"{self.path}/{metadata['name']}", options))

    def _call(self, call: Callable[[], T]) -> T:
        """Makes a request, and turns a 404 into an error that says how to install the CRD."""
        resource = f"{self.path.rpartition('/')[2]}.{names.GROUP}"
        try:
            return call()
        except ApiError as error:
            if error.status == _NOT_FOUND:
                raise GpugateError(
                    f"the cluster does not know the kind {self.kind}, as the CRD {resource} is not "
                    f"installed; {INSTALL_CRDS}"
                ) from error
            raise


GPU_MAINTENANCES = Collection(maintenance.KIND, MAINTENANCES)
GPU_REQUESTS = Collection(request.KIND, REQUESTS)
