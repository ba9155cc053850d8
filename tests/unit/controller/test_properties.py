"""Over any order of faults, requests, maintenance, restarts, conflicts, stale caches and lost records.

It is seeded and quick. With GPUGATE_LONG=1000, it tries so many fresh examples.
"""

import os
import random
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from gpugate.api import names
from gpugate.api.gpunode import HISTORY_LENGTH, VERSION
from gpugate.api.names import Condition, State
from gpugate.api.request import RequestSpec, RequestStatus
from gpugate.api.result import CheckResult
from gpugate.api.runner_report import ProvenFailure, RunnerReport
from gpugate.fleet.supply import Inventory, Offer, Supply
from gpugate.kube.announcements import Announcement
from monitor.controller.cache.read_platform import Platform
from monitor.controller.cache.snapshot import Request
from monitor.controller.node import actions
from tests.unit.controller.model import GPU, GPUS, HOUR, MINUTE, UNVERIFIED, Model
from tests.unit.controller.test_records import DAMAGE
from tests.unit.controller.watched import (
    BY_PLATFORM,
    EMPTY_PASSES,
    FINALIZER,
    FOREIGN_TAINT,
    LOCAL,
    NODES,
    OVER_RDMA,
    PLATFORM_TAINT,
    POOL,
    REQUEST,
    SCALE_DOWN_DISABLED,
    VALUES,
    Watched,
    is_disrupted,
    is_worked_on,
)

CONDITIONS = [Condition.XID, Condition.MEMORY, Condition.LINK]
RESTING = {State.HEALTHY, State.DEFERRED, State.NEEDS_HUMAN, State.MAINTENANCE}
pytestmark = pytest.mark.timeout(0 if os.environ.get("GPUGATE_LONG") else 900)
LONG = int(os.environ.get("GPUGATE_LONG", 0))
NEWER = {"v": VERSION + 1}
OTHERS_WORK = Announcement("medik8s.io/drain", "underWay", "", None)
PLATFORMS_WORK = Announcement(PLATFORM_TAINT, "underWay", "", None)
nodes = st.sampled_from(NODES)
modes = st.sampled_from(["repair", "repair", "repair", "drain", "block", "observe"])


