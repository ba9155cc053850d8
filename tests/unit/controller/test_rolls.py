"""Rolling maintenance on the virtual clock, with the real readers, planner and roll."""

import random

import pytest

from cli.holds.rolls import describe_roll
from gpugate.api import names
from gpugate.api.names import Condition
from gpugate.api.operator_action import OperatorAction
from gpugate.kube.events import timestamp
from monitor.controller.cache.read_operators import Maintenance, read_maintenance, salvage_maintenance
from monitor.controller.janitor import chores
from monitor.controller.node import actions
from monitor.controller.node.facts import Facts
from monitor.controller.rolls import plan
from tests.unit.controller.model import HOUR, MINUTE, Model

ROOMY = {"disrupted": "100%", "disruptedPerHour": "100%"}


class Rolling(Model):
    """Has one roll of all its nodes, and checks the limit after every write."""

    def __init__(self, nodes=6, limit=2, values=None, **spec):
        super().__init__(nodes, **{"budgets": ROOMY, **(values or {})})
        spec = {
            "nodes": list(self.views),
            "reason": "firmware",
            "drain": True,
            "maxUnavailable": limit,
        } | spec
        self.object = {"metadata": {"name": "roll", "uid": "roll"}, "spec": spec}
        self.lagging = False  # the nodes' reconcilers do not see the object's changes
        self.tainted = []  # a node's name, each time that it is taken out of service

    def apply(self, name, action):
        was_held = self.views[name].node.held
        if isinstance(action, actions.SetMaintenanceProgress) and action.name == "roll":
            self.object["status"]["nodes"][name] = action.progress.to_json()
        else:
            super().apply(name, action)
        if self.views[name].node.held and not was_held:
            self.tainted.append(name)
        views = (view for node, view in self.views.items() if node not in self.object["spec"].get("skip", ()))
        in_turn = [view for view in views if view.node.held and view.node.name in self.turns_so_far()]
        assert len(in_turn) <= self.object["spec"]["maxUnavailable"]

    def turns_so_far(self):
        return self.object.get("status", {}).get("roll", {}).get("turns", {})

    def facts(self, name):
        view = self.look(name)
        return view and Facts(view, view.spec, self.planner.fleet, self.settings, self.now)

    def turn(self, **options):
        super().turn(**options)
        status = plan.advance(
            Maintenance.read(self.object),
            self.now,
            look=self.facts,
            is_held=lambda name: name in self.views and self.views[name].node.held,
        )
        self.object["status"] = status.to_json()
        if not self.lagging:
            self.show(read_maintenance(self.object))

    def show(self, parts):
        for name, view in self.views.items():
            others = [part for part in view.maintenances if part.name != "roll"]
            wanted = (*others, *filter(None, [parts.get(name)]))
            if wanted != view.maintenances:
                self.edit(name, maintenances=wanted)

    @property
    def roll(self):
        self.settle()
        return Maintenance.read(self.object).status.roll

    def progress(self, name):
        self.settle()
        return read_maintenance(self.object)[name].progress

    def finish(self, name, verdict="healthy"):
        assert self.progress(name).phase == "Drained"
        self.reboot(name)
        self.wait(5 * MINUTE)
        self.answer(name, verdict)


def test_idle_nodes_go_first_and_each_next_one_only_after_a_pass():
    model = Rolling()
    for name, gpus in {"n0": 4, "n1": 1, "n2": 3, "n4": 2}.items():
        model.add_pod(name, gpus)
    assert (model.held(), model.evicted(), model.progress("n0").phase) == ({"n3", "n5"}, set(), "Waiting")

    model.wait(20 * HOUR)
    model.reboot("n3")
    model.wait(5 * MINUTE)
    assert (model.held(), model.progress("n3").phase) == ({"n3", "n5"}, "Verifying")
    model.answer("n3")
    assert (model.held(), model.progress("n1").phase, model.roll.done) == ({"n1", "n5"}, "Draining", "1/6")

    for name in ("n5", "n1", "n4", "n2", "n0"):
        model.end_pods(name)
        model.finish(name)
        assert "node passed verification" in model.progress(name).message
    assert model.tainted == ["n3", "n5", "n1", "n4", "n2", "n0"]
    assert (model.roll.phase, model.roll.done, model.held()) == ("Complete", "6/6", set())
    assert not any(news.warning for news in model.done(actions.Publish))
    assert not any(view.spec.maintenance or view.spec.probation_until for view in model.views.values())


