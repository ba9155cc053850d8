"""Waits for the nodes' boot tests, so that they do not find a fault that a scene injects afterwards."""

from collections.abc import Iterable
from functools import partial

from gpugate.api.record import Json
from gpugate.api.stored import open_spec
from gpugate.config.root import Settings
from gpugate.kube.client import GPUNODES
from sandbox.cluster import Cluster
from sandbox.shell import wait_for

# The values for a scene that needs a type of node with no baselines.
NO_BOOT_TEST: Json = {"tests": {"boot": False}}


def wait_for_boot_tests(cluster: Cluster, nodes: Iterable[str] | None = None) -> None:
    """Returns once these nodes, or else all, have had the test for their present boot and driver."""
    if not cluster.has_kubelets or cluster.installed is None:
        return
    settings = Settings.model_validate(
        {key: value for key, value in cluster.installed.items() if key in ("tests", "runner")}
    )
    if settings.tests.boot and settings.runner.enabled:
        for node in cluster.machines if nodes is None else nodes:
            wait_for(f"the boot test of {node}", partial(_has_ended, cluster, node), 180)


def _has_ended(cluster: Cluster, node: str) -> bool:
    spec, machine = (
        open_spec((cluster.api.find(f"{GPUNODES}/{node}") or {}).get("spec", {}))[0],
        cluster.machines[node],
    )
    if (test := spec.boot_test) is None or spec.run_under_way:
        return False
    present = machine.boot_id_file.read_text().strip(), machine.state()["driver.version"]
    return test.ended and (test.boot_id, test.driver) == present
