"""The controller's real cache, queue and manager, on a clock and an API server that a test controls."""

import itertools
from copy import deepcopy

from gpugate.config.root import Settings
from gpugate.kube.client import ApiError
from gpugate.kube.informer import key_of
from gpugate.kube.workqueue import WorkQueue
from monitor.controller.cache.cluster import ClusterCache
from monitor.controller.manager import Manager
from monitor.controller.reconciler import ControllerContext

START = 1_800_000_000.0


class Running:
    """No thread runs. It records each write, and refuses those that match an entry of `refusals`."""

    def __init__(self, **values):
        self.time, self.leads, self._versions = START, True, itertools.count(1)
        self.objects, self.writes = {}, []  # by a part of its path, what a GET finds
        self.refusals = []  # each is a part of a path, and is used up by one refusal
        self.error = ApiError(429, "too many requests", retry_after=1)
        settings = Settings.model_validate(values)
        self.cache, self.queue = ClusterCache(self, settings, "gpugate"), WorkQueue(self.now)
        self.context = ControllerContext(
            self, settings, "gpugate", self.cache, self.queue, lambda: self.leads
        )
        for informer in (self.cache.pods, self.cache.histories.informer):
            informer.synced.set()
        self.cache.pods_synced.set()

    def start(self, *reconcilers):
        self.manager = Manager(self.queue, reconcilers, self.context.leading, self.now)
        for reconciler in reconcilers:
            reconciler.start()
        self.wait()

    def wait(self, seconds=0):
        """Lets time pass, and does all the work that comes due."""
        end = self.time + seconds
        for _ in range(100_000):
            pause = self.queue.add_due_keys()
            if self.manager.process_next(block=False):
                continue
            if pause is None or self.time + pause > end:
                self.time = end
                return
            self.time += max(pause, 0.001)
        raise AssertionError("the controller never comes to rest")

    def put(self, informer, obj):
        """Plays a watch event."""
        obj = deepcopy(obj)
        obj["metadata"] |= {"resourceVersion": str(next(self._versions))}
        obj["metadata"].setdefault("uid", obj["metadata"]["name"])
        informer._put_all(key_of(obj), obj)

    def remove(self, informer, key):
        informer._put_all(key, None)

    def written(self, part):
        return [(path, body) for path, body in self.writes if part in path]

    # The API server.

    def now(self):
        return self.time

    def clock_lag(self):
        return 0

    def find(self, path):
        return next((found for part, found in self.objects.items() if part in path), None)

    def get(self, path, query=None):
        if (found := self.find(path)) is None:
            raise ApiError(404, "not found")
        return found

    def create(self, path, body=None, *more):
        if (part := next((part for part in self.refusals if part in path), None)) is not None:
            self.refusals.remove(part)
            raise self.error
        self.writes.append((path, body))
        return {"metadata": {"resourceVersion": str(next(self._versions))}}

    patch = replace = delete = create
