"""Scenes that go from a fault to the node's return, with no help from an operator."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gpugate.api.names import HELD_SINCE_LABEL, Condition
from gpugate.api.record import Json
from gpugate.kube.client import namespaced
from sandbox.incidents import History, in_mode, running_on
from sandbox.scenes.workloads import gpu_of
from sandbox.shell import wait_for
from sandbox.stage import Scene, Stage
from sandbox.workloads import is_running, pod_spec


def _start_training(stage: Stage, *, rdma: bool = False) -> tuple[str, Json]:
    namespace = stage.namespace(opted_in=False)
    stage.deploy(namespace, "train", pod_spec(prefer="h100", rdma=rdma))
    return namespace, wait_for("a workload on h100", lambda: running_on(stage, namespace, "h100"))


def _expect_move(stage: Stage, namespace: str, old: Json) -> None:
    def evicted() -> bool:
        events = stage.cluster.api.items(namespaced(namespace, "events"), {"fieldSelector": "reason=Evicted"})
        name = old["metadata"]["name"]
        return any(
            event["involvedObject"]["kind"] == "Deployment" and name in event["message"] for event in events
        )

    stage.expect("the running pod is evicted, and its Deployment is told why", evicted)
    new = stage.expect("a pod of that Deployment runs on a100", lambda: running_on(stage, namespace, "a100"))
    stage.check("that pod is a new one", new["metadata"]["uid"] != old["metadata"]["uid"])


def hot_gpu_drain(stage: Stage) -> None:
    cluster = stage.cluster
    with in_mode(cluster, "drain", "h100"):
        namespace, pod = _start_training(stage)
        stage.deploy(namespace, "serve", pod_spec(on="h100"))
        neighbour = wait_for("a second workload", lambda: running_on(stage, namespace, "h100", "serve"))
        history, gpu = History(cluster, "h100"), gpu_of(stage, pod)
        stage.act(f"In the mode drain, heat GPU {gpu} of h100, which one of two Deployments' pods uses")
        stage.inject("overheat", "h100", gpu)
        stage.expect("h100 is tainted", lambda: stage.is_held("h100"))
        _expect_move(stage, namespace, pod)
        stage.expect("the drain ends", lambda: history.find("Drained"))
        name = neighbour["metadata"]["name"]
        stage.check("the pod on other GPUs has stayed", is_running(stage.pod(namespace, name)))
        stage.act("Let the GPU cool")
        stage.clear("overheat", "h100", gpu)
        stage.expect(
            "h100 is back in service", lambda: history.find("Recovered") and not stage.is_held("h100")
        )
        stage.quote(str(history))


def xid_reboot(stage: Stage) -> None:
    cluster, boot_id = stage.cluster, stage.cluster.machines["h100"].boot_id_file
    with in_mode(cluster, "repair", "h100"):
        namespace, pod = _start_training(stage)
        history, before = History(cluster, "h100"), boot_id.read_text()
        stage.act("In the mode repair, let a GPU of h100 fall off the bus (Xid 79) under a running pod")
        stage.inject("xid-79", "h100", 2)
        stage.expect("h100 is tainted", lambda: stage.is_held("h100"))
        _expect_move(stage, namespace, pod)
        stage.expect("h100 is empty, and a Job starts to reboot it", lambda: history.find("RebootStarted"))
        stage.expect("h100 has rebooted", lambda: boot_id.read_text() != before)
        stage.expect("h100 has passed gpugate's checks", lambda: history.find("Verified"), 180)
        stage.expect("the taint is gone", lambda: not stage.is_held("h100"))
        stage.check(
            f"h100 has the condition {Condition.XID}=False",
            cluster.condition("h100", Condition.XID) == "False",
        )
        stage.check("h100 was rebooted only once", history.reasons().count("RebootStarted") == 1)
        stage.quote(str(history))


@contextmanager
def _flapping(stage: Stage) -> Iterator[None]:
    """Keeps dropping a port's link, because the sandbox's agent forgets a flap within seconds."""
    repaired = threading.Event()

    def flap() -> None:
        while not repaired.is_set():
            stage.inject("flapping-port", "h100", 1)
            repaired.wait(2)

    cable = threading.Thread(target=flap)
    cable.start()
    try:
        yield
    finally:
        repaired.set()
        cable.join()


def flapping_port(stage: Stage) -> None:
    cluster, boot_id = stage.cluster, stage.cluster.machines["h100"].boot_id_file
    with in_mode(cluster, "repair", "h100"):
        namespace, pod = _start_training(stage, rdma=True)
        stage.deploy(namespace, "serve", pod_spec(on="h100"))
        neighbour = wait_for("a second workload", lambda: running_on(stage, namespace, "h100", "serve"))
        history, before = History(cluster, "h100"), boot_id.read_text()
        stage.act("In the mode repair, make an InfiniBand port of h100 flap under a pod that uses RDMA")
        with _flapping(stage):
            port = Condition.RDMA_PORT
            stage.expect(f"{port}=True", lambda: cluster.condition("h100", port) == "True")
            stage.expect("h100 is tainted", lambda: stage.is_held("h100"))
            held_ms = int(cluster.node("h100")["metadata"]["labels"][HELD_SINCE_LABEL])
            waited = stage.expect("a drain begins", lambda: history.find("DrainStarted")).at - held_ms / 1000
            stage.check(
                f"but only after {waited:.0f} s (drain.evictAfter), in case the fault was transient",
                waited > 2.9,
            )
            _expect_move(stage, namespace, pod)
            stage.expect("the node then only waits", lambda: history.find("Drained"))
            name = neighbour["metadata"]["name"]
            stage.check("a GPU pod without RDMA has stayed", is_running(stage.pod(namespace, name)))
        stage.act("Change the cable")
        stage.expect(
            "h100 returns once the port has been calm",
            lambda: history.find("Recovered") and not stage.is_held("h100"),
        )
        repaired = any(entry.state == "Repairing" for entry in history.entries())
        stage.check("it was never reset or rebooted", not repaired and boot_id.read_text() == before)
        stage.quote(str(history))


SCENES = [
    Scene("hot-gpu-drain", "Work moves off a hot GPU, and the node returns when it is cool", hot_gpu_drain),
    Scene("xid-reboot", "A lost GPU goes through drain, reboot, verification and release", xid_reboot),
    Scene("flapping-port", "A flapping port blocks, then drains, and never causes a reboot", flapping_port),
]
