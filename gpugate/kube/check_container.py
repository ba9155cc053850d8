"""The container that runs a check, for users' pods and for gpugate's own."""

from gpugate.core import names
from gpugate.core.pods import CHECK_VARIABLE
from gpugate.core.record import Json
from gpugate.core.request import NODE_IP_VARIABLE, NODE_NAME_VARIABLE, REQUEST_VARIABLE, CheckRequest
from gpugate.core.settings.root import Images

SHM_VOLUME = "gpugate-shm"
IMAGE_USER = 65532


def shm_volume() -> Json:
    """NCCL can fail in the runtime's default /dev/shm of 64 MiB."""
    return {"name": SHM_VOLUME, "emptyDir": {"medium": "Memory"}}


def check_environment(check: str) -> list[Json]:
    """What every check is told, custom ones included."""
    return [
        {"name": CHECK_VARIABLE, "value": check},
        {"name": NODE_IP_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
        {"name": NODE_NAME_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
    ]


def restricted() -> Json:
    """A container's securityContext at the `restricted` Pod Security level."""
    return {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
        "runAsNonRoot": True,
    }


def check_container(check: str, request: CheckRequest, *, images: Images, resources: Json) -> Json:
    """A container that fits the `restricted` Pod Security level. `nccl-loopback` mounts `shm_volume()`."""
    # The kubelet expands $(NAME) in a value, and reads $$ as $.
    encoded = request.model_dump_json(exclude_defaults=True).replace("$", "$$")
    container: Json = {
        "name": names.CONTAINER_PREFIX + check,
        "image": images.checks,
        "imagePullPolicy": images.pull_policy,
        "command": ["gpugate", "preflight", check],
        "env": [{"name": REQUEST_VARIABLE, "value": encoded}, *check_environment(check)],
        "resources": resources,
        "securityContext": restricted(),
    }
    if check == names.NCCL_LOOPBACK:
        container["volumeMounts"] = [{"name": SHM_VOLUME, "mountPath": "/dev/shm"}]
    return container
