"""Advertises a machine's GPUs and an RDMA resource, and gives each container its own, as NVIDIA's does.

Usage: python -m sandbox.nodes.device_plugin MACHINE_DIR [--only-rdma]
"""

import fcntl
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import grpc

from gpugate.kube.protobuf import encode, values
from sandbox.cluster import GPU, RDMA
from sandbox.hardware.machine import Machine

_SOCKETS = Path("/var/lib/kubelet/device-plugins")
LIBRARIES = "/usr/local/nvidia/lib64"

# NVIDIA's plugin starts over when the kubelet does: it loads NVML and lists the GPUs before it registers.
_START_OVER_SECONDS = 2.0


def _grant(environment: dict[str, str], mounts: dict[str, Path]) -> bytes:
    """Returns a ContainerAllocateResponse with these variables and read-only mounts."""
    read_only = b"\x18\x01"
    variables = [encode(1, encode(1, name), encode(2, value)) for name, value in environment.items()]
    bound = [encode(2, encode(1, at), encode(2, str(source)), read_only) for at, source in mounts.items()]
    return b"".join(variables + bound)


def gpu_environment(uuids: list[str]) -> dict[str, str]:
    """Returns the variables with which a container sees these simulated GPUs."""
    return {
        "NVIDIA_VISIBLE_DEVICES": ",".join(uuids),
        "LD_LIBRARY_PATH": LIBRARIES,
        "LD_PRELOAD": f"{LIBRARIES}/libnccl.so.2",  # or the real library in the image would win
    }


def grant_gpus(machine: Machine, uuids: list[str]) -> bytes:
    return _grant(gpu_environment(uuids), {LIBRARIES: machine.libraries})


def grant_rdma(machine: Machine, _: list[str]) -> bytes:
    # Nothing can be created in sysfs, so folders that are there already are covered whole.
    folders = [name for name in ("sys/class", "sys/devices/pci0000:00") if Path("/", name).exists()]
    files = (f"/dev/infiniband/uverbs{index}" for index in range(int(machine.state()["ports"])))
    devices = (encode(3, encode(1, path), encode(2, "/dev/null"), encode(3, "rwm")) for path in files)
    return _grant({}, {f"/{name}": machine.root / name for name in folders}) + b"".join(devices)


def health_of_gpus(machine: Machine) -> dict[str, str]:
    state = machine.state()
    gpus = (f"gpu.{index}" for index in range(int(state["gpus"])))
    return {state[f"{gpu}.uuid"]: "Unhealthy" if f"{gpu}.withdrawn" in state else "Healthy" for gpu in gpus}


def has_its_pod(machine: Machine) -> bool:
    """Says whether the GPUs' plugin should run. A scene can tie it to a pod that holds a lock."""
    try:
        with machine.device_plugin_lock.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError):
        return True
    return False


def forget_withdrawals(machine: Machine) -> None:
    """Offers the withdrawn GPUs again, as NVIDIA's plugin remembers them only until it exits."""
    machine.set(dict.fromkeys(key for key in machine.state() if key.endswith(".withdrawn")))


def serve(
    resource: str,
    health: Callable[[], dict[str, str]],
    grant: Callable[[list[str]], bytes],
    runs: Callable[[], bool] = lambda: True,
    on_exit: Callable[[], None] = lambda: None,
) -> None:
    """Serves the device plugin API for one resource, for ever.

    It registers again whenever the kubelet restarts, which the kubelet announces by deleting the socket.
    """

    def list_and_watch(_: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        ended = threading.Event()
        context.add_callback(ended.set)
        told = None
        while not ended.is_set():
            if (now := health()) != told:
                yield b"".join(encode(1, encode(1, device), encode(2, word)) for device, word in now.items())
            told = now
            ended.wait(1)

    def allocate(request: bytes, _: grpc.ServicerContext) -> bytes:
        wanted = ([device.decode() for device in values(container, 1)] for container in values(request, 1))
        return b"".join(encode(1, grant(ids)) for ids in wanted)

    methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda request, context: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    socket = _SOCKETS / f"{resource.replace('/', '-')}.sock"
    _SOCKETS.mkdir(parents=True, exist_ok=True)
    while True:
        service = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
        server = grpc.server(ThreadPoolExecutor(4), [service])
        server.add_insecure_port(f"unix://{socket}")
        server.start()
        if runs() and _register(resource, socket):
            while socket.exists() and runs():
                time.sleep(0.5)
            if runs():
                time.sleep(_START_OVER_SECONDS)
            else:
                on_exit()
        server.stop(0).wait()
        time.sleep(0.3)


def _register(resource: str, socket: Path) -> bool:
    with grpc.insecure_channel(f"unix://{_SOCKETS}/kubelet.sock") as channel:
        request = encode(1, "v1beta1") + encode(2, socket.name) + encode(3, resource)
        register: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        register = channel.unary_unary("/v1beta1.Registration/Register")
        try:
            register(request, timeout=10)
        except grpc.RpcError:
            return False
    return True


def main() -> None:
    machine = Machine(Path(sys.argv[1]))
    # Like the shared RDMA device plugin's, each unit is a token for all of the adapters.
    rdma = (RDMA, lambda: dict.fromkeys(map(str, range(64)), "Healthy"), lambda ids: grant_rdma(machine, ids))
    gpus = (
        GPU,
        partial(health_of_gpus, machine),
        partial(grant_gpus, machine),
        partial(has_its_pod, machine),
        partial(forget_withdrawals, machine),
    )
    if "--only-rdma" not in sys.argv:
        threading.Thread(target=serve, args=gpus, daemon=True).start()
    serve(*rdma)


if __name__ == "__main__":
    main()
