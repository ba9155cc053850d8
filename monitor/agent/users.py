"""Tracks which pod uses which GPUs and adapters, and which pod caused an Xid.

The controller uses this to drain only the pods on a faulty GPU, and to tell a pod why it failed. The
kubelet's pod-resources API lists devices by pod name, and the API server supplies each pod's uid.
"""

import logging
import re
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpugate.api.findings import Finding
from gpugate.api.names import Condition
from gpugate.api.record import Json
from gpugate.api.report import UNTRACED_XID_INTERVAL, DeviceUser, PodXid, Report
from gpugate.config.resources import ResourceNames
from gpugate.config.root import Settings
from gpugate.hardware.kernel_log.policy import CONTAINED, XIDS
from gpugate.kube.informer import Informer
from gpugate.kube.pod_resources import Device, find_kubelet_root, list_pod_devices
from gpugate.kube.pods import gpu_requests
from gpugate.util.errors import GpugateError
from monitor.agent.device_ids import driver_gpus, gpu_devices, gpu_of, rdma_devices, verbs_of
from monitor.agent.facts import Facts
from monitor.agent.host import Host

log = logging.getLogger(__name__)

# An ended pod stays listed for this many seconds. A fault often ends a pod before the fault is raised, since
# some faults must last for minutes to count.
_RETENTION = 600.0
_JUST_ENDED = 10.0  # an Xid may still belong to a pod that ended up to this many seconds ago
_MAX_ENDED_PODS, _MAX_XIDS = 64, 16
_MIN_RETRY, _MAX_RETRY = 0.5, 30.0
# The Xids that are no fault of the node, but that explain a pod's failure.
_REPORTED_XIDS = {f"Xid{xid}": xid for xid, policy in XIDS.items() if policy.advice or xid == CONTAINED}
_PID = re.compile(r": \d+, pid=(\d{1,10})\b")


class GpuPod(NamedTuple):
    """The fields that the agent keeps of a pod that may have GPUs."""

    namespace: str
    name: str
    uid: str
    # The ids of the containers that have started. The kubelet lists a DRA claim only after its container has
    # started, so a change here causes a new look-up.
    containers: tuple[str, ...] = ()
    # How many GPUs the kubelet must list before its answer counts as complete. The kubelet does not list an
    # init container's devices, and an init container may ask for more GPUs than the app does.
    min_gpus: int = 0

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name


