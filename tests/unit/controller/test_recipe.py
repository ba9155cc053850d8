"""The guards before the chroot. The recipes themselves run in the demo's scenes."""

import pytest

from gpugate.core.errors import InputError
from monitor.controller.recipe import root_for, run_recipe

HARMLESS = ["no-such-program"]


def test_nothing_runs_on_a_node_that_has_rebooted_since_the_order(tmp_path):
    boot_id = tmp_path / "proc/sys/kernel/random/boot_id"
    boot_id.parent.mkdir(parents=True)
    boot_id.write_text("second\n")

    assert run_recipe(HARMLESS, tmp_path, boot_id="first", retry_for=0).startswith("Nothing was run")


def test_a_folder_that_is_no_nodes_root_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not a node's root"):
        run_recipe(HARMLESS, tmp_path, boot_id="first", retry_for=0)


def test_only_nvidias_programs_run_in_the_driver_container_and_only_if_it_has_them(tmp_path):
    driver = tmp_path / "run/nvidia/driver"
    assert root_for("nvidia-smi", tmp_path) == tmp_path
    (driver / "usr/bin").mkdir(parents=True)
    for program in ("nvidia-smi", "systemctl"):
        (driver / "usr/bin" / program).touch()

    assert (root_for("nvidia-smi", tmp_path), root_for("systemctl", tmp_path)) == (driver, tmp_path)