class Fleet(RuleBasedStateMachine):
    model_class = Watched
    jobs_fail = False
    boot_delay = MINUTE  # after a Job that fails

    @initialize(
        mode=modes,
        foreign=st.sets(nodes, max_size=2),
        skew=st.dictionaries(nodes, st.sampled_from([-7 * HOUR, -10 * MINUTE, 10 * MINUTE])),
        by_dra=st.sets(nodes, max_size=2),
        by_cordon=st.sets(nodes, max_size=2),
        scope=st.sampled_from(["auto", "node", "gpu"]),
        idle_tests=st.booleans(),
        platform=st.sampled_from([None, "listens", "listens", "ignores"]),
        from_outside=st.booleans(),
        force=st.booleans(),
    )
    def start(self, mode, foreign, skew, by_dra, by_cordon, scope, idle_tests, platform, from_outside, force):
        self.model, self.newer = self.model_class(), {}
        self.by_dra, self.by_cordon = by_dra, by_cordon - foreign
        self.platform, steps = platform, BY_PLATFORM if platform else VALUES["repair"]
        self.values = VALUES | {
            "drain": {"scope": scope, "forceDelete": force},
            "tests": {"idle": {"enabled": idle_tests}},
            "repair": steps | {"unresponsive": {"enabled": from_outside}},
        }
        self.model.foreign, self.model.skew = foreign, skew
        self.change_mode(mode)
        for name in NODES:
            self.add(name)
        node_type = self.model.spec().node_type
        self.model.apply("n0", actions.RecordBaselines(node_type, (LOCAL, OVER_RDMA)))

    def add(self, name, *taints):
        theirs = {"taints": taints}
        if name in self.model.foreign:
            annotations = {SCALE_DOWN_DISABLED: "theirs"}
            theirs = {"cordoned": True, "taints": (FOREIGN_TAINT, *taints), "annotations": annotations}
        offered = {
            "supply": Supply(offers=(Offer(GPU, len(GPUS), len(GPUS)),)),
            "allocatable": {GPU: len(GPUS)} | ({"rdma/ib": 4} if name in POOL else {}),
        }
        if name in self.by_dra:
            offered = {"allocatable": {}, "gpu_resource": ""}
        platform = Platform(finalizers=(FINALIZER,) if name != NODES[-1] else ())
        self.model.add_node(name, "a" if name in POOL else None, platform=platform, **theirs, **offered)
        self.model.edit(name, by_dra=name in self.by_dra, taint_not_tolerated=name in self.by_cordon)
        self.model.edit_record(name, inventory=Inventory(len(GPUS), model="H100"), driver_version="570.1")
        self.model.place(self.model.add_pod(name, 1), GPUS[1])
        self.model.place(self.model.add_pod(name, 1, unstarted=True), GPUS[0])
        self.model.add_pod(name, 0)
        self.model.add_pod(name, 0, daemon_or_mirror=True)

    @rule(
        some=st.sets(nodes, min_size=1),
        remedy=st.sampled_from(["none", "wait", "reset", "reboot", "replace"]),
        condition=st.sampled_from(CONDITIONS),
        alike=st.booleans(),
    )
    def fail(self, some, remedy, condition, alike):
        for name in sorted(some):
            self.model.fail(name, remedy, condition, "Broken" if alike else f"Only{name}")

    @rule()
    def resume_the_shared_fault(self):
        self.model.resume("Broken")

    @rule(some=st.sets(nodes, min_size=1))
    def conflict(self, some):
        self.model.conflicts |= some

    @rule(name=nodes, only_pods=st.booleans())
    def fall_behind(self, name, only_pods):
        model = self.model
        if only_pods:
            model.stale_pods.setdefault(name, model.views[name].pods)
            if not model.views[name].node.held:
                model.add_pod(name)
        else:
            model.stale.setdefault(name, model.views[name])

    @rule(some=st.sets(nodes, min_size=1), seconds=st.sampled_from([0, 200]))
    def fail_during_a_cold_start(self, some, seconds):
        self.model.start_cold()
        self.fail(some, "reboot", Condition.XID, alike=False)
        self.model.wait(seconds)
        self.model.list_pods()

    @rule()
    def catch_up(self):
        self.model.catch_up()

    @rule(name=nodes, damage=st.sampled_from([None, None, NEWER, *DAMAGE[:1], *DAMAGE[2:]]))
    def spoil_a_record(self, name, damage):
        if name not in self.newer:
            self.newer |= {name: self.model.views[name].spec.to_json()} if damage == NEWER else {}
            self.model.damage(name, **damage) if damage else self.model.delete_record(name)

    @rule(name=nodes, real=st.booleans(), bare=st.booleans(), namespace=st.sampled_from("xyz"))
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
    def lose_the_kernel_log(self, name):
        self.model.set_condition(name, Condition.XID, "Unknown")

    @rule(name=nodes, force=st.booleans())
    def release(self, name, force):
        self.model.release(name, force=force, accept=False)

    @rule(name=nodes, kind=st.sampled_from(["force", "release", "verify", "acknowledge"]))
    def request_just_before_a_fault(self, name, kind):
        self.model.heat(name)
        self.model.settle()
        if kind in ("verify", "acknowledge"):
            self.request(name, kind)
        else:
            self.release(name, force=kind == "force")
        self.model.fail(name, "reboot", Condition.MEMORY, f"Late{name}")
        self.model.settle()

    @rule(name=nodes)
    def create_a_request_again(self, name):
        """As GitOps does with one that has been cleaned up. It covers nothing that the first did not."""
        requests = self.model.views[name].requests
        if requests:
            again = replace(requests[0], uid=f"again-{next(self.model.serial)}", status=RequestStatus())
            self.model.edit(name, requests=(*requests[1:], again))

    @rule(name=nodes, action=st.sampled_from(["release", "acknowledge"]))
    def request_without_naming_anything(self, name, action):
        spec = RequestSpec(node=name, action=action, force=True)
        uid = f"bare-{next(self.model.serial)}"
        self.model.edit(
            name, requests=(*self.model.views[name].requests, Request(uid, uid, spec, self.model.now))
        )

    @rule(
        name=nodes,
        ahead=st.sampled_from([None, None, 0, 10 * MINUTE, 3 * HOUR]),
        lasts=st.sampled_from([None, None, HOUR]),
        drain=st.booleans(),
    )
    def hold(self, name, ahead, lasts, drain):
        now, times = self.model.now, {}
        if ahead is not None:
            times["start"] = now + ahead
        if lasts:
            times["end"] = now + (ahead or 0) + lasts
        self.model.hold(name, drain=drain, **times)

    @rule(name=nodes)
    def fill_the_budget_during_a_window(self, name):
        self.hold(name, ahead=0, lasts=None, drain=False)
        self.model.settle()
        self.fail(set(NODES) - {name}, "reboot", Condition.XID, alike=False)
        self.model.settle()
        self.model.restart()
        self.model.wait(700)
        self.work(name, cures=False)
        self.model.settle()

    @rule(name=nodes)
    def cancel_a_hold(self, name):
        for hold in self.model.views[name].maintenances[:1]:
            self.model.cancel(name, hold.name)

    @rule(name=nodes, how=st.sampled_from(sorted(EMPTY_PASSES)))
    def pass_without_proof(self, name, how):
        model = self.model
        model.fail(name, "reset", code=f"Only{name}")
        model.settle()
        self.recover(name, rebooted=True)
        model.wait(700)
        if len(model.unfinished_checks(name)) == 1:
            model.finish_run(name, how)
        model.settle()

    @rule(name=nodes, begins=st.booleans())
    def let_someone_else_work(self, name, begins):
        self.announce(name, OTHERS_WORK, begins)

    def announce(self, name, work, begins):
        others = tuple(mark for mark in self.model.views[name].node.announcements if mark != work)
        self.model.edit_node(name, announcements=(*others, work) if begins else others)

    @rule(some=st.sets(nodes, min_size=1, max_size=4), answers=st.sampled_from([False, False, True]))
    def answer_or_fall_silent(self, some, answers):
        for name in sorted(some):
            self.model.set_answering(name, answers)

    @rule(name=nodes, bystanders=st.sets(nodes, max_size=3), remedy=st.sampled_from(["wait", "reboot"]))
    def hang_during_an_incident(self, name, bystanders, remedy):
        self.model.fail(name, remedy, code=f"Only{name}")
        self.answer_or_fall_silent({name, *bystanders}, answers=False)
        self.model.wait(20 * MINUTE)

    @rule(name=nodes, seconds=st.sampled_from([0, 2 * HOUR, 6 * HOUR]))
    def leave_a_repair_with_the_platform(self, name, seconds):
        self.model.fail(name, "reboot", code=f"Only{name}")
        self.model.wait(130)
        self.model.end_pods(name)
        self.model.wait(200)
        self.work_as_the_platform(name, cures=False)
        self.model.wait(seconds)

    @rule(name=nodes)
    def fail_jobs_that_cycle_the_power(self, name):
        self.jobs_fail = True
        for _ in range(8):
            self.model.fail(name, "powerCycle", code=f"Only{name}")
            self.model.wait(700)
            self.work(name, cures=True)
            self.model.wait(20)
        self.jobs_fail = False

    @rule(name=nodes)
    def let_someone_else_work_during_a_drain(self, name):
        self.protect_pods(name)
        self.model.fail(name, "reboot", code=f"Only{name}")
        self.model.wait(130)
        self.let_someone_else_work(name, begins=True)

    @rule(name=nodes)
    def fail_in_the_runner(self, name):
        model = self.model
        pod = model.add_pod(name, finished=True)
        result = CheckResult(
            check=names.NCCL_LOOPBACK, verdict="unhealthy", code="WrongSums", remedy="reset", gpus=GPUS[:1]
        )
        boot = model.views[name].record.boot_id
        failure = ProvenFailure(
            id=pod.uid, boot_id=boot, namespace=pod.namespace, pod=pod.name, pod_uid=pod.uid, result=result
        )
        model.bad_gpus.add(name)
        model.failed_own_check.add(name)
        model.edit_record(name, runner=RunnerReport(failures=(failure,)))

    @rule(name=nodes, other=nodes, fails_first=st.booleans())
    def register_again(self, name, other, fails_first):
        """The same GPUs come back under a new Node, or change places with another node's."""
        model = self.model
        if fails_first:
            self.fail_in_the_runner(name)
        model.catch_up()
        model.settle()
        incident = model.views[name].spec.incident
        permanent = incident and (
            incident.confirmed or any(fault.remedy != "wait" for fault in incident.faults)
        )
        was_confirmed = (
            bool(permanent) and name not in self.newer and not model.is_hands_off(model.views[name])
        )
        for node, target in ((name, other), (other, name)):
            if model.views[node].node.held:
                model.beyond_budget.add(target)  # its hold goes with the GPUs
        boards = model.boards[name], model.boards[other]
        were_bad = {name: other in model.bad_gpus, other: name in model.bad_gpus}
        for node in {name, other}:
            model.remove_node(node)
            self.newer.pop(node, None)
            self.add(node)
        model.fit(other, boards[0])
        model.fit(name, boards[1])
        model.bad_gpus.update(node for node, bad in were_bad.items() if bad)
        model.failed_own_check.update(node for node, bad in were_bad.items() if bad)
        assert not was_confirmed or model.state(other) is not State.HEALTHY, "a confirmed fault was forgotten"

    @rule(name=nodes, kind=st.sampled_from(["verify", "acknowledge"]))
    def request(self, name, kind):
        self.model.request(name, kind)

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
        self.model.configure(**self.values, mode=mode)

    @rule(name=nodes)
    def protect_pods(self, name):
        self.model.protected.update(pod.uid for pod in self.model.views[name].pods if not pod.failure)

    @rule(name=nodes)
    def replace_machine(self, name):
        self.model.remove_node(name)
        self.newer.pop(name, None)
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
        """Hypothesis favours few kinds of step, and would seldom get a node to the later repair steps."""
        choose, model = random.Random(key).choice, self.model
        for name in sorted({choose(NODES), choose(NODES)}) * 25:
            match choose(range(10)):
                case 0:
                    model.fail(
                        name, choose(["wait", "wait", "reset", "reboot"]), choose(CONDITIONS), f"Only{name}"
                    )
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
        self.work_as_the_platform(name, cures)
        model, view = self.model, self.model.views[name]
        job = view.repairs[-1] if view.repairs and view.repairs[-1].succeeded is None else None
        if view.node.platform.silent and not (job and "powercycle" in job.step):
            return
        model.end_pods(name)
        if len(model.unfinished_checks(name)) == 1:
            model.finish_run(name, "unhealthy" if name in model.bad_gpus else "healthy")
        if job and job.step.endswith("-evidence"):
            Model.end_job(model, name)
        elif job:
            # The site's Job may fail although it has restarted the machine.
            fails = job.runs_elsewhere and self.jobs_fail
            model.end_job(name, succeeded=not fails)
            if fails:
                model.wait(self.boot_delay)
            if "reset" not in job.step:
                self.restart_machine(name)
            if cures:
                self.recover(name, rebooted=False)

    def work_as_the_platform(self, name, cures):
        """It takes a request up at one call, and finishes at the next, whatever has happened meanwhile."""
        model, view = self.model, self.model.views[name]
        if view.node.platform.deleting:
            self.replace_machine(name)
        elif PLATFORMS_WORK in view.node.announcements:
            if view.spec.state is State.REPAIRING:
                model.failed_own_check.discard(name)
            self.restart_machine(name)
            model.label(name, REQUEST, None)
            self.announce(name, PLATFORMS_WORK, begins=False)
            if cures:
                self.recover(name, rebooted=False)
        elif REQUEST in view.node.labels and self.platform == "listens":
            self.announce(name, PLATFORMS_WORK, begins=True)

    def restart_machine(self, name):
        self.model.reboot(name)
        self.model.set_answering(name, True)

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
        model.catch_up()
        for name in self.newer:
            model.delete_record(name)
        for name in NODES:
            model.label(name, names.DRIVER_UPGRADE_LABEL, None)
        # Someone else's work, however long it lasts, keeps no slot among the nodes that are disrupted.
        model.wait(3 * HOUR)
        for name in NODES:
            if is_worked_on(model.views[name].node):
                assert not is_disrupted(model.spec(name)), "a drain's slot is stuck"
            self.let_someone_else_work(name, begins=False)
        # Idle tests never end. Each node is looked at once per agentTimeout, which the days below multiply.
        at_rest = {"tests": {}, "controller": {"agentTimeout": "1h"}}
        model.configure(**(self.values | at_rest), mode=model.settings.mode)
        # Left alone with whatever is wrong, every node comes to rest.
        self.work_until_at_rest(cures=False)
        model.wait(60 * HOUR)
        taken = len(model.done(actions.Save))
        model.wait(2 * HOUR)
        assert len(model.done(actions.Save)) == taken
        assert {model.state(name) for name in NODES} <= RESTING
        for name in NODES:
            view = model.views[name]
            if view.spec.incident is None or view.spec.incident.obstacle != "record":
                assert REQUEST not in view.node.labels, "a request was left standing"
            assert all(request.status.is_final for request in view.requests), "a request was never answered"
            if model.holds_in_effect(name) and not model.is_hands_off(view):
                assert name in model.held() or view.node.unverified, "a hold was never taken"
        # Once all is fixed, rebooted and no longer held by hand, every node returns, and no mark is left.
        for name in NODES:
            model.edit(name, pods=())
            model.label(name, names.MANAGED_LABEL, None)
            model.settle()
            model.set_answering(name, True)
            self.recover(name, rebooted=True)
            for hold in model.views[name].maintenances:
                model.cancel(name, hold.name)
        self.work_until_at_rest(cures=True)
        model.wait(25 * HOUR)
        for name in NODES:
            node = model.node(name)
            assert model.state(name) is State.HEALTHY
            assert model.views[name].check_pods == ()
            assert node.cordoned == (name in model.foreign)
            assert len(node.taints) == len(node.annotations) == (name in model.foreign)
            assert node.labels == {}


