"""The repair steps, and the escalation from one to the next."""

import pytest

from gpugate.api import names
from gpugate.api.names import AUTOSCALER_ANNOTATIONS, Condition
from monitor.controller.node import actions
from monitor.controller.node.marks import PAUSED_OPERAND
from tests.unit.controller.model import GPUS, HOUR, MINUTE, Model

REPLACE = {"replace": {"command": ["replace"]}}
PLUGIN = "nvidia.com/gpu.deploy.device-plugin"


def cure(model, name="n0"):
    model.settle()
    model.end_job(name)
    if model.repairs()[-1] != "reset":
        model.reboot(name)
    model.settle()
    model.recover(name)
    model.wait(20 * MINUTE)


def test_a_reset_frees_the_driver_names_its_gpu_and_acknowledges_only_what_it_cures():
    model = Model(mode="repair")
    model.label("n0", PLUGIN, "true")
    model.edit_record("n0", driver_released=False)
    model.fail("n0", "reset", gpu=GPUS[2])
    model.heat("n0")
    assert (model.spec().release_driver, model.repairs()) == (True, [])
    assert model.node().labels[PLUGIN] == PAUSED_OPERAND

    model.edit_record("n0", driver_released=True)
    assert model.done(actions.StartRepair)[0].attempt.gpus == (GPUS[2],)
    model.end_job("n0")

    assert [(ack.key, ack.accepted) for ack in model.spec().acknowledged] == [
        ("GpuXidFault/Broken/GPU-2", False)
    ]
    assert (model.spec().release_driver, model.node().labels[PLUGIN]) == (False, "true")


def test_a_repaired_node_returns_only_after_its_own_checks_and_autoscalers_keep_off_meanwhile():
    model = Model(mode="repair")
    model.fail("n0")
    cure(model)
    assert model.state() == "Verifying"
    assert set(AUTOSCALER_ANNOTATIONS) <= model.node().annotations.keys()
    assert model.done(actions.RunChecks)[0].plan.level == "deep"

    model.answer("n0")

    assert (model.spec().reason, model.held()) == ("Verified", set())
    assert model.node().annotations == {"gpugate.io/owned": "probation"}


@pytest.mark.parametrize("answer", [{"verdict": "inconclusive", "only": names.NVML}, {"gpus": GPUS[1:]}])
def test_checks_that_prove_nothing_neither_release_nor_escalate(answer):
    model = Model(mode="repair", repair=REPLACE)
    model.fail("n0")
    cure(model)

    model.answer("n0", **answer)
    model.wait(48 * HOUR)

    assert (model.spec().reason, model.repairs()) == ("VerifyOverdue", ["reboot"])


def test_each_repair_step_is_tried_once_however_it_fails_and_then_a_human_is_needed():
    model = Model(mode="repair", repair=REPLACE)
    model.fail("n0", "reset")
    model.settle()
    model.end_job("n0", succeeded=False)
    cure(model)
    model.answer("n0", "unhealthy")
    model.wait(48 * HOUR)

    assert model.repairs() == ["reset", "reboot", "replace"]
    assert (model.state(), model.spec().reason) == ("NeedsHuman", "LadderUsedUp")


def test_a_fault_that_outlasts_a_reset_gets_a_reboot():
    model = Model(mode="repair")
    model.fail("n0", "reset")
    model.settle()
    model.end_job("n0")
    model.fail("n0", "reset")

    model.wait(3 * MINUTE - 1)
    assert model.repairs() == ["reset"]
    model.wait(2)
    assert model.repairs() == ["reset", "reboot"]


def test_a_reboot_is_known_by_its_boot_id_and_its_job_is_never_made_twice():
    model = Model(mode="repair")
    model.fail("n0")
    model.settle()
    model.end_job("n0")
    assert model.state() == "Repairing"

    model.edit("n0", repairs=())
    model.restart()
    assert model.repairs() == ["reboot"]
    model.reboot("n0")
    assert model.state() == "Verifying"


def test_a_node_that_keeps_coming_back_escalates_until_the_window_has_passed():
    model = Model(mode="repair")
    for pause in (0, 0, 0, 25 * HOUR):
        model.wait(pause)
        model.fail("n0", "reset")
        cure(model)
        model.answer("n0")
        assert model.state() == "Healthy"

    assert model.repairs() == ["reset", "reset", "reboot", "reset"]


def test_the_hourly_cap_on_replacements_outlives_the_nodes_and_the_controller():
    model = Model(mode="repair", repair=REPLACE, budgets={"disrupted": 5})
    for name in ("n0", "n1", "n2"):
        model.fail(name, "replace", code=f"Only{name}")
    assert len(model.repairs()) == 2
    model.remove_node("n0")
    model.remove_node("n1")
    model.restart()

    model.wait(HOUR - 1)
    assert model.spec("n2").waiting_for == "room in repair.replace.perHour"
    model.wait(2)
    assert len(model.repairs()) == 3