def test_a_node_that_waits_for_its_turn_is_left_alone_and_its_reboot_counts_for_nothing():
    model = Rolling(2, limit=1)
    pod = model.add_pod("n1")
    model.settle()
    model.reboot("n1")
    model.release("n1")
    model.wait(MINUTE)
    assert (model.spec("n1").maintenance, model.evicted()) == ((), set())

    model.finish("n0")
    assert (model.progress("n1").phase, model.evicted()) == ("Draining", {pod.name})


@pytest.mark.parametrize(("force", "words"), [(False, "passed verification"), (True, "untested")])
def test_a_release_ends_the_work_as_a_reboot_does(force, words):
    model = Rolling(2, limit=1)
    model.settle()
    model.release("n0", force=force, accept=False)
    if not force:
        model.wait(MINUTE)
        assert model.held() == {"n0"}
        model.answer("n0")

    assert (model.held(), words in model.progress("n0").message) == ({"n1"}, True)


def test_a_release_that_overtakes_the_news_of_the_turn_still_ends_it():
    model = Rolling(1, limit=1, start=timestamp(1_000_100))
    model.settle()
    model.lagging = True
    model.wait(100)
    model.settle()
    model.release("n0", maintenance=("roll",))
    model.settle()

    model.lagging = False

    assert (model.roll.phase, model.held()) == ("Complete", set())


@pytest.mark.parametrize("how", ["a check fails", "a fault appears", "no answer"])
def test_a_failure_stops_the_roll_until_the_node_has_passed(how):
    model = Rolling()
    model.settle()
    model.reboot("n0")
    model.wait(5 * MINUTE)
    if how == "a check fails":
        model.answer("n0", "unhealthy")
    elif how == "a fault appears":
        model.fail("n0")
    model.wait(24 * HOUR)
    model.finish("n1")
    assert (model.roll.phase, model.roll.stopped_by, model.held()) == ("Stopped", ("n0",), {"n0"})
    assert "`gpugate hold --continue roll`" in model.object["status"]["message"]

    model.release("n0", force=False, accept=False)
    model.settle()
    model.recover("n0")
    model.wait(MINUTE)
    assert (model.state("n0"), model.roll.phase, model.held()) == ("Verifying", "Stopped", {"n0"})
    model.answer("n0")
    assert (model.roll.phase, model.held()) == ("Rolling", {"n2", "n3"})


def test_skipping_a_failed_node_lets_the_roll_go_on_and_leaves_it_held_for_its_fault():
    model = Rolling(2, limit=1)
    model.finish("n0", "unhealthy")
    assert model.roll.phase == "Stopped"

    model.object["spec"]["skip"] = ["n0"]
    model.finish("n1")

    assert (model.roll.phase, model.roll.done, model.held()) == ("Complete", "1/1", {"n0"})
    said = describe_roll(Maintenance.read(model.object))
    assert said.endswith("every node that is not skipped has had its turn. It skips n0.")


@pytest.mark.parametrize("paused", [False, True])
def test_a_fault_that_the_work_causes_and_the_reboot_ends_stops_and_repairs_nothing(paused):
    model = Rolling(2, limit=1, values={"mode": "repair"})
    model.settle()
    model.fail("n0", "reboot", Condition.DEVICE)
    model.wait(20 * MINUTE)
    model.pause(paused)
    model.recover("n0")
    model.reboot("n0")
    assert (model.roll.phase, model.repairs()) == ("Rolling", [])

    model.pause(False)
    model.wait(5 * MINUTE)
    model.answer("n0")
    assert (model.held(), model.spec().probation_until) == ({"n1"}, None)


def test_a_node_that_already_has_a_fault_goes_last():
    model = Rolling(2, limit=1)
    model.add_pod("n1")
    model.fail("n0")

    assert list(model.roll.turns) == ["n1"]


def test_a_node_whose_jobs_have_all_its_gpus_is_not_done_untested():
    model = Rolling(2, limit=1, drain=False)
    pods = [model.add_pod(name, 4) for name in ("n0", "n1")]
    assert (model.progress("n0").phase, model.evicted()) == ("Held", set())
    model.reboot("n0")
    model.wait(5 * MINUTE)
    assert (model.progress("n0").phase, model.held()) == ("Verifying", {"n0"})

    model.edit_pod(pods[0])
    model.settle()
    model.answer("n0")
    assert model.held() == {"n1"}


def test_a_node_keeps_its_place_while_another_hold_keeps_it_from_being_verified():
    model = Rolling(2, limit=1)
    model.settle()
    other = model.hold("n0")
    model.reboot("n0")
    model.wait(HOUR)
    assert (model.held(), other in model.progress("n0").message) == ({"n0"}, True)

    model.cancel("n0", other)
    model.wait(5 * MINUTE)
    model.answer("n0")
    assert model.held() == {"n1"}


