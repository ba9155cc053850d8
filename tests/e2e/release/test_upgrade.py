"""`helm upgrade` alone takes the last release, with its own images, to this one."""

import pytest
import yaml

from gpugate import __version__
from gpugate.util.errors import GpugateError
from sandbox import images
from sandbox.paths import CHART
from sandbox.release import Buildah
from sandbox.shell import wait_for
from sandbox.workloads import is_running, pod_spec
from tests.integration.views.commands import as_json
from tests.releases import LAST_RELEASE, extract_release

WAIT = ("--wait", "--timeout=150s")
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
# The last release's code, on today's dependencies. To install its own would take minutes.
DOCKERFILE = """
FROM {base} AS old
USER 0
COPY . /src
RUN pip install --no-cache-dir --no-deps --force-reinstall /src
USER 65532:65532
"""


@pytest.fixture
def last_release(registry, release, tmp_path):
    """Returns its chart, and the values that name its images in the registry."""
    source, builder, names = extract_release(LAST_RELEASE, tmp_path), Buildah(buildah=images.buildah), {}
    for key, base in (("services", images.SERVICES), ("checks", images.CHECKS)):
        names[key] = release.images[key].replace(f":{__version__}@", ":last@").partition("@")[0]
        (source / "Dockerfile").write_text(DOCKERFILE.format(base=base))
        builder.build(source, "old", names[key])
        builder.push(source, "old", names[key], plain_http=True)
    return source / "charts/gpugate", {"images": names}


@pytest.mark.timeout(600)
def test_it_brings_the_crds_and_every_service_and_keeps_a_hold_and_a_job(
    cluster, stage, release, last_release
):
    chart, old_images = last_release
    definitions = [yaml.safe_load(path.read_text()) for path in CHART.glob("**/crds/*.yaml")]
    cluster.kubectl("delete", "--ignore-not-found", "crd", *(crd["metadata"]["name"] for crd in definitions))
    cluster.helm("install", "gpugate", chart, *WAIT, values=old_images)
    team = stage.namespace()
    stage.create_pod(team, "train", pod_spec(on="a100"))
    wait_for("the job", lambda: is_running(stage.pod(team, "train")), 90)
    stage.inject("remap-failed", "h100")
    held = wait_for(
        "the hold", lambda: cluster.node("h100")["metadata"]["labels"].get("gpugate.io/held-since")
    )
    upgrade = ("upgrade", "gpugate", release.chart, *release.helm_flags, *WAIT)

    with pytest.raises(GpugateError, match="--reuse-values"):
        cluster.helm(*upgrade, "--reuse-values")
    with pytest.raises(GpugateError, match=f"The chart is version {__version__}, but the image"):
        cluster.helm(*upgrade, values=old_images)
    cluster.helm(*upgrade, "--reset-values")

    for wanted in definitions:
        installed = cluster.api.get(f"{DEFINITIONS}/{wanted['metadata']['name']}")
        assert installed["spec"]["versions"] == wanted["spec"]["versions"]
    wait_for(
        "every part to be of this release",
        lambda: as_json(cluster.kubeconfig, "doctor", "--read-only")["checks"]["versions"]["outcome"] == "ok",
        90,
    )
    assert cluster.node("h100")["metadata"]["labels"]["gpugate.io/held-since"] == held
    [job] = stage.pod(team, "train")["status"]["containerStatuses"]
    assert ("running" in job["state"], job["restartCount"]) == (True, 0)
    cluster.install()  # with short waits
    stage.tidy()