def test_no_repair_or_verification_runs_during_a_driver_upgrade():
    model = Model(mode="repair")
    model.label("n0", names.DRIVER_UPGRADE_LABEL, "pod-restart-required")
    model.fail("n0")
    model.wait(HOUR)
    assert model.repairs() == []
    model.label("n0", names.DRIVER_UPGRADE_LABEL, "upgrade-done")
    cure(model)

    model.label("n0", names.DRIVER_UPGRADE_LABEL, "drain-required")
    model.wait(5 * HOUR)

    assert (model.state(), model.views["n0"].check_pods) == ("Verifying", ())
    model.label("n0", names.DRIVER_UPGRADE_LABEL, "upgrade-done")
    model.settle()
    model.answer("n0")
    assert model.state() == "Healthy"


@pytest.mark.parametrize(("remedy", "never"), [("wait", []), ("none", []), ("reboot", ["RdmaPortFault"])])
def test_a_port_that_is_down_is_never_rebooted_however_long_or_often(remedy, never):
    model = Model(mode="repair", repair={"never": never})
    for _ in range(4):
        model.recover("n0")
        model.wait(MINUTE)
        model.fail("n0", remedy, Condition.RDMA_PORT, gpu=None)
        model.wait(HOUR)
    model.wait(48 * HOUR)

    assert (model.state(), model.repairs()) == ("NeedsHuman", [])


def test_raising_the_mode_takes_up_a_node_that_waited_for_a_human():
    model = Model()
    model.fail("n0")
    assert model.state() == "NeedsHuman"

    model.configure(mode="repair")

    assert model.repairs() == ["reboot"]


def test_a_reboot_by_hand_has_a_failed_check_verified():
    model = Model()
    model.claim("n0", finished=True)
    model.settle()
    model.answer("n0", "unhealthy")
    model.wait(HOUR)
    assert model.state() == "NeedsHuman"

    model.reboot("n0")
    model.wait(3 * MINUTE)
    model.answer("n0", "inconclusive", only=names.NCCL_LOOPBACK)
    model.wait(2 * MINUTE)
    assert model.state() == "Verifying"
    model.answer("n0")

    assert model.state() == "Healthy"
    assert model.node().conditions[Condition.PREFLIGHT].status == "False"


def test_a_check_that_failed_before_a_repair_is_run_again_before_the_next_repair():
    model = Model(mode="repair")
    model.claim("n0", finished=True)
    model.settle()
    model.answer("n0", "unhealthy")
    model.settle()
    model.end_job("n0")

    model.heat("n0")
    model.wait(HOUR)
    model.recover("n0")
    model.wait(3 * MINUTE)
    assert (model.state(), model.repairs()) == ("Verifying", ["reset"])

    model.answer("n0", "unhealthy")
    assert model.repairs() == ["reset", "reboot"]


def test_a_check_that_fails_over_a_bad_port_leads_to_no_repair():
    model = Model(mode="repair")
    model.claim("n0", finished=True)
    model.settle()
    model.answer("n0", "unhealthy", code="RdmaSlow")
    model.turn()

    model.fail("n0", "none", Condition.RDMA_PORT, gpu=None)
    model.wait(HOUR)

    assert (model.state(), model.repairs()) == ("NeedsHuman", [])


@pytest.mark.parametrize(("minutes", "state"), [(15, "Verifying"), (600, "NeedsHuman")])
def test_a_driver_that_is_slow_to_load_after_a_reboot_gets_no_machine_replaced(minutes, state):
    model = Model(mode="repair", repair=REPLACE)
    model.fail("n0", "reboot", Condition.DEVICE)
    model.settle()
    model.reboot("n0")

    model.wait(minutes * MINUTE)
    assert model.state() == state
    model.recover("n0")
    model.wait(3 * MINUTE)
    model.answer("n0")

    assert (model.state(), model.repairs()) == ("Healthy", ["reboot"])


def test_a_reboot_that_an_outage_kept_from_starting_is_not_skipped():
    model = Model(mode="repair", repair=REPLACE)
    model.fail("n0")
    while model.views["n0"].spec.state != "Repairing":
        model.turn()

    model.now += HOUR
    model.restart()

    assert model.repairs() == ["reboot"]


def test_a_repair_that_cannot_be_created_needs_a_human_and_not_a_harsher_one():
    class Refusing(Model):
        def apply(self, name, action):
            super().apply(name, action)
            if isinstance(action, actions.StartRepair):
                self.edit(name, repairs=())
                self.dirty.discard(name)

    model = Refusing(mode="repair", repair=REPLACE)
    model.fail("n0")
    model.wait(48 * HOUR)

    assert (model.spec().reason, set(model.repairs())) == ("RepairCannotStart", {"reboot"})


def test_a_node_returns_by_itself_when_an_overdue_driver_upgrade_ends():
    model = Model()
    model.heat("n0")
    model.settle()
    model.recover("n0")
    model.settle()
    model.label("n0", names.DRIVER_UPGRADE_LABEL, "drain-required")
    model.wait(25 * HOUR)
    assert model.spec().reason == "UpgradeOverdue"

    model.label("n0", names.DRIVER_UPGRADE_LABEL, "upgrade-done")
    model.wait(3 * MINUTE)

    assert model.state() == "Healthy"


def test_a_reset_waits_out_an_agent_that_is_late_but_not_one_that_is_gone():
    model = Model(mode="repair")
    model.edit_record("n0", driver_released=False)
    model.fail("n0", "reset")

    model.wait(45)
    assert model.repairs() == []
    model.wait(30)
    assert model.repairs() == ["reset"]
