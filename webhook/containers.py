"""Builds the init containers and volumes of one pod's checks, and removes those of an earlier admission.

A `fabric` check is one that uses RDMA. An `on_node` check is run by the node's runner, and its container only
waits for the result.
"""

from functools import cached_property, lru_cache

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.checking import channel
from gpugate.checking.policy import Check, Policy
from gpugate.kube.check_container import (
    CheckBuilder,
    annotation_volume,
    encode_request,
    locking_memory,
    restricted,
)
from gpugate.kube.pods import check_of
from webhook.inherit import inherited_env, inherited_mounts
from webhook.limit_ranges import Bounds
from webhook.needs import Needs
from webhook.placement import copies_memory, waiting_resources

TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"


def without_checks(spec: Json) -> Json:
    """Returns the spec without any checks and their volumes.

    A check that the pod came with may be stale or forged, so all are built afresh.
    """
    inits = spec.get("initContainers") or []
    own = [container for container in inits if not check_of(container)]
    if len(own) == len(inits):
        return spec
    unused = _mounted(inits) - _mounted([*own, *spec["containers"]])
    volumes = [
        volume
        for volume in spec.get("volumes") or ()
        if not (volume["name"] in unused and volume["name"].startswith(names.CONTAINER_PREFIX))
    ]
    rest = {key: value for key, value in spec.items() if key not in ("initContainers", "volumes")}
    return rest | {key: value for key, value in (("initContainers", own), ("volumes", volumes)) if value}


def with_pull_policies(checks: list[Json], earlier: Json) -> list[Json]:
    """Keeps `Always` from the checks in the `earlier` spec.

    The API server's AlwaysPullImages plugin sets that pull policy, calls the webhook again, and refuses any
    other value.
    """
    always = {
        check_of(container)
        for container in earlier.get("initContainers") or ()
        if container.get("imagePullPolicy") == "Always"
    }
    return [check | {"imagePullPolicy": "Always"} if check_of(check) in always else check for check in checks]


def _mounted(containers: list[Json]) -> set[str]:
    return {mount["name"] for container in containers for mount in container.get("volumeMounts") or ()}


