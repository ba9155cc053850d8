"""Offers a machine's GPUs through DRA, with the names and attributes that NVIDIA's driver gives them.

Usage: python -m sandbox.nodes.dra_driver MACHINE_DIR KUBECONFIG
"""

import json
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import grpc

from gpugate.api.record import Json
from gpugate.fleet.supply import DRA_DRIVER
from gpugate.kube.client import Api, ApiError, namespaced
from gpugate.kube.protobuf import encode, text, values
from sandbox.hardware.machine import Machine
from sandbox.nodes.device_plugin import LIBRARIES, gpu_environment

API = "resource.k8s.io/v1"
DEVICE_CLASS: Json = {
    "apiVersion": API,
    "kind": "DeviceClass",
    "metadata": {"name": DRA_DRIVER},
    "spec": {"selectors": [{"cel": {"expression": f"device.driver == '{DRA_DRIVER}'"}}]},
}
_REGISTRATION = Path(f"/var/lib/kubelet/plugins_registry/{DRA_DRIVER}-reg.sock")
_ENDPOINT = Path(f"/var/lib/kubelet/plugins/{DRA_DRIVER}/dra.sock")
_CDI, _KIND = Path("/var/run/cdi"), f"k8s.{DRA_DRIVER}/claim"


def _devices(machine: Machine) -> dict[str, str]:
    return {f"gpu-{machine.minor(index)}": uuid for index, uuid in enumerate(machine.uuids())}


def _slice(machine: Machine) -> Json:
    node, product = machine.state()["name"], {"string": machine.state()["gpu.name"]}
    devices = [
        {
            "name": name,
            "attributes": {"type": {"string": "gpu"}, "uuid": {"string": uuid}, "productName": product},
        }
        for name, uuid in _devices(machine).items()
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    return {
        "metadata": {"name": f"{node}-{DRA_DRIVER}"},
        "spec": {"driver": DRA_DRIVER, "nodeName": node, "pool": pool, "devices": devices},
    }


def _prepare(api: Api, machine: Machine, claim: bytes) -> bytes:
    """Writes the CDI file of a claim, and returns its devices.

    The real driver gives device files. Here one variable does their work, so it names all of the claim's
    GPUs.
    """
    uid, found = (
        text(claim, 2),
        api.get(namespaced(text(claim, 1), "resourceclaims", text(claim, 3), group=API)),
    )
    results = found["status"]["allocation"]["devices"]["results"]
    environment = gpu_environment([_devices(machine)[result["device"]] for result in results])
    edits = {
        "env": [f"{name}={value}" for name, value in environment.items()],
        "mounts": [
            {"hostPath": str(machine.libraries), "containerPath": LIBRARIES, "options": ["ro", "bind"]}
        ],
    }
    devices = [{"name": f"{uid}-{result['device']}", "containerEdits": edits} for result in results]
    (_CDI / f"{uid}.json").write_text(json.dumps({"cdiVersion": "0.5.0", "kind": _KIND, "devices": devices}))
    fields = (
        (result["request"], result["pool"], result["device"], f"{_KIND}={uid}-{result['device']}")
        for result in results
    )
    return b"".join(encode(1, *(encode(n, value) for n, value in enumerate(device, 1))) for device in fields)


def _unprepare(claim: bytes) -> bytes:
    (_CDI / f"{text(claim, 2)}.json").unlink(missing_ok=True)
    return b""


def _for_each_claim(answer: Callable[[bytes], bytes], request: bytes) -> bytes:
    return b"".join(
        encode(1, encode(1, text(claim, 2)), encode(2, answer(claim))) for claim in values(request, 1)
    )


def _serve(socket: Path, service: str, methods: Mapping[str, Callable[[bytes], bytes]]) -> grpc.Server:
    def handler(method: Callable[[bytes], bytes]) -> "grpc.RpcMethodHandler[bytes, bytes]":
        return grpc.unary_unary_rpc_method_handler(lambda request, context: method(request))

    handlers = {name: handler(method) for name, method in methods.items()}
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(service, handlers)])
    socket.parent.mkdir(parents=True, exist_ok=True)
    socket.unlink(missing_ok=True)
    server.add_insecure_port(f"unix://{socket}")
    server.start()
    return server


def main() -> None:
    machine, api, registered = Machine(Path(sys.argv[1])), Api.connect(sys.argv[2]), threading.Event()

    def note_registration(request: bytes) -> bytes:
        registered.set()
        return b""

    _CDI.mkdir(exist_ok=True)
    plugin = {
        "NodePrepareResources": partial(_for_each_claim, partial(_prepare, api, machine)),
        "NodeUnprepareResources": partial(_for_each_claim, _unprepare),
    }
    info = (
        encode(1, "DRAPlugin") + encode(2, DRA_DRIVER) + encode(3, str(_ENDPOINT)) + encode(4, "v1.DRAPlugin")
    )
    registration = {"GetInfo": lambda request: info, "NotifyRegistrationStatus": note_registration}
    servers = [
        _serve(_ENDPOINT, "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin", plugin),
        _serve(_REGISTRATION, "pluginregistration.Registration", registration),
    ]
    registered.wait()
    while servers[0].wait_for_termination(1):
        with suppress(ApiError):  # it exists, unless a kubelet that started has deleted it
            api.create(f"/apis/{API}/resourceslices", _slice(machine))


if __name__ == "__main__":
    main()
