"""The interface of a source of news. A source tells a pod of disruptions outside the pod's own devices."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from gpugate.api.notice import Elsewhere, Notice
from monitor.controller.cache.snapshot import Pod

# Queues a node, so that the notices of its pods are worked out again.
WakeNode = Callable[[str], None]


class Source(ABC):
    """Finds the disruptions elsewhere that affect a pod. List each subclass in `sources.py`.

    A source is built from the `ControllerContext` and a `WakeNode`. A node's notices are worked out again
    whenever the node's own snapshot changes. If a source's answers change for any other reason, the source
    must wake the node. A source that needs timers or a worker can also be a `Reconciler`, and is then started
    with the other reconcilers.
    """

    via: ClassVar[str]  # the source's name in `Elsewhere.via`
    event_reason: ClassVar[str] = ""  # if set, a pod gets this Event when the source first reports a fault

    @abstractmethod
    def touching(self, pod: Pod, notice: Notice) -> list[Elsewhere]:
        """Returns the disruptions that affect the pod now. `notice` has the news of the pod's own devices.

        Several threads call this, for every pod of a node that changes, so it must be quick. Each change of
        the answer costs a write. The answer must name nothing of another namespace.
        """

    def on_told(self, pod: Pod, notice: Notice) -> None:
        """Is called for each notice that was written, even if the pod is gone. Most sources ignore it."""
        return