class Injector:
    """Builds the checks' containers so that they fit one user's pod."""

    def __init__(
        self, spec: Json, policy: Policy, needs: Needs, bounds: Bounds, *, observe: bool, sandboxed: bool
    ) -> None:
        self._spec, self._policy, self._needs, self._observe = spec, policy, needs, observe
        self._bounds, self._sandboxed = bounds, sandboxed
        self._pod_security: Json = spec.get("securityContext") or {}
        own = [*spec["containers"], *(spec.get("initContainers") or ())]
        self._builder = CheckBuilder(
            policy.settings.images,
            containers=(container.get("name", "") for container in own),
            volumes={volume["name"] for volume in spec.get("volumes") or ()} | _mounted(own),
            user=self._pod_security.get("runAsUser"),
        )

    @property
    def volumes(self) -> list[Json]:
        return list(self._builder.volumes.values())

    def build(self, check: Check) -> Json:
        """Returns the init container of one check."""
        needs = self._needs
        env = self._inherited_env(check)
        rdma = check.fabric and needs.has_rdma
        gpus = None if needs.claims else sum(needs.gpus.values())
        inherited = tuple(variable["name"] for variable in env)
        container = self._builder.build(
            check,
            _request(self._policy, gpus, rdma, needs.partial, needs.unsure, self._observe, inherited),
            resources=self._waiting if check.on_node else needs.resources(fabric=check.fabric),
            security=self._security(rdma=rdma and not check.on_node),
            env=[*self._channel(check), *env],
        )
        mounts = self._mounts(check, container.get("volumeMounts", []))
        return container | {"volumeMounts": mounts} if mounts else container

    def _inherited_env(self, check: Check) -> list[Json]:
        """Returns the pod's fabric variables that the check gets. The runner accepts only known ones."""
        if not check.fabric:
            return []
        env = inherited_env(self._needs.holders, self._policy.settings.injection.inherit.env)
        if check.on_node:
            return [variable for variable in env if variable["name"] in channel.FABRIC_VARIABLES]
        return env

    def _mounts(self, check: Check, own: list[Json]) -> list[Json]:
        """Returns the container's `own` mounts, and those that it needs in a user's pod."""
        mounts = self._without_token(own)
        if not check.custom:
            shared = self._builder.volume("checks", {"emptyDir": {}})
            mounts.append({"name": shared, "mountPath": channel.FOLDER})
        if check.on_node:
            expected = annotation_volume(channel.RUNNER_EXPECTED_ANNOTATION, channel.RUNNER_EXPECTED_FILE)
            path = f"{channel.FOLDER}/{channel.RUNNER_FOLDER}"
            mounts.append({"name": self._builder.volume("runner", expected), "mountPath": path})
        elif check.fabric:
            taken = {TOKEN_PATH, *(mount["mountPath"] for mount in mounts)}
            globs = self._policy.settings.injection.inherit.mounts
            mounts += inherited_mounts(self._spec, self._needs.holders, globs, taken)
        return mounts

    @cached_property
    def _waiting(self) -> Json:
        """The resources of a container that only waits for the node's runner."""
        copy_memory = copies_memory(self._policy.settings.injection.copy_memory, self._spec, self._needs)
        return waiting_resources(self._needs, self._bounds, copy_memory=copy_memory)

    def _channel(self, check: Check) -> list[Json]:
        """Returns the variables that tell a built-in check how to reach the node's runner."""
        if check.custom:
            return []
        variables = {channel.FOLDER_VARIABLE: channel.FOLDER}
        # The runner cannot reach into a sandbox, so a check that runs there by itself is not told to ask the
        # runner. It would wait in vain.
        if self._policy.settings.runner.enabled and (check.on_node or not self._sandboxed):
            variables[channel.RUNNER_VARIABLE] = channel.RUNS_IT if check.on_node else channel.KNOWS_FAULTS
            variables[channel.TIMEOUT_VARIABLE] = f"{self._policy.checks.timeout(check.name):g}"
        return [{"name": name, "value": value} for name, value in variables.items()]

    def _without_token(self, mounts: list[Json]) -> list[Json]:
        """Adds a mount that keeps the pod's service-account token out of the check."""
        # The API server runs its ServiceAccount plugin again after the webhooks. That mounts the pod's
        # token in every container, unless something else is mounted at its path.
        if self._spec.get("automountServiceAccountToken") is False or any(
            mount["mountPath"] == TOKEN_PATH for mount in mounts
        ):
            return mounts
        cover = self._builder.volume("no-token", {"emptyDir": {}})
        return [*mounts, {"name": cover, "mountPath": TOKEN_PATH, "readOnly": True}]

    def _security(self, *, rdma: bool) -> Json:
        """Returns the check's securityContext. A check gets no right that the pod's own containers lack."""
        locker = next(filter(_may_lock_memory, self._needs.holders), None) if rdma else None
        if locker is None:
            return restricted()
        app = self._pod_security | (locker.get("securityContext") or {})
        return locking_memory(as_root=not app.get("runAsNonRoot") and not app.get("runAsUser"))


@lru_cache(maxsize=64)
def _request(
    policy: Policy,
    gpus: int | None,
    rdma: bool,
    shared: bool,
    unsure: bool,
    observe: bool,
    inherited: tuple[str, ...],
) -> str:
    """Returns a check's encoded request. It is cached, as encoding would be much of an admission's time."""
    of_the_pod = {"gpus": gpus, "rdma": rdma, "shared": shared, "unsure": unsure, "observe": observe}
    return encode_request(policy.request().model_copy(update=of_the_pod | {"inherited": inherited}))


def _may_lock_memory(container: Json) -> bool:
    security = container.get("securityContext") or {}
    added = (security.get("capabilities") or {}).get("add") or ()
    return bool(security.get("privileged")) or not {"IPC_LOCK", "CAP_IPC_LOCK", "ALL"}.isdisjoint(added)
