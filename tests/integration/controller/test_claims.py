"""DRA claims, against a real API server and scheduler."""

import pytest

from gpugate.api import names
from gpugate.api.report import Report, ReportedGpu
from gpugate.kube.client import GPUNODES, NODES, namespaced
from sandbox.cluster import NAMESPACE
from sandbox.shell import wait_for
from tests.integration.controller.rig import uuids
from tests.integration.dra import DRA, GROUP, served

pytestmark = pytest.mark.dra


def pod_with_claim(rig, namespace, name, driver):
    claims = namespaced(namespace, "resourceclaims", group=GROUP)
    requests = served([{"name": "r", "exactly": {"deviceClassName": driver}}])
    rig.api.create(claims, {"metadata": {"name": name}, "spec": {"devices": {"requests": requests}}})
    results = [{"request": "r", "driver": driver, "pool": "a", "device": name}]
    rig.api.patch(f"{claims}/{name}/status", {"status": {"allocation": {"devices": {"results": results}}}})
    container = {"name": "app", "image": "127.0.0.1:1/app", "resources": {"claims": [{"name": "c"}]}}
    entries = [{"name": "c", "resourceClaimName": name}]
    return rig.create_pod(
        namespace, name, {"nodeName": "a", "containers": [container], "resourceClaims": entries}
    )


def test_a_pod_that_claims_only_an_adapter_is_not_drained_and_holds_up_no_reset(cluster, rig, new_namespace):
    values, team = {"mode": "repair"}, new_namespace()
    cluster.apply_chart(values)
    cluster.add_node("a")
    adapter = pod_with_claim(rig, team, "nic", "dra.net")  # the controller finds this claim in its first list
    rig.start(values=values)
    wait_for("the GpuNode", lambda: cluster.api.find(f"{GPUNODES}/a"))
    rig.report("a")
    gpu = pod_with_claim(rig, team, "gpu", "gpu.nvidia.com")

    rig.fail("a", "reset")

    rig.finish_eviction(gpu)
    jobs = namespaced(NAMESPACE, "jobs", group="batch/v1")
    wait_for("the reset", lambda: list(cluster.api.items(jobs, {"labelSelector": names.STEP_LABEL})))
    assert rig.spec("a").incident.attempts[-1].repair == "reset"
    assert not rig.is_leaving(adapter)


def test_its_own_pod_gets_the_slices_and_the_whole_gpus_of_a_node(cluster, rig):
    cluster.add_node("dra", gpus=0, labels={"nvidia.com/gpu.present": "true"})
    kinds = {"gpu-0": "gpu", "gpu-1-mig-a": "mig", "gpu-1-mig-b": "mig"}
    devices = [{"name": name, "attributes": {"type": {"string": kind}}} for name, kind in kinds.items()]
    pool = {"name": "dra", "generation": 1, "resourceSliceCount": 1}
    objects = {
        "resourceslices/dra": {
            "driver": "gpu.nvidia.com",
            "nodeName": "dra",
            "pool": pool,
            "devices": devices,
        }
    }
    for kind in ("gpu", "mig"):
        expression = f"device.attributes['gpu.nvidia.com'].type == '{kind}'"
        objects[f"deviceclasses/{kind}.nvidia.com"] = {"selectors": [{"cel": {"expression": expression}}]}
    try:
        for path, spec in objects.items():
            collection, name = path.split("/")
            cluster.api.create(f"{DRA}/{collection}", {"metadata": {"name": name}, "spec": served(spec)})
        rig.start()
        wait_for("the GpuNode", lambda: cluster.api.find(f"{GPUNODES}/dra"))
        gpus = (ReportedGpu(uuid=uuids("dra")[0], model="H100"), ReportedGpu(uuid=uuids("dra")[1], mig=True))
        report = Report(heartbeat=cluster.api.now(), gpus=gpus)
        cluster.api.patch(f"{GPUNODES}/dra/status", {"status": report.to_json()})
        wait_for("the report to be seen", lambda: rig.metric('gpugate_fleet_gpus{model="H100"}'))

        cluster.api.patch(
            f"{NODES}/dra", {"spec": {"taints": [{"key": names.UNVERIFIED_TAINT, "effect": "NoSchedule"}]}}
        )

        [status] = rig.own_pod("dra")["status"]["resourceClaimStatuses"]
        claim = cluster.api.get(
            namespaced(NAMESPACE, "resourceclaims", status["resourceClaimName"], group=GROUP)
        )
        results = claim["status"]["allocation"]["devices"]["results"]
        assert {result["device"]: result["request"] for result in results} == {
            "gpu-0": "gpus",
            "gpu-1-mig-a": "slices",
            "gpu-1-mig-b": "slices",
        }
    finally:
        for path in objects:
            cluster.api.delete(f"{DRA}/{path}")
