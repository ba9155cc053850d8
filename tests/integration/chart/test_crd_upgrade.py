"""Real Helm takes a cluster's CRDs from the last release to this one, back, and through an uninstall."""

import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import pytest
import yaml

from gpugate.kube.client import GPUNODES, HISTORIES, MAINTENANCES, REQUESTS, Api, ApiError, namespaced
from sandbox.cluster import NAMESPACE
from sandbox.paths import CHART
from sandbox.processes import python
from sandbox.shell import wait_for
from tests.integration.api.test_kinds import HOLD, RELEASE, create
from tests.integration.chart.helm import IMAGES

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
HOOK = "gpugate-upgrade-crd"
PODS = namespaced(NAMESPACE, "pods")


@pytest.fixture
def last_release_installed(cluster, last_release):
    """Puts a Helm release of the last chart in the place of the objects that the tests share."""
    chart = last_release / "charts/gpugate"
    cluster.kubectl("delete", "crd", "gpumaintenances.gpugate.io", "gpurequests.gpugate.io")
    cluster.kubectl("apply", "--server-side", "--force-conflicts", f"--filename={chart / 'crds'}")
    try:
        objects = [obj for obj in cluster.render() if obj["kind"] != "CustomResourceDefinition"]
        cluster.kubectl("delete", "--ignore-not-found", "--filename=-", stdin=yaml.safe_dump_all(objects))
        cluster.kubectl("delete", "crd", "gpuhistories.gpugate.io")
        cluster.helm("install", "gpugate", chart)
        yield
    finally:
        cluster.helm("uninstall", "gpugate", "--no-hooks", "--ignore-not-found")
        cluster.apply_chart()


def helm(cluster, *arguments):
    """Runs Helm, and ends the pods that check the image and the values, which no kubelet does here."""
    with ThreadPoolExecutor() as pool:
        values = {"images": IMAGES} if CHART in arguments else None
        command = pool.submit(cluster.helm, *arguments, values=values)
        while not wait([command], 0.2).done:
            for pod in ("gpugate-waiting-for-image-pull", "gpugate-validate-values"):
                with suppress(ApiError):
                    cluster.api.patch(f"{PODS}/{pod}/status", {"status": {"phase": "Succeeded"}})
        command.result()


def run_the_hook(cluster, folder):
    """Does what a kubelet would: runs the hook's command under its account, and reports its end."""
    query = {"labelSelector": f"job-name={HOOK}"}
    [pod] = wait_for("the hook's pod", lambda: list(cluster.api.items(PODS, query)))
    [container], [volume, *_] = pod["spec"]["containers"], pod["spec"]["volumes"]
    files = cluster.api.get(namespaced(NAMESPACE, "configmaps", volume["configMap"]["name"]))["data"]
    for name, text in files.items():
        (folder / name).write_text(text)
    mount = container["volumeMounts"][0]["mountPath"]
    arguments = [word.replace(mount, str(folder)) for word in container["command"][1:]]
    kubeconfig = cluster.account_kubeconfig(pod["spec"]["serviceAccountName"].removeprefix("gpugate-"))
    subprocess.run(python("cli", *arguments, f"--kubeconfig={kubeconfig}"), check=True)
    with pytest.raises(ApiError, match="cannot patch"):
        Api.connect(kubeconfig).patch(f"{DEFINITIONS}/gpuhistories.gpugate.io", {})
    cluster.api.patch(f"{PODS}/{pod['metadata']['name']}/status", {"status": {"phase": "Succeeded"}})


def test_new_crds_and_schemas_reach_an_upgraded_cluster_and_their_objects_are_kept(
    cluster, last_release_installed, tmp_path
):
    api = cluster.api
    wait_for("the old kinds", lambda: api.find(GPUNODES) and api.find(HISTORIES))
    specs = {GPUNODES: {"v": 2, "hold": {"by": "alice"}}, HISTORIES: {"v": 1, "last": 3}}
    for collection, spec in specs.items():
        create(api, collection, spec)

    with ThreadPoolExecutor() as pool:
        upgrade = pool.submit(helm, cluster, "upgrade", "gpugate", CHART, "--timeout=60s")
        run_the_hook(cluster, tmp_path)
        upgrade.result()

    for path in CHART.glob("**/crds/*.yaml"):
        wanted = yaml.safe_load(path.read_text())
        installed = api.get(f"{DEFINITIONS}/{wanted['metadata']['name']}")
        assert installed["spec"]["versions"] == wanted["spec"]["versions"]
    assert api.find(f"/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/{HOOK}") is None
    wait_for("the new kinds", lambda: api.find(MAINTENANCES) and api.find(REQUESTS))
    for collection, spec in ((MAINTENANCES, HOLD), (REQUESTS, RELEASE)):
        specs[collection] = create(api, collection, spec)["spec"]

    # The CRD needs no Job from here on. One would time out, as nothing runs it.
    for command in (
        ("upgrade", "gpugate", CHART, "--timeout=20s"),
        ("rollback", "gpugate", "1"),
        ("upgrade", "gpugate", CHART, "--timeout=20s"),
        ("uninstall", "gpugate", "--no-hooks"),
        ("install", "gpugate", CHART, "--timeout=20s"),
    ):
        helm(cluster, *command)
        assert {collection: api.get(f"{collection}/one")["spec"] for collection in specs} == specs
