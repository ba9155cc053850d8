"""Builds the container of a check, both for the webhook and for gpugate's test pods."""

from collections.abc import Iterable, Sequence
from itertools import count

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.checking.channel import NODE_IP_VARIABLE, NODE_NAME_VARIABLE, REQUEST_VARIABLE
from gpugate.checking.groups import GROUP_FILE, GROUP_FOLDER
from gpugate.checking.policy import Check
from gpugate.checking.request import CheckRequest
from gpugate.config.injection import CustomCheck
from gpugate.config.root import Images
from gpugate.kube.pods import CHECK_VARIABLE

IMAGE_USER = 65532  # the uid with which gpugate's images run
_SHM_PATH = "/dev/shm"


def annotation_volume(annotation: str, file_name: str) -> Json:
    """Returns a volume in which the kubelet keeps one of the pod's annotations up to date as a file."""
    field = {"fieldPath": f"metadata.annotations['{annotation}']"}
    return {"downwardAPI": {"items": [{"path": file_name, "fieldRef": field}]}}


def restricted() -> Json:
    """Returns a container's securityContext for the `restricted` Pod Security level."""
    return {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
        "runAsNonRoot": True,
    }


def locking_memory(*, as_root: bool) -> Json:
    """Returns a securityContext that may pin memory, as RDMA does. The capability works only for root."""
    security = restricted() | {"capabilities": {"drop": ["ALL"], "add": ["IPC_LOCK"]}}
    return security | {"runAsNonRoot": False, "runAsUser": 0} if as_root else security


def encode_request(request: CheckRequest) -> str:
    """Returns the request as a variable's value. It doubles each $, because the kubelet expands $(NAME)."""
    return request.model_dump_json(exclude_defaults=True).replace("$", "$$")


class CheckBuilder:
    """Builds the checks' containers of one pod. `volumes` collects the volumes that they mount."""

    def __init__(
        self,
        images: Images,
        *,
        containers: Iterable[str] = (),
        volumes: Iterable[str] = (),
        user: int | None = None,
    ) -> None:
        """Takes the names of containers and volumes that the pod already uses, and its `runAsUser`."""
        self._images, self._user = images, user
        self._container_names, self._volume_names = set(containers), set(volumes)
        self.volumes: dict[str, Json] = {}

    def build(
        self, check: Check, request: str, *, resources: Json, security: Json, env: Sequence[Json]
    ) -> Json:
        """Returns a check's container. `request` is from `encode_request`.

        A variable that the check itself sets wins over one of the same name in `env`.
        """
        # The kubelet refuses runAsNonRoot with an inherited uid 0, or a custom image whose user is root.
        if check.custom or self._user == 0:
            security = {"runAsUser": self._user or IMAGE_USER} | security
        container = self._custom(check.custom) if check.custom else self._built_in(check, request)
        mounts = container.pop("volumeMounts", [])
        if not check.on_node:
            mounts += self._mounts_for_nccl(check, mounts)
        own_names = {variable["name"] for variable in container["env"]}
        container |= {
            "name": _unique(names.CONTAINER_PREFIX + check.name, self._container_names),
            "env": [*container["env"], *(variable for variable in env if variable["name"] not in own_names)],
            "resources": resources,
            "securityContext": container.get("securityContext", security),
        }
        if mounts:
            container["volumeMounts"] = mounts
        return container

    def _mounts_for_nccl(self, check: Check, present: list[Json]) -> list[Json]:
        """Returns the mounts, beyond those `present`, that a check needs to run NCCL in the pod."""
        mounts = []
        if check.fabric and all(mount["mountPath"] != _SHM_PATH for mount in present):
            # NCCL can fail in the runtime's default /dev/shm of 64 MiB.
            shm = self.volume("shm", {"emptyDir": {"medium": "Memory"}})
            mounts.append({"name": shm, "mountPath": _SHM_PATH})
        if check.name == names.NCCL_PEERS:
            group = self.volume("group", annotation_volume(names.PEERS_ANNOTATION, GROUP_FILE))
            mounts.append({"name": group, "mountPath": GROUP_FOLDER})
        return mounts

    def volume(self, purpose: str, source: Json) -> str:
        """Returns the name of the volume for this purpose, and adds the volume at its first use."""
        if purpose not in self.volumes:
            name = _unique(names.CONTAINER_PREFIX + purpose, self._volume_names)
            self.volumes[purpose] = source | {"name": name}
        return str(self.volumes[purpose]["name"])

    def _built_in(self, check: Check, request: str) -> Json:
        return {
            "name": check.name,
            "image": check.image,
            "imagePullPolicy": self._images.pull_policy,
            "command": ["gpugate", "preflight", check.name],
            "env": [{"name": REQUEST_VARIABLE, "value": request}, *_environment(check.name)],
        }

    def _custom(self, custom: CustomCheck) -> Json:
        given, volumes = custom.container, {volume["name"]: volume for volume in custom.volumes}
        mounts = [
            mount | {"name": self.volume(f"{custom.name}-{mount['name']}", volumes[mount["name"]])}
            for mount in given.get("volumeMounts", ())
        ]
        return given | {"env": [*_environment(custom.name), *given.get("env", ())], "volumeMounts": mounts}


def _environment(check: str) -> list[Json]:
    """Returns the variables that every check gets, custom ones included."""
    return [
        {"name": CHECK_VARIABLE, "value": check},
        {"name": NODE_IP_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
        {"name": NODE_NAME_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
    ]


def _unique(wanted: str, taken: set[str]) -> str:
    """Returns a name of at most 63 characters that is not in `taken`, and adds it there."""
    name = stem = wanted[:58].rstrip("-")
    suffixes = count(2)
    while name in taken:
        name = f"{stem}-{next(suffixes)}"
    taken.add(name)
    return name