TestFleet = (Fleet if LONG else seed(6)(Fleet)).TestCase
TestFleet.settings = settings(
    max_examples=LONG or 25,
    stateful_step_count=40,
    deadline=None,
    database=None,
    phases=[Phase.generate],  # shrinking would take far longer than the search
    suppress_health_check=list(HealthCheck),
)


def play_with_a_platform(key):
    """Returns the methods that were launched, each with whether its node was silent."""
    choose, fleet = random.Random(key).choice, Fleet()
    platform = choose(["listens", "listens", "listens", "ignores"])
    fleet.start("repair", set(), {}, set(), set(), "auto", False, platform, from_outside=True, force=True)

    def outlast_repairs(name):
        for _ in range(4):
            fleet.model.fail(name, "reboot", code=f"Only{name}")
            fleet.let_the_nodes_work(cures=False, rounds=3)

    steps = (
        lambda name: fleet.hang_during_an_incident(
            name, choose([(), (), NODES[2:5]]), choose(["wait", "reboot", "powerCycle"])
        ),
        lambda name: fleet.leave_a_repair_with_the_platform(name, choose([0, 2 * HOUR, 6 * HOUR])),
        lambda name: fleet.let_the_nodes_work(cures=False, rounds=4),
        outlast_repairs,
        lambda name: fleet.answer_or_fall_silent(NODES, answers=True),
        lambda name: fleet.release(name, force=choose([False, True])),
        lambda name: fleet.crash(after=choose(range(8)), down=choose([0, HOUR])),
        lambda name: choose([fleet.cancel_a_hold, lambda name: fleet.hold(name, None, HOUR, False)])(name),
        lambda name: fleet.let_someone_else_work(name, begins=choose([False, False, True])),
        lambda name: (
            fleet.spoil_a_record(name, None) if choose([False, False, True]) else fleet.conflict({name})
        ),
    )
    for _ in range(15):
        choose(steps)(choose(NODES))
    fleet.teardown()
    return {(start.attempt.method, start.from_outside) for start in fleet.model.done(actions.StartRepair)}


def test_every_method_is_refereed_on_nodes_that_answer_and_on_silent_ones():
    """Few of Hypothesis's examples stay in the mode repair for long enough to reach the later steps."""
    launched = set().union(*map(play_with_a_platform, range(LONG // 10 or 4)))

    assert launched >= {("mark", False), ("mark", True), ("job", False), ("job", True), ("deleteNode", False)}


@pytest.mark.parametrize(("boot_delay", "cycles"), [(MINUTE, 1), (3 * HOUR, 2)])
def test_the_cap_is_refereed_when_jobs_fail_after_they_have_cycled_the_power(boot_delay, cycles):
    """A prompt boot shows that the step was carried out. After a late one, only the cap of two stops it."""
    fleet = Fleet()
    fleet.boot_delay = boot_delay
    fleet.start("repair", set(), {}, set(), set(), "auto", False, "listens", from_outside=True, force=True)
    for _ in range(3):
        fleet.fail_jobs_that_cycle_the_power("n5")

    assert len(fleet.model.power_cycles["n5"]) == cycles