def test_a_pod_that_asks_a_drain_to_wait_gets_its_wait():
    model = Rolling(1, limit=1)
    model.add_pod("n0", workload=None)
    model.wait(2 * HOUR)

    assert (model.progress("n0").phase, model.evicted()) == ("Draining", set())


def test_no_turn_begins_during_a_pause():
    model = Rolling(3, limit=1)
    model.pause()
    assert (model.roll.phase, model.held()) == ("Waiting", set())
    assert "gpugate resume" in model.object["status"]["message"]

    model.pause(False)
    model.edit("n0", pause=OperatorAction(by="ops"))
    assert model.held() == {"n1"}


def test_turns_begin_only_between_the_start_and_the_end_and_new_times_repeat_no_node():
    model = Rolling(3, limit=1, start=timestamp(1_003_600), end=timestamp(1_007_200))
    model.wait(HOUR - 1)
    assert (model.roll.phase, model.held()) == ("Waiting", set())
    model.wait(1)
    model.finish("n0")
    model.wait(2 * HOUR)
    model.finish("n1")  # the end does not return a node that someone is working on
    assert (model.roll.phase, model.roll.done, model.held()) == ("Expired", "2/3", set())

    model.object["spec"] |= {"start": timestamp(model.now + HOUR), "end": timestamp(model.now + 2 * HOUR)}
    model.wait(HOUR)
    model.finish("n2")
    assert (model.roll.phase, model.tainted) == ("Complete", ["n0", "n1", "n2"])


def test_nodes_that_cannot_be_held_take_no_place_and_keep_the_roll_from_completing():
    model = Rolling(3, limit=1)
    model.label("n0", names.MANAGED_LABEL, "false")
    model.remove_node("n1")
    model.finish("n2")

    assert (model.roll.phase, model.roll.stopped_by) == ("Stopped", ("n0", "n1"))
    assert list(chores.maintenance_chores([read_maintenance(model.object)], 0, is_known="n2".__eq__)) == []


def test_a_node_that_is_deleted_in_its_turn_stops_the_roll():
    model = Rolling(3, limit=1)
    model.settle()
    model.remove_node("n0")
    [chore] = chores.maintenance_chores(
        [read_maintenance(model.object)], model.now, is_known=model.views.__contains__
    )
    model.object["status"]["nodes"] |= dict.fromkeys(chore.nodes, chore.progress.to_json())

    assert (model.roll.phase, model.roll.stopped_by, model.held()) == ("Stopped", ("n0",), set())


def test_a_late_write_of_an_older_phase_does_not_hold_a_done_node_again():
    model = Rolling(2, limit=1)
    older = model.progress("n0").to_json()
    model.finish("n0")
    model.settle()

    model.object["status"]["nodes"]["n0"] = older
    model.show(read_maintenance(model.object))

    assert (model.held(), model.progress("n0").phase) == ({"n1"}, "Done")


def test_a_roll_that_cannot_be_read_holds_only_the_nodes_that_have_their_turn():
    model = Rolling()
    model.finish("n0")
    model.settle()

    assert salvage_maintenance(model.object).keys() == {"n1", "n2"}


def test_a_copy_of_the_object_does_not_inherit_its_turns():
    model = Rolling()
    model.settle()
    model.object["metadata"]["uid"] = "restored"

    assert all(part.awaits_turn for part in read_maintenance(model.object).values())


@pytest.mark.parametrize("seed", range(12))
def test_the_limit_holds_and_each_node_has_one_turn_whenever_the_controller_dies_or_lags(seed):
    chance, model, rebooted = random.Random(seed), Rolling(5), set()
    for name in chance.sample(sorted(model.views), 3):
        model.add_pod(name)

    for _ in range(2000):
        model.lagging = chance.random() < 0.5
        model.turn(crash_after=chance.choice([0, 1, 2, 3, 5, 99, 99, 99]))
        if model.object["status"]["roll"]["phase"] == "Complete":
            break
        model.now += chance.choice([0.1, 1, 20])
        name = chance.choice(sorted(model.views))
        model.end_pods(name)
        if model.object["status"]["nodes"][name]["phase"] == "Drained" and name not in rebooted:
            assert (model.views[name].node.held, model.views[name].pods) == (True, ())
            model.reboot(name)
            rebooted.add(name)
        if model.unfinished_checks(name):
            model.answer(name)

    assert (model.roll.phase, model.held()) == ("Complete", set())
    assert sorted(model.tainted) == sorted(rebooted) == sorted(model.views)
    assert all(view.spec.last_incident.passed for view in model.views.values())
