"""Checks that the controller has the RBAC rights that its mode needs.

A missing right would otherwise be noticed only at the next fault.
"""

import threading
from collections.abc import Iterable, Sequence

from gpugate.api import names
from gpugate.api.names import Mode
from gpugate.config.root import Settings
from gpugate.kube.access import Right
from monitor.controller.node.methods import method_for
from monitor.controller.reconciler import ControllerContext, Reconciler

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_INTERVAL, _MIN_INTERVAL = 60.0, 2.0  # seconds
_OPERATORS_KINDS = ("gpumaintenances", "gpurequests")


def needed_rights(settings: Settings, namespace: str) -> list[Right]:
    """Returns the rights that the controller needs with these settings."""
    modes = settings.modes
    rights = [
        *(Right(verb, "nodes") for verb in ("get", "watch", "patch")),
        Right("patch", "nodes", subresource="status"),
        *(Right(verb, "gpunodes", names.GROUP) for verb in ("get", "watch", "create", "patch")),
        *(Right(verb, "gpuhistories", names.GROUP) for verb in ("create", "update")),
        *(
            Right(verb, resource, names.GROUP)
            for resource in _OPERATORS_KINDS
            for verb in ("get", "list", "watch", "delete")
        ),
        *(Right("patch", resource, names.GROUP, "status") for resource in _OPERATORS_KINDS),
        Right("create", "gpumaintenances", names.GROUP),
        *(Right(verb, "pods") for verb in ("get", "list", "watch")),
        Right("patch", "pods", subresource="status"),
        Right("create", "events"),
        Right("watch", "daemonsets", "apps"),
        Right("get", "replicasets", "apps"),
        *(Right(verb, "pods", namespace=namespace) for verb in ("create", "delete")),
        *(
            Right(verb, "configmaps", namespace=namespace, name=name)
            for verb in ("get", "patch")
            for name in (names.STATE_CONFIGMAP, names.BASELINES_CONFIGMAP)
        ),
        *(Right(verb, "jobs", "batch", namespace=namespace) for verb in ("list", "delete")),
    ]
    if modes != {Mode.OBSERVE}:
        rights.append(Right("create", "pods", subresource="eviction"))
        rights.append(Right("list", "services"))  # for the serving label
    if settings.drain.force_delete and any(mode.allows(Mode.DRAIN) for mode in modes):
        rights.append(Right("delete", "pods"))
    if Mode.REPAIR in modes:
        rights.append(Right("create", "jobs", "batch", namespace=namespace))
        for step in settings.repair_steps:
            if method := method_for(step):
                rights += method.rights(step, namespace)
    return list(dict.fromkeys(rights))


class Rights(Reconciler[Right]):
    """Checks each right once a minute, and sooner if the right is missing or a write has just been denied."""

    name = "rights"
    runs_in_standby = True

    def __init__(self, context: ControllerContext) -> None:
        super().__init__(context)
        self._needed = needed_rights(context.settings, context.namespace)
        self._missing: set[Right] = set()

    def needs(self) -> Sequence[threading.Event]:
        return ()

    def initial_keys(self) -> Iterable[Right]:
        return self._needed

    def check_soon(self) -> None:
        for right in self._needed:
            self.enqueue_after(right, _MIN_INTERVAL)

    def reconcile(self, key: Right) -> None:
        """Asks the API server whether the controller has one right."""
        review = self._api.create(_REVIEWS, {"spec": {"resourceAttributes": key._asdict()}})
        if review["status"]["allowed"]:
            self._missing.discard(key)
        else:
            self._missing.add(key)
        self.enqueue_after(key, _MIN_INTERVAL if key in self._missing else _INTERVAL)

    def problems(self) -> list[str]:
        missing = [right for right in self._needed if right in self._missing]
        words = (f"{right.verb} {right.resource}/{right.subresource}".rstrip("/") for right in missing)
        return [f"the controller may not {', '.join(words)}"] if missing else []
