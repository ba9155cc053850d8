"""The example values for node-problem-detector, with conditions as the detector writes them."""

import yaml

from sandbox.paths import PROJECT
from tests.integration.controller.rig import NO_RUNNER

EXAMPLE = yaml.safe_load((PROJECT / "examples/values/node-problem-detector.yaml").read_text())
VALUES = {**EXAMPLE, **NO_RUNNER, "budgets": {"held": "100%"}}


def test_the_detectors_restart_ends_no_hold_but_a_reboot_or_a_release_does(cluster, rig, gpugate):
    cluster.apply_chart(VALUES)
    rig.start("a", "b", "c", values=VALUES)
    rig.set_condition("a", "DiskBadBlock", "True", "DiskBadBlock")
    rig.set_condition("b", "KernelDeadlock", "True", "DockerHung")
    assert rig.reaches("a", "NeedsHuman").reason == "NoRepair"
    assert rig.reaches("b", "NeedsHuman").reason == "RepairNotAllowed"

    rig.set_condition("a", "DiskBadBlock", "False", "DiskBadBlock")
    rig.set_condition("b", "KernelDeadlock", "False", "KernelHasNoDeadlock")
    rig.crash_and_restart()
    # Once the controller has acted on this later change, it has seen the two above.
    rig.set_condition("c", "CperHardwareErrorFatal", "True", "CperHardwareErrorFatal")
    rig.reaches("c", "NeedsHuman")

    assert [rig.spec(node).state for node in "ab"] == ["NeedsHuman", "NeedsHuman"]
    assert "DiskBadBlock, which stays active until a reboot or a release" in gpugate("why", "a")[1]

    code, output = gpugate("release", "a", "--reason=the disk is replaced")
    assert code == 0, output
    rig.report("b", boot_id="second-boot")
    for node in "ab":
        rig.answer_checks(node)
        rig.reaches(node, "Healthy")
