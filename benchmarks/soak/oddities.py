"""Objects that the API server accepts and that a careless reader would choke on."""

import random

from gpugate.api import names
from gpugate.kube.client import GPUNODES, HISTORIES, namespaced
from sandbox.cluster import Cluster
from sandbox.workloads import create_nested_pod, pod_spec


class Oddities:
    def __init__(self, cluster: Cluster, namespace: str, chance: random.Random) -> None:
        self._cluster, self._namespace, self._chance = cluster, namespace, chance
        self.count = 0

    def add(self) -> None:
        """Adds the next kind of odd object, after deleting the last odd pod."""
        api, node = self._cluster.api, self._chance.choice(list(self._cluster.machines))
        pods, name, spec = namespaced(self._namespace, "pods"), f"odd-{self.count}", pod_spec(gpus=0, on=node)
        api.delete(pods)
        match self.count % 4:
            case 0:
                create_nested_pod(api, self._namespace, name, spec)
            case 1:
                ours = (names.NOTICE_ANNOTATION, names.DRAIN_DEADLINE_ANNOTATION, names.GANG_SIZE_ANNOTATION)
                metadata = {"name": name, "annotations": dict.fromkeys(ours, "[" * 5000)}
                api.create(pods, {"metadata": metadata, "spec": spec})
            case 2 if api.find(f"{HISTORIES}/{node}"):
                api.patch(
                    f"{HISTORIES}/{node}", {"spec": {"entries": [7, {"at": "noon"}], "episodes": "none"}}
                )
            case _:
                api.patch(
                    f"{GPUNODES}/{node}/status",
                    {"status": {"podXids": [{"xid": []}], "runner": {"failures": 1}}},
                )
        self.count += 1
