"""Over any order of faults, recoveries, operators' actions and restarts."""

import random
from collections import Counter
from itertools import pairwise

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from gpugate.core import names
from gpugate.core.incident import HISTORY_LENGTH
from gpugate.core.names import Condition, State
from gpugate.core.settings.controller_repair import LADDER
from monitor.controller.plan import actions
from monitor.controller.plan.marks import AUTOSCALER_ANNOTATIONS
from tests.unit.controller.model import GPUS, HOUR, UNVERIFIED, Model

NODES = [f"n{index}" for index in range(6)]
POOL = set(NODES[:3])
FOREIGN_TAINT = {"key": "example.com/maintenance", "effect": "NoSchedule"}
CONDITIONS = [Condition.XID, Condition.MEMORY, Condition.LINK]
RESTING = {State.HEALTHY, State.DEFERRED, State.NEEDS_HUMAN}
VALUES = {
    "budgets": {"held": 4, "disrupted": 2},
    "pools": [{"name": "a", "selector": {"pool": "a"}, "budgets": {"held": "70%", "disrupted": "1%"}}],
    "quarantine": {"cordon": True},
    "repair": {"replace": {"command": ["replace"], "perHour": 1}},
}
nodes = st.sampled_from(NODES)
modes = st.sampled_from(["repair", "repair", "repair", "drain", "block", "observe"])


class Watched(Model):
    """Checks every action at the moment that it is taken, against what is really wrong with the node."""

    def __init__(self):
        super().__init__(0, **VALUES)
        self.bad_gpus = set()  # nodes with a fault that only a check finds
        self.failed_own_check = set()  # since a repair last finished on the node
        self.foreign = set()
        self.launched = Counter()

    def apply(self, name, action):
        view = self.views[name]
        incident = view.spec.incident
        confirmed = incident and incident.failed_check and incident.failed_check.confirmed
        if isinstance(action, actions.Evict | actions.ForceDelete | actions.StartRepair):
            assert view.pause is None
            assert view.node.labels.get(names.MANAGED_LABEL) != "false"
            assert view.node.has_taint(names.UNHEALTHY_TAINT)
        if isinstance(action, actions.Evict | actions.ForceDelete):
            assert not action.pod.pinned
            may_leave = action.pod.unstarted or self.settings.mode in ("drain", "repair")
            assert action.pod.failure or (may_leave and (incident.faults or confirmed))
        if isinstance(action, actions.StartRepair):
            self.check_repair(name, view, action)
        if isinstance(action, actions.RunChecks):
            assert names.DRIVER_UPGRADE_LABEL not in view.node.labels
        super().apply(name, action)
        self.check_fleet()

    def answer(self, name, verdict, gpus):
        if verdict == "unhealthy":
            self.failed_own_check.add(name)
        super().answer(name, verdict, gpus)

    def end_job(self, name):
        if self.views[name].spec.state is State.REPAIRING:
            self.failed_own_check.discard(name)
        super().end_job(name)

    def check_repair(self, name, view, action):
        assert self.settings.mode == "repair"
        assert names.DRIVER_UPGRADE_LABEL not in view.node.labels
        # Judged by what happened to the node, never by the controller's own record of it.
        assert (
            name in self.failed_own_check
            or any(each.remedy in LADDER for each in view.record.findings)
            or view.node.conditions[Condition.XID].status == "Unknown"
        )
        assert all(
            pod.pinned or pod.gone_by or not (pod.uses_gpus or action.attempt.rung != "reset")
            for pod in view.pods
        )
        self.launched[action.step] += 1
        assert self.launched[action.step] == 1

    def check_fleet(self):
        views = self.views.items()
        held = {name for name, view in views if view.node.has_taint(names.UNHEALTHY_TAINT)}
        busy = {name for name, view in views if view.spec.state in (State.DRAINING, State.REPAIRING)}
        assert len(held) <= 4
        assert len(held & POOL) <= 2
        assert len(busy) <= 2
        assert len(busy & POOL) <= 1
        assert sum(view.spec.state is State.SUSPECT for _, view in views) <= 1
        times = sorted(self.replacements.values())
        assert all(later - earlier >= HOUR for earlier, later in pairwise(times))
        for name in self.foreign:
            node = self.views[name].node
            assert node.cordoned
            assert FOREIGN_TAINT in node.taints
            assert node.annotations[AUTOSCALER_ANNOTATIONS[0]] == "theirs"


