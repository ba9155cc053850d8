"""The interface of a source of news, which tells a pod of a disruption on other devices than its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from gpugate.api.notice import Elsewhere, Notice
from monitor.controller.cache.snapshot import Pod

# Has the notices of the pods on this node worked out again.
WakeNode = Callable[[str], None]


class Source(ABC):
    """Finds the disruptions elsewhere that touch a pod. List each subclass in `sources.py`.

    A source is built from the `ControllerContext` and a `WakeNode`. A node is looked at whenever its own
    snapshot changes. For any other change of its answers, the source must wake the node. A source that needs
    timers or a worker can also be a `Reconciler`, and is then started with the others.
    """

    via: ClassVar[str]  # its name in `Elsewhere.via`
    event_reason: ClassVar[str] = ""  # if set, a pod gets this Event when the source first reports a fault

    @abstractmethod
    def touching(self, pod: Pod, notice: Notice) -> list[Elsewhere]:
        """Returns what touches the pod now. The notice has the present news of the pod's own devices.

        Several threads call this, for every pod of a node that changes, so it must be quick. Each change of
        the answer costs a write. The answer must name nothing of another namespace.
        """

    def on_told(self, pod: Pod, notice: Notice) -> None:
        """Hears of each notice that was written, even for a pod that is gone. Most have no use for that."""
        return
