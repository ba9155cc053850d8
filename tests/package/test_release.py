"""`make release`, against a real registry on loopback, with buildah and the sandbox's base images."""

import hashlib
import json
import os
import shlex
import subprocess

import pytest
import urllib3
import yaml

from gpugate import __version__
from sandbox import images
from sandbox.paths import CHART, PROJECT
from sandbox.processes import Processes
from sandbox.programs import FULL_TIER, install_debian, tool
from sandbox.registry import Registry
from sandbox.shell import run

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


@pytest.fixture
def registry():
    install_debian(FULL_TIER)
    processes = Processes()
    try:
        registry = Registry(processes)
        registry.preload_layers()
        yield registry
    finally:
        processes.close()


@pytest.fixture
def make_release(tmp_path):
    """Its `buildah` uses the sandbox's store of images, and leaves the machine's own alone."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/buildah").write_text(f'#!/bin/sh\nexec {shlex.join(images.buildah_command())} "$@"\n')
    (tmp_path / "bin/buildah").chmod(0o755)

    def call(**variables):
        variables = {"BUILDER": "buildah", "BASE_IMAGE": images.BASE, "DCGM_IMAGE": images.DCGM} | variables
        command = ["make", "--old-file=.venv/.ready", "release", f"DIST={tmp_path / 'dist'}"]
        done = subprocess.run(
            [*command, *map("=".join, variables.items())],
            cwd=PROJECT,
            env={**os.environ, "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return done.returncode, done.stdout

    return call


def fetch(registry, path):
    return urllib3.request("GET", f"http://{registry.address}/v2/{path}", headers={"Accept": MANIFEST}).data


@pytest.mark.timeout(900)
def test_the_pushed_chart_names_the_pushed_images_by_digest_and_dist_has_the_rest(
    registry, make_release, tmp_path
):
    status, printed = make_release(REGISTRY=registry.address)

    assert status == 0, printed
    chart = (f"oci://{registry.address}/charts/gpugate", f"--version={__version__}", "--plain-http")
    assert f"helm install gpugate {' '.join(chart)}" in printed
    expected = yaml.safe_load((CHART / "values.yaml").read_text())
    for key, name in (("services", "gpugate"), ("checks", "gpugate-checks")):
        manifest = fetch(registry, f"{name}/manifests/{__version__}")
        digest = hashlib.sha256(manifest).hexdigest()
        expected["images"][key] = f"{registry.address}/{name}:{__version__}@sha256:{digest}"
        image = json.loads(fetch(registry, f"{name}/blobs/{json.loads(manifest)['config']['digest']}"))
        assert ("NVIDIA_DRIVER_CAPABILITIES" in str(image["config"]["Env"])) == (key == "checks")
    assert yaml.safe_load(run(tool("helm"), "show", "values", *chart)) == expected
    checked = run("env", f"--chdir={tmp_path / 'dist'}", "sha256sum", "--check", "SHA256SUMS").splitlines()
    assert checked == [
        f"gpugate-{__version__}-py3-none-any.whl: OK",
        f"gpugate-{__version__}.tgz: OK",
        "gpugate-selftest: OK",
    ]
    assert os.access(tmp_path / "dist/gpugate-selftest", os.X_OK)


@pytest.mark.parametrize(
    ("variables", "told"),
    [
        ({}, "REGISTRY must be"),
        ({"REGISTRY": "oci://127.0.0.1:1"}, "with no scheme"),
        ({"REGISTRY": "127.0.0.1:1/Ops"}, "in lower case"),
        ({"REGISTRY": "127.0.0.1:1/a b;c"}, "it is '127.0.0.1:1/a b;c'"),
        ({"REGISTRY": "127.0.0.1:1", "PLATFORM": "linux/amd64,linux/arm64"}, "needs BUILDER=docker"),
    ],
)
def test_wrong_input_is_refused_before_anything_is_built(make_release, tmp_path, variables, told):
    status, printed = make_release(**variables)

    assert (status != 0, told in printed, (tmp_path / "dist").exists()) == (True, True, False), printed


def test_the_sandboxes_base_images_are_no_default():
    for name in ("Dockerfile", "Makefile", "charts/gpugate/values.yaml"):
        assert ":sandbox" not in (PROJECT / name).read_text()
