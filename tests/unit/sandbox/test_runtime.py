"""The wrapper around runc, with a stand-in for runc that prints its arguments."""

import json
import os
import subprocess

import pytest

from sandbox.nodes.runtime import write_wrapper

MACHINE = "/run/machine"
NCCL = "opt/gpugate/lib/python3.13/site-packages/nvidia/nccl/lib"


@pytest.fixture
def bundle(tmp_path):
    (folder := tmp_path / "a bundle").mkdir()
    return folder


@pytest.fixture
def create(tmp_path, bundle, monkeypatch):
    """Calls the wrapper as containerd does, with this text as the container's configuration."""
    (tmp_path / "runc").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "runc").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    write_wrapper(tmp_path / "bin", MACHINE)

    def call(text):
        (bundle / "config.json").write_text(text)
        command = [tmp_path / "bin/runc", "create", "--bundle", bundle, "id"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    return call


def configuration(*sources):
    mounts = [{"source": source, "destination": f"/{index}"} for index, source in enumerate(sources)]
    return json.dumps({"root": {"path": "rootfs"}, "mounts": mounts}, separators=(",", ":"))


def mounts(bundle):
    found = json.loads((bundle / "config.json").read_text())["mounts"]
    return {mount["destination"]: mount["source"] for mount in found}


def test_a_container_that_mounts_the_root_gets_the_simulated_machine(create, bundle):
    done = create(configuration("/", "/var/lib/gpugate"))

    assert done.stdout.splitlines() == ["create", "--bundle", str(bundle), "id"]
    assert mounts(bundle) == {"/0": MACHINE, "/1": "/var/lib/gpugate"}


def test_it_also_gets_the_stand_in_for_nccl_if_its_image_has_the_real_one(create, bundle):
    (bundle / "rootfs" / NCCL).mkdir(parents=True)

    create(configuration("/"))

    assert mounts(bundle) == {"/0": MACHINE, f"/{NCCL}": f"{MACHINE}/run/nvidia/driver/usr/lib64"}


def test_any_other_container_is_left_alone(create, bundle):
    (bundle / "rootfs" / NCCL).mkdir(parents=True)

    assert create(configuration("/data")).returncode == 0
    assert (bundle / "config.json").read_text() == configuration("/data")


def test_no_container_is_created_with_the_real_root_if_the_edit_fails(create):
    done = create(configuration("/")[:-1])

    assert done.returncode != 0
    assert done.stdout == ""