def read_gpu_pod(pod: Json, kinds: ResourceNames) -> GpuPod | None:
    """Returns the GpuPod for a pod that asks for GPUs or has claims, from its admission until its end."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    active = "startTime" in status and status.get("phase") not in ("Succeeded", "Failed")
    asked = sum(gpu_requests(spec, kinds).values())
    if not (active and (asked or spec.get("resourceClaims"))):
        return None
    statuses = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    started = tuple(container["containerID"] for container in statuses if "containerID" in container)
    min_gpus = asked if status.get("phase") == "Pending" else min(asked, 1)
    return GpuPod(metadata["namespace"], metadata["name"], metadata["uid"], started, min_gpus)


class _TrackedPod(NamedTuple):
    pod: GpuPod
    devices: tuple[Device, ...]  # as the kubelet lists them
    user: DeviceUser  # the pod's entry in the report
    shares: bool = False  # the pod has only a time-shared replica or a MIG slice of a GPU


def _was_running_within(user: DeviceUser, seconds: float, now: float) -> bool:
    return not user.ended or now < user.ended + seconds


class DeviceUsers:
    """Keeps the devices of the node's GPU pods.

    It asks the kubelet only when those pods change, and retries until it knows the devices of each pod.
    """

    def __init__(self, settings: Settings, host: Host, facts: Facts) -> None:
        self._settings, self._host, self._facts = settings, host, facts
        # By the pod's uid. The dict is replaced whole, so that other threads can read it.
        self._tracked: dict[str, _TrackedPod] = {}
        self._xids: tuple[PodXid, ...] = ()
        self._lock = threading.Lock()
        self.wake = threading.Event()
        self.on_change: Callable[[], None] = lambda: None

    def restore(self, report: Report) -> None:
        """Takes over the pods of the last report after a restart.

        Otherwise a drain would assume that every pod that is not identified yet uses the faulty GPU.
        """
        with self._lock:
            saved = {user.uid: _TrackedPod(GpuPod("", "", user.uid), (), user) for user in report.users}
            self._tracked, self._xids = saved | self._tracked, self._xids or report.pod_xids
        self.wake.set()

    def follow(self, pods: Informer[GpuPod], now: Callable[[], float]) -> None:
        """Calls `update` whenever the pods change, and retries with back-off. It never returns."""
        pods.synced.wait()
        pause = _MIN_RETRY
        while True:
            self.wake.clear()
            try:
                complete = self.update(list(pods.snapshot().values()), now())
            except Exception as error:  # this is safe: a drain evicts every pod whose devices are unknown
                complete = False
                if pause < _MAX_RETRY:
                    log.info("pods' devices are not known yet", extra={"error": str(error)})
            woken = self.wake.wait(None if complete else pause)
            pause = _MIN_RETRY if woken else min(2 * pause, _MAX_RETRY)

    def update(self, pods: Sequence[GpuPod], now: float) -> bool:
        """Looks up the devices of new and changed pods, and says whether all pods' devices are now known.

        Devices that are already known stay known while the kubelet restarts.
        """
        with self._lock:
            self._note_ended({pod.uid for pod in pods}, now)
        changed = [pod for pod in pods if pod.uid not in self._tracked or self._tracked[pod.uid].pod != pod]
        if not changed:
            return True
        root = find_kubelet_root(self._host.root, self._settings.runner.kubelet_root)
        if root is None:
            raise GpugateError("the kubelet's pod-resources socket was not found: set runner.kubeletRoot")
        listed = list_pod_devices(self._host.root, root, retry_for=0)
        for pod in changed:
            same_name = [item.devices for item in listed if (item.namespace, item.name) == pod.key]
            devices = self._devices_of(pod, same_name)
            if devices is not None and (tracked := self._identify(pod, devices)):
                with self._lock:
                    self._tracked = self._tracked | {pod.uid: tracked}
        self.on_change()
        return all(pod.uid in self._tracked for pod in pods)

    def _note_ended(self, present: set[str], now: float) -> None:
        """Gives an end time to each pod that is no longer present, and keeps only the latest ended pods."""
        pods = self._tracked.copy()
        for uid, tracked in self._tracked.items():
            if uid not in present and tracked.user.ended is None:
                pods[uid] = tracked._replace(user=tracked.user.model_copy(update={"ended": now}))
        ended = sorted((tracked.user.ended, uid) for uid, tracked in pods.items() if tracked.user.ended)
        for _, uid in ended[:-_MAX_ENDED_PODS]:
            del pods[uid]
        if pods != self._tracked:
            self._tracked = pods
            self.on_change()

    def _devices_of(self, pod: GpuPod, same_name: list[tuple[Device, ...]]) -> tuple[Device, ...] | None:
        """Picks a pod's devices from the kubelet's entries with its name. Returns None if that is ambiguous.

        A pod that was deleted by force can still be listed beside a new pod with the same name.
        """
        if len(same_name) > 1:
            of_ended_pods = [
                set(old.devices)
                for old in self._tracked.values()
                if old.pod.key == pod.key and old.user.ended
            ]
            same_name = [devices for devices in same_name if set(devices) not in of_ended_pods]
        return same_name[0] if len(same_name) == 1 else None

    def _identify(self, pod: GpuPod, devices: tuple[Device, ...]) -> _TrackedPod | None:
        """Translates a pod's device ids into GPUs and adapters. Returns None if the answer is incomplete."""
        kinds = self._settings.resource_names
        granted, rdma = gpu_devices(devices, kinds), rdma_devices(devices, kinds)
        # A pod with no GPU listed and no started container may still get GPUs from a claim.
        if not (granted or pod.containers) or len(granted) < pod.min_gpus:
            return None
        resolved = self._resolve_gpus(granted)
        if resolved is None:
            return None
        gpus, shares = resolved
        # If no GPU was recognised, the pod may still have GPUs from a DRA driver other than NVIDIA's. The
        # answer is complete only if all of the pod's devices are known to be RDMA adapters.
        has_only_adapters = bool(devices) and len(rdma) == len(devices)
        if not (gpus or has_only_adapters):
            return None
        containers = {device.container for device in devices}
        adapters = set(verbs_of(rdma, pod.uid, containers, self._host.root).values())
        user = DeviceUser(uid=pod.uid, gpus=tuple(sorted(gpus)), adapters=tuple(sorted(adapters)))
        return _TrackedPod(pod, devices, user, shares)

    def _resolve_gpus(self, devices: list[Device]) -> tuple[set[str], bool] | None:
        """Returns the UUIDs of the devices' GPUs and whether any is shared, or None if a GPU is unknown."""
        inventory = self._facts.gpus
        in_driver = driver_gpus(self._host.root, {gpu.pci: gpu.uuid for gpu in inventory})
        try:
            is_partial = dict(gpu_of(device.id, in_driver) for device in devices)
        except GpugateError:
            return None
        gpus = {self._facts.parents.get(uuid, uuid) for uuid in is_partial}
        if not gpus <= {gpu.uuid for gpu in inventory}:
            return None
        has_slices = gpus != is_partial.keys()
        return gpus, has_slices or any(is_partial.values())

    def users(self, now: float) -> tuple[DeviceUser, ...]:
        """Returns the pods that run or have ended lately, with their devices."""
        users = (tracked.user for tracked in self._tracked.values())
        return tuple(user for user in users if _was_running_within(user, _RETENTION, now))

    def xids(self, now: float) -> tuple[PodXid, ...]:
        """Returns the recent Xids that pods have caused."""
        return tuple(xid for xid in self._xids if now < xid.at + _RETENTION)

    def note(self, warning: Finding, now: float) -> None:
        """Attributes a warning to a pod, if it is an Xid that explains a pod's failure.

        Only a pod's first Xid of each kind is recorded, to save writes. DCGM's warnings are ignored, because
        DCGM repeats old Xids.
        """
        xid = _REPORTED_XIDS.get(warning.code) if warning.condition is Condition.XID else None
        if xid is None:
            return
        user = self._pod_that_caused(warning, now)
        if user is None and xid != CONTAINED:
            return
        # A memory error that was traced to no pod is recorded with an empty uid. The controller then does not
        # tell a pod that failed at that time that the hardware was healthy.
        uid, repeats_after = (user.uid, _RETENTION) if user else ("", UNTRACED_XID_INTERVAL)
        with self._lock:
            if any((old.uid, old.xid) == (uid, xid) and now < old.at + repeats_after for old in self._xids):
                return
            self._xids = (*self.xids(now), PodXid(uid=uid, xid=xid, at=now))[-_MAX_XIDS:]
        self.on_change()

    def _pod_that_caused(self, warning: Finding, now: float) -> DeviceUser | None:
        """Returns the pod that caused an Xid, or None if that is not certain.

        On a shared GPU only the process id tells the pods apart, so no pod is named once the process is gone.
        """
        on_gpu = [
            user
            for user in self.users(now)
            if warning.part.uuid in user.gpus and _was_running_within(user, _JUST_ENDED, now)
        ]
        pid = _PID.search(warning.evidence)
        cgroup = self._host.cgroup_of(int(pid[1])) if pid else ""
        if cgroup:  # systemd writes the dashes of a pod's uid as underscores
            return next((user for user in on_gpu if user.uid in cgroup.replace("_", "-")), None)
        # An exclusive GPU passes to the next pod only after the last one has ended, so prefer a running pod.
        is_shared = any(tracked.shares and tracked.user in on_gpu for tracked in self._tracked.values())
        running = [user for user in on_gpu if user.ended is None]
        candidates = running if running and not is_shared else on_gpu
        return candidates[0] if len(candidates) == 1 else None