class Fleet(RuleBasedStateMachine):
    @initialize(mode=modes, foreign=st.sets(nodes, max_size=2))
    def start(self, mode, foreign):
        self.model = Watched()
        self.model.foreign = foreign
        self.change_mode(mode)
        for name in NODES:
            self.add(name)

    def add(self, name, *taints):
        theirs = {"taints": taints}
        if name in self.model.foreign:
            annotations = {AUTOSCALER_ANNOTATIONS[0]: "theirs"}
            theirs = {"cordoned": True, "taints": (FOREIGN_TAINT, *taints), "annotations": annotations}
        self.model.add_node(name, "a" if name in POOL else None, **theirs)
        self.model.add_pod(name, 1)
        self.model.add_pod(name, 1, unstarted=True)
        self.model.add_pod(name, 0)
        self.model.add_pod(name, 0, pinned=True)

    @rule(
        some=st.sets(nodes, min_size=1),
        remedy=st.sampled_from(["none", "wait", "reset", "reboot", "replace"]),
        condition=st.sampled_from(CONDITIONS),
    )
    def fail(self, some, remedy, condition):
        for name in sorted(some):
            self.model.fail(name, remedy, condition)

    @rule(name=nodes, real=st.booleans(), bare=st.booleans(), namespace=st.sampled_from("xy"))
    def fail_a_check(self, name, real, bare, namespace):
        if real:
            self.model.bad_gpus.add(name)
        self.model.claim(name, namespace=namespace, workload=None if bare else namespace)

    @rule(name=nodes, rebooted=st.booleans())
    def recover(self, name, rebooted):
        self.model.bad_gpus.discard(name)
        self.model.recover(name)
        if rebooted:
            self.model.reboot(name)

    @rule(name=nodes)
    def go_blind(self, name):
        self.model.set_condition(name, Condition.XID, "Unknown")

    @rule(name=nodes)
    def release(self, name):
        self.model.release(name)

    @rule(paused=st.sampled_from([False, False, True]))
    def pause(self, paused):
        self.model.pause(paused)

    @rule(
        name=nodes, label=st.sampled_from([names.MANAGED_LABEL, names.DRIVER_UPGRADE_LABEL]), on=st.booleans()
    )
    def label(self, name, label, on):
        self.model.label(name, label, "false" if on else None)

    @rule(mode=modes)
    def change_mode(self, mode):
        self.model.configure(**VALUES, mode=mode)

    @rule(name=nodes)
    def protect_pods(self, name):
        self.model.protected.update(pod.uid for pod in self.model.views[name].pods if not pod.failure)

    @rule(name=nodes)
    def replace_machine(self, name):
        self.model.remove_node(name)
        self.model.bad_gpus.discard(name)
        self.add(name, UNVERIFIED)

    @rule(after=st.integers(0, 8), down=st.sampled_from([0, 0, HOUR]))
    def crash(self, after, down):
        self.model.turn(crash_after=after)
        self.model.now += down

    @rule(seconds=st.sampled_from([0, 1, 130, 700, 4000]))
    def wait(self, seconds):
        self.model.wait(seconds)

    @rule(cures=st.booleans(), rounds=st.integers(1, 4))
    def let_the_nodes_work(self, cures, rounds):
        for _ in range(rounds):
            self.model.wait(130)
            for name in NODES:
                self.work(name, cures)

    @rule(key=st.integers(0, 1 << 32))
    def have_a_busy_day(self, key):
        """Hypothesis favours few kinds of step, and alone would seldom get a node far up the ladder."""
        choose, model = random.Random(key).choice, self.model
        for name in sorted({choose(NODES), choose(NODES)}) * 25:
            match choose(range(10)):
                case 0:
                    model.fail(name, choose(["wait", "wait", "reset", "reboot"]), choose(CONDITIONS))
                case 1:
                    self.fail_a_check(name, real=True, bare=False, namespace=choose("xy"))
                case 2:
                    self.recover(name, rebooted=False)
                case 3 | 4:
                    model.wait(choose([130, 700]))
                case 5 | 6:
                    self.work(name, cures=False)
                case _:
                    self.recover_before_the_launch(name)

    def recover_before_the_launch(self, name):
        self.model.turn()
        spec = self.model.views[name].spec
        if spec.state is State.REPAIRING and not self.model.views[name].repairs:
            self.recover(name, rebooted=False)

    def work(self, name, cures):
        model, view = self.model, self.model.views[name]
        model.end_pods(name)
        if len(model.unfinished_checks(name)) == 1:
            model.answer(name, "unhealthy" if name in model.bad_gpus else "healthy", GPUS)
        if view.repairs and view.repairs[-1].succeeded is None:
            model.end_job(name)
            if "reset" not in view.repairs[-1].step:
                model.reboot(name)
            if cures:
                self.recover(name, rebooted=False)

    def work_until_at_rest(self, cures):
        for _ in range(200):
            self.let_the_nodes_work(cures, rounds=1)
            if {self.model.state(name) for name in NODES} <= {*RESTING, State.QUARANTINED}:
                return

    @invariant()
    def histories_are_bounded(self):
        assert all(len(view.spec.history) <= HISTORY_LENGTH for view in self.model.views.values())

    def teardown(self):
        if not hasattr(self, "model"):
            return
        model = self.model
        model.pause(False)
        for name in NODES:
            model.label(name, names.DRIVER_UPGRADE_LABEL, None)
        # Left alone with whatever is wrong, every node comes to rest.
        self.work_until_at_rest(cures=False)
        model.wait(50 * HOUR)
        taken = len(model.done(actions.Save))
        model.wait(2 * HOUR)
        assert len(model.done(actions.Save)) == taken
        assert {model.state(name) for name in NODES} <= RESTING
        # Once all is mended and rebooted, every node returns with no one's help, and no mark is left.
        for name in NODES:
            model.edit(name, pods=())
            self.recover(name, rebooted=True)
        self.work_until_at_rest(cures=True)
        for name in NODES:
            node = model.node(name)
            assert model.state(name) is State.HEALTHY
            assert model.views[name].check_pods == ()
            assert node.cordoned == (name in model.foreign)
            assert len(node.taints) == len(node.annotations) == (name in model.foreign)
            assert node.labels.keys() <= {names.MANAGED_LABEL}


TestFleet = seed(6)(Fleet).TestCase
TestFleet.settings = settings(
    max_examples=40,
    stateful_step_count=40,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
