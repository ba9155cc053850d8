"""Defines a scene of the demo, and the `Stage` through which a scene or a test acts on the cluster.

A scene announces each action with `act`. It states each result with `expect` or `check`, which read the
cluster and raise an error if the claim is not true.
"""

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.kube.client import MAINTENANCES, REQUESTS, namespaced
from gpugate.util.errors import GpugateError
from gpugate.util.text import printable
from sandbox import holds
from sandbox.cluster import Cluster
from sandbox.copied_reports import require_agent
from sandbox.hardware.faults import fault
from sandbox.processes import python
from sandbox.shell import console, run, wait_for
from sandbox.workloads import deployment

T = TypeVar("T")
_STATUS_LAG = 10.0


@dataclass(frozen=True)
class Scene:
    """One story that the demo tells, and that the end-to-end tests also play."""

    name: str
    title: str
    play: Callable[["Stage"], None]
    values: Json | None = field(default_factory=dict)  # its Helm values; None if it installs gpugate itself
    needs_kubelets: bool = True
    needs_many_nodes: bool = False  # too many for a kubelet each, so it runs on the control-plane tier


class Stage:
    """Acts on the cluster for one scene, prints what happens, and remembers what must be cleaned up."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.left_out: list[str] = []
        self._namespaces: list[str] = []
        self._acted = time.monotonic()

    def act(self, text: str) -> None:
        """Announces something that the scene does. The times that follow are counted from here."""
        console.print(f"  > {text}", style="cyan")
        self._acted = time.monotonic()

    def quote(self, text: str) -> None:
        """Prints output of gpugate or of a pod."""
        for line in text.splitlines():
            console.print(f"             | {printable(line)}", style="dim")

    def expect(self, claim: str, probe: Callable[[], T | None], timeout: float = 90) -> T:
        """Waits until `probe` returns something true, prints the claim, and returns what `probe` found."""
        found = wait_for(claim, probe, timeout, every=0.1)
        self.check(claim, True)
        return found

    def check(self, claim: str, is_true: object) -> None:
        """Prints a claim that is true, and raises an error for one that is not."""
        if not is_true:
            raise GpugateError(f"this is not true: {claim}")
        console.print(f"    ok {time.monotonic() - self._acted:5.1f} s  {claim}", style="green")

    def leave_out(self, what: str) -> None:
        """Notes a part of the scene that this tier cannot play."""
        self.left_out.append(what)
        console.print(f"    left out, as there is no kubelet: {what}", style="yellow")

    def inject(self, name: str, node: str, index: int = 0) -> None:
        """Gives the node's GPU or port of that index one of the faults in `hardware/faults/`."""
        require_agent(self.cluster.machines[node])
        fault(name).inject(self.cluster.machines[node], index)

    def clear(self, name: str, node: str, index: int = 0) -> None:
        """Ends a fault that `inject` has caused."""
        fault(name).clear(self.cluster.machines[node], index)

    def gpugate(self, *arguments: str) -> str:
        """Runs an operator's command against the cluster."""
        return run(*python("cli", *arguments, f"--kubeconfig={self.cluster.kubeconfig}"))

    def try_gpugate(self, *arguments: str) -> tuple[int, str]:
        """Runs an operator's command that may fail, and returns its exit status and its output."""
        command = python("cli", *arguments, f"--kubeconfig={self.cluster.kubeconfig}")
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
        return done.returncode, done.stdout or done.stderr

    def namespace(self, *, opted_in: bool = True, labels: dict[str, str] | None = None) -> str:
        """Creates a namespace, whose pods get checks if it is `opted_in`, and returns its name."""
        opt_in = {names.PREFLIGHT_LABEL: names.PREFLIGHT_ENABLED} if opted_in else {}
        self._namespaces.append(self.cluster.create_namespace(labels={**opt_in, **(labels or {})}))
        return self._namespaces[-1]

    def create_pod(self, namespace: str, name: str, spec: Json, annotations: Json | None = None) -> Json:
        metadata = {"name": name, "annotations": annotations or {}}
        return self.cluster.api.create(namespaced(namespace, "pods"), {"metadata": metadata, "spec": spec})

    def deploy(self, namespace: str, name: str, spec: Json, annotations: Json | None = None) -> None:
        path = namespaced(namespace, "deployments", group="apps/v1")
        self.cluster.api.create(path, deployment(name, spec, annotations=annotations))

    def pod(self, namespace: str, name: str) -> Json:
        return self.cluster.api.get(namespaced(namespace, "pods", name))

    def find_pod(self, namespace: str, wanted: Callable[[Json], object]) -> Json | None:
        return next(
            (pod for pod in self.cluster.api.items(namespaced(namespace, "pods")) if wanted(pod)), None
        )

    def log(self, pod: Json, container: str) -> str:
        path = namespaced(pod["metadata"]["namespace"], "pods", pod["metadata"]["name"])
        return self.cluster.api.text(f"{path}/log", {"container": container})

    def is_held(self, node: str) -> bool:
        return holds.has_hold(self.cluster.node(node))

    def is_held_on_record(self, node: str) -> bool:
        """Says whether the node is held and its GpuNode says why. gpugate writes the hold first."""
        return self.is_held(node) and node in holds.open_incidents(self.cluster)

    def delete_namespaces(self) -> None:
        while self._namespaces:
            self.cluster.delete_namespace(self._namespaces.pop())

    def repair_and_release(self, node: str) -> None:
        """Ends the workloads, repairs a held node by hand, and has `gpugate release` verify it."""
        self._repair_by_hand(node)
        self.act(f"Repair {node} by hand, and run `gpugate release {node}`")
        # A release is refused if a check that was still running fails at that moment.
        wait_for("the release to be accepted", lambda: self.try_gpugate("release", node)[0] == 0)
        self.expect(f"{node} is back in service", lambda: self._is_in_service(node), 180)
        incident = holds.records(self.cluster)[node].last_incident
        self.check("it has passed gpugate's own checks first", incident and incident.passed)

    def force_release(self, *nodes: str) -> None:
        """Ends the workloads, repairs nodes that have an incident, and returns them to service untested."""
        self._repair_by_hand(*nodes)
        self.act(f"Repair {', '.join(nodes)} by hand, and run `gpugate release --force`")
        for node in nodes:
            self._release_until_in_service(node)

    def require_no_holds(self) -> None:
        """Raises an error if a node is held or has an incident, or if a GpuMaintenance has not ended."""
        cluster = self.cluster

        def marks() -> list[str]:
            return [*holds.held_nodes(cluster), *holds.unfinished_maintenances(cluster)]

        if not (incidents := holds.open_incidents(cluster)):
            with suppress(GpugateError):  # the Node and the GpuMaintenance follow the GpuNode by a moment
                wait_for("the holds to be lifted", lambda: not marks(), _STATUS_LAG)
        if left := [*incidents.values(), *marks()]:
            raise holds.LeakedHoldError(f"it did not end its own holds: {'; '.join(left)}")

    def tidy(self) -> None:
        """Leaves no workload, healthy hardware, no hold, and no past incident that would count later.

        It ends holds by force, so call `require_no_holds` first wherever none should be left.
        """
        self.delete_namespaces()
        for collection in (MAINTENANCES, REQUESTS):
            self.cluster.api.delete(collection)
        for node in self.cluster.machines:
            self._restore(node)
        for node in self.cluster.machines:
            self._release_until_in_service(node)
        holds.forget_incidents(self.cluster)

    def _repair_by_hand(self, *nodes: str) -> None:
        wait_for(
            f"an incident on {', '.join(nodes)}",
            lambda: holds.open_incidents(self.cluster).keys() >= set(nodes),
        )
        self.delete_namespaces()
        for node in nodes:
            self._restore(node)

    def _restore(self, node: str) -> None:
        machine = self.cluster.machines[node]
        machine.restore()
        machine.reinstall_driver()  # so that no earlier pass is reused

    def _is_in_service(self, node: str) -> bool:
        found = self.cluster.node(node)
        faulty = any(
            condition["type"] in set(names.Condition) and condition["status"] == "True"
            for condition in found["status"]["conditions"]
        )
        return not (faulty or holds.has_hold(found) or node in holds.open_incidents(self.cluster))

    def _release_until_in_service(self, node: str) -> None:
        """Releases a node by force, which also ends its probation."""

        def is_released() -> bool:
            if self._is_in_service(node) and names.PROBATION_TAINT not in self.cluster.taints(node):
                return True
            self.try_gpugate("release", node, "--force", "--accept-hardware")  # a new fault can refuse it
            return False

        wait_for(f"{node} to be back in service", is_released, 120, every=0.5)
