"""Lifts every hold and puts every replica back into its Service before an uninstall.

Nothing would undo these changes once the controller is gone.
"""

import threading
from dataclasses import replace
from functools import partial

from gpugate.api.names import LEASE
from gpugate.config.root import Settings
from gpugate.kube.client import Api, ApiError, namespaced
from gpugate.kube.election import Election
from gpugate.util.errors import GpugateError
from monitor.controller import pauses
from monitor.controller.cache.cluster import ClusterCache
from monitor.controller.cache.snapshot import NodeSnapshot
from monitor.controller.events import record_at_once
from monitor.controller.node.actions import EmitEvent
from monitor.controller.node.executor import Executor
from monitor.controller.node.planner import Planner
from monitor.controller.serving.replica import restore_all
from monitor.controller.stream import Stream


def retire(api: Api, settings: Settings, namespace: str, *, timeout: float) -> list[str]:
    """Stops the controller, undoes its changes, and returns the nodes that were held.

    If that takes more than `timeout` seconds, it raises an error that names the nodes which are still held.
    """
    scale = namespaced(namespace, "deployments", "gpugate-controller", group="apps/v1") + "/scale"
    if api.find(scale):
        api.patch(scale, {"spec": {"replicas": 0}})
    cache, expired = ClusterCache(api, settings, namespace), threading.Event()
    timer = threading.Timer(timeout, expired.set)
    timer.start()
    cache.start()
    try:
        if not cache.pods_synced.wait(timeout):
            raise GpugateError("cannot list the nodes, so none was released")
        return _release_all(api, settings, namespace, cache, expired)
    finally:
        timer.cancel()
        cache.stop()


def _release_all(
    api: Api, settings: Settings, namespace: str, cache: ClusterCache, expired: threading.Event
) -> list[str]:
    """Takes the leader's Lease, and removes gpugate's taints, cordons and labels until none is left."""
    election = Election(api, namespace, LEASE, duration=settings.controller.lease_duration)
    if not election.acquire(expired):
        raise _failure("a controller is still running", cache)
    held, cause = _held(cache), "time ran out"
    while not expired.wait(0.2):
        settled = True
        try:
            restore_all(api)
        except ApiError as error:
            settled, cause = False, str(error)
        for name in cache.nodes.snapshot():
            try:
                settled &= _lift_hold(api, settings, namespace, cache, name)
            except ApiError as error:
                settled, cause = False, str(error)
        if settled:
            pauses.forget_resumed(api, namespace)
            election.resign()
            return held
    raise _failure(cause, cache)


def _failure(cause: str, cache: ClusterCache) -> GpugateError:
    return GpugateError(
        f"not everything was undone: {cause}. Still held: {', '.join(_held(cache)) or 'none'}"
    )


def _held(cache: ClusterCache) -> list[str]:
    return sorted(name for name, node in cache.nodes.snapshot().items() if node.held or node.unverified)


def _lift_hold(api: Api, settings: Settings, namespace: str, cache: ClusterCache, name: str) -> bool:
    """Releases a node as if gpugate did not manage it. Returns True if nothing was left to undo."""

    def retiring(name: str) -> NodeSnapshot | None:
        view = cache.snapshot(name)
        return view and replace(view, retiring=True, pause=None, heard=api.now())

    settled = True
    planner = Planner(settings, retiring)
    for view, decision in planner.plan([name], api.now()):
        executor = Executor(api, settings, namespace, view, Stream(partial(record_at_once, api)))
        for action in decision.actions:
            if not isinstance(action, EmitEvent):
                executor.apply(action)
                settled = False
    return settled and not planner.errors
