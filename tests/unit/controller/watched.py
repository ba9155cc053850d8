"""The model with all that goes wrong around a real controller, and a referee who knows the truth.

The referee states its own rules. It imports none of the product's.
"""

import math
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise

from gpugate.api import names
from gpugate.api.names import Condition, State
from monitor.controller.node import actions
from monitor.controller.node.eviction import Evict
from tests.unit.controller.model import GPUS, HOUR, MINUTE, Model, is_blocked

NODES = [f"n{index}" for index in range(6)]
POOL = set(NODES[:3])
FOREIGN_TAINT = {"key": "example.com/maintenance", "effect": "NoSchedule"}
VALUES = {
    "budgets": {"held": 4, "disrupted": 2, "disruptedPerHour": 4},
    "pools": [{"name": "a", "selector": {"pool": "a"}, "budgets": {"held": "70%", "disrupted": "1%"}}],
    "quarantine": {"cordon": True},
    "repair": {"replace": {"command": ["replace"], "perHour": 1}},
}
REQUEST, PLATFORM_TAINT, FINALIZER = (f"platform.example/{name}" for name in ("repair", "at-work", "machine"))
# These take the place of the Jobs on the node, but for the reset.
BY_PLATFORM = {
    "reboot": {"mark": {"key": REQUEST, "value": "reboot"}, "timeout": "5h"},
    "powerCycle": {"job": {"command": ["cycle"]}},
    "replace": {"deleteNode": {"finalizer": FINALIZER}, "perHour": 1},
}
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
LOOPBACK = names.NCCL_LOOPBACK
LOCAL, OVER_RDMA = (f"{LOOPBACK}.256mib.4gpu.{path}.pod" for path in ("local", "rdma"))
# The ways in which a run can end with no failure, and still prove nothing about GPU-0 or the adapters.
EMPTY_PASSES = {
    "other GPUs": {"gpus": GPUS[1:], "passed": (LOCAL, OVER_RDMA)},
    "no CUDA": {"verdict": "inconclusive", "only": LOOPBACK, "code": "SharedGpu", "not_run": True},
    "no traffic": {"verdict": "inconclusive", "only": LOOPBACK, "code": "RdmaNotTested", "passed": (LOCAL,)},
}
DESTRUCTIVE = Evict | actions.ForceDelete | actions.StartRepair


def is_harmed_by(repair, pod):
    gone = pod.daemon_or_mirror or pod.deletion_deadline or pod.finished
    return not gone and (pod.uses_gpus or repair.attempt.repair != "reset")


def is_worked_on(node):
    return any(mark.when == "underWay" and mark.source != PLATFORM_TAINT for mark in node.announcements)


def is_disrupted(spec):
    if spec.state is State.REPAIRING:
        return not spec.incident.attempts[-1].left_disruption_budget
    return spec.state is State.DRAINING or bool(spec.incident and spec.incident.evicting)


class Unreliable(Model):
    """Its cache can lag, and its writes can conflict. It refuses what the API or the executor would."""

    def __init__(self):
        self.stale, self.stale_pods, self.conflicts, self.in_vain = {}, {}, set(), set()
        super().__init__(0, **VALUES)

    def look(self, name):
        view = self.stale.get(name) or self.views.get(name)
        if view and name in self.stale_pods:
            view = replace(view, pods=self.stale_pods[name])
        return self.with_heartbeat(name, view)

    def catch_up(self):
        self.dirty |= (self.stale.keys() | self.stale_pods.keys()) & self.views.keys()
        self.stale, self.stale_pods, self.in_vain = {}, {}, set()

    def restart(self):
        self.catch_up()
        super().restart()

    def remove_node(self, name):
        self.catch_up()
        super().remove_node(name)

    def settle(self):
        """A node whose cache is behind gets no news, so nothing wakes it."""
        for _ in range(40):
            self.turn()
            self.dirty -= self.stale.keys() | self.in_vain
            if not self.dirty:
                return
        raise AssertionError(f"the controller never comes to rest on {self.dirty}")

    def refuses(self, seen, action):
        name = seen.node.name
        live = self.views[name]
        if name in self.conflicts and isinstance(action, actions.Save | actions.PatchNode):
            self.conflicts.remove(name)
            self.edit_record(name)
            return True
        if (
            name in self.stale
            and (live != self.stale[name])
            and not isinstance(action, actions.Publish | actions.EmitEvent)
        ):
            return True
        if name in self.stale_pods and isinstance(action, actions.Step):
            self.in_vain.add(name)
        if isinstance(action, actions.StartRepair) and name in self.stale_pods:
            return any(is_harmed_by(action, pod) for pod in live.pods if pod.uid not in action.spared)
        return False


class Watched(Unreliable):
    """Checks every action at the moment that it is taken, against what is really wrong with the node."""

    def __init__(self):
        super().__init__()
        self.bad_gpus = set()  # nodes with a fault that only a check finds
        self.failed_own_check = set()  # since a repair last finished on the node
        self.needs_pass = set()  # it has had a permanent fault, or failed its own check, since it last passed
        self.proven = set()  # its hold has had a cause other than a report
        self.untested = defaultdict(
            dict
        )  # by node and pod, when gpugate took on a report that it has not retested
        self.may_lift = set()
        self.foreign = set()
        self.launched, self.drained_at = Counter(), {}
        self.holds = {}  # by name, the GpuMaintenances that no operator and no reboot may have ended
        self.beyond_budget = set()  # an operator's request has held it, which no budget bounds
        self.may_drain = set()  # an operator has asked for its drain
        self.seen_by_operator = defaultdict(set)  # the faults that they could see when they made a request
        self.gpus_of = {}  # by pod
        self.launched_at = {}  # by step
        self.power_cycles = defaultdict(list)  # by node, when each one that took place was asked for

    def hold(self, name, **fields):
        hold = super().hold(name, **fields)
        self.holds[hold] = self.views[name].maintenances[-1]
        self.beyond_budget.add(name)
        if fields.get("drain"):
            self.may_drain.add(name)
        return hold

    def cancel(self, name, hold):
        self.holds.pop(hold, None)
        super().cancel(name, hold)

    def holds_in_effect(self, name):
        own = (hold for hold in self.holds.values() if hold.node == name)
        return [hold for hold in own if (hold.start or 0) <= self.now < (hold.end or math.inf)]

    def request(self, name, action, **fields):
        self.seen_by_operator[name] |= self.faults_on(name) | self.failed_checks_on(self.views[name])
        for hold in self.holds_in_effect(name) if action == "release" else ():
            del self.holds[hold.name]
        return super().request(name, action, **fields)

    def faults_on(self, name):
        return {(finding.key, finding.last_seen) for finding in self.views[name].record.findings}

    def failed_checks_on(self, view):
        checks = view.spec.incident.checks if view.spec.incident else ()
        return {(check.code, check.since) for check in checks if check.confirmed and check.cleared is None}

    def reboot(self, name):
        """A reboot near its start may end a window that has no end."""
        for hold in list(self.holds.values()):
            if hold.node == name and hold.start and not hold.end and self.now >= hold.start - 2 * HOUR:
                del self.holds[hold.name]
        super().reboot(name)

    def place(self, pod, *gpus):
        self.gpus_of[pod.uid] = set(gpus)
        return super().place(pod, *gpus)

    def remove_node(self, name):
        super().remove_node(name)
        for known in (self.bad_gpus, self.needs_pass, self.proven, self.may_lift):
            known.discard(name)
        self.untested.pop(name, None)
        self.power_cycles.pop(name, None)
        self.drained_at.pop(name, None)

    def write_spec(self, name, text):
        super().write_spec(name, text)
        if self.views[name].spec.disrupted_at is None:  # a lost record takes its slot in that budget along
            self.drained_at.pop(name, None)

    def apply(self, name, action):
        view = self.views[name]
        if isinstance(action, DESTRUCTIVE):
            assert view.pause is None
            assert view.node.labels.get(names.MANAGED_LABEL) != "false"
            stuck = isinstance(action, Evict) and action.pod.failure and view.spec.reason == "BudgetSpent"
            assert not is_worked_on(view.node)
            assert stuck or is_blocked(view.node)
        if isinstance(action, Evict | actions.ForceDelete):
            assert not action.pod.daemon_or_mirror
            may_leave = (
                action.pod.unstarted or self.settings.mode in ("drain", "repair") or name in self.may_drain
            )
            assert action.pod.failure or (may_leave and (view.spec.incident.failures or view.maintenances))
        if isinstance(action, actions.StartRepair):
            self.check_repair(name, view, action)
        if isinstance(action, actions.ForceDelete):
            assert not view.node.platform.silent, "its machine may still be running"
        if isinstance(action, actions.RunChecks):
            assert names.DRIVER_UPGRADE_LABEL not in view.node.labels
        if isinstance(action, actions.Save):
            assert not (view.damage and view.damage.newer)
            self.check_save(name, view, action.spec)
        super().apply(name, action)
        if view.node.held and not self.views[name].node.held:
            assert name in self.may_lift or self.is_release_forced(view)
            assert not self.holds_in_effect(name) or self.is_hands_off(view), "operator overruled"
        if self.views[name].node.held and not view.node.held:
            self.check_room(name)
        self.check_fleet()

    def is_hands_off(self, view):
        return self.settings.mode == "observe" or view.node.labels.get(names.MANAGED_LABEL) == "false"

    def is_release_forced(self, view):
        """Says whether the node may go free untested, because of the mode or of a forced release."""
        forced = [r for r in view.requests if r.spec.action == "release" and r.spec.force]
        if view.damage and view.damage.newer:  # the answer is written first, as there is no record
            return self.is_hands_off(view) or any(r.status.phase == "Done" for r in forced)
        return self.is_hands_off(view) or any(r.status.phase == "Pending" for r in forced)

    def check_requests(self, name, view, spec):
        """No request affects a fault that came after it."""
        by_operator = (ack for ack in spec.acknowledged if ack.waived or ack.mended or ack.accepted)
        waived = {(ack.key, ack.through) for ack in by_operator}
        assert waived <= self.seen_by_operator[name], "a fault was waived unseen"
        if spec.reason == "Released" and view.spec.incident:
            assert self.is_release_forced(view), "released by force with no such request"
            assert self.failed_checks_on(view) <= self.seen_by_operator[name], "a check was waived unseen"
        if spec.ack and spec.ack != view.spec.ack:
            seen = {key for key, _ in self.seen_by_operator[name]}
            assert {key for key, _ in self.faults_on(name)} <= seen, "a fault was acknowledged unseen"

    def check_save(self, name, view, spec):
        incident, before = spec.incident, view.spec.incident
        self.check_requests(name, view, spec)
        if spec.state is State.REPAIRING and (attempt := incident.attempts[-1]).left_disruption_budget:
            assert attempt.method != "command" and self.now >= attempt.at + HOUR, "a slot was given up early"
        if spec.state is State.NEEDS_HUMAN and all(cause.kind == "maintenance" for cause in incident.causes):
            assert spec.reason in ("VerifyOverdue", "UpgradeOverdue"), "maintenance itself needs a human"
        if is_disrupted(spec) and not is_disrupted(view.spec):
            self.drained_at[name] = self.now
        if incident and incident.held_since is not None:
            self.may_lift.discard(name)
            for report in incident.reports:
                if not (before and any(check.pod_uid == report.pod_uid for check in before.checks)):
                    self.untested[name].setdefault(report.pod_uid, self.now)
            if incident.failures:
                self.proven.add(name)
            known = {fault.key for fault in before.faults} if before else set()
            permanent = (fault for fault in incident.faults if fault.remedy != "wait")
            if any(fault.key not in known for fault in permanent):
                self.needs_pass.add(name)
        elif before and before.held_since is not None:
            if not self.is_release_forced(view):
                self.check_release(name, view, spec)
            self.may_lift.add(name)
            for known in (self.needs_pass, self.proven):
                known.discard(name)
            self.untested.pop(name, None)

    def check_release(self, name, view, spec):
        """No hold ends without a test or a recovery, and every report that was taken on has been retested.

        A hold on reports alone has two more ends, without which a forger could keep nodes at will.
        """
        raised = [
            condition
            for condition in names.AGENT_CONDITIONS
            if view.node.conditions[condition].status == "True"
        ]
        if spec.reason == "BudgetSpent":
            assert name not in self.proven
        else:
            assert name not in self.needs_pass
            assert set(raised) <= {waiver.condition for waiver in view.spec.waivers}
            assert all(self.now >= since + 15 * MINUTE for since in self.untested[name].values())

    def finish_run(self, name, how):
        """Ends gpugate's pod as `healthy`, as `unhealthy`, or in one of the `EMPTY_PASSES`."""
        [pod] = self.unfinished_checks(name)
        run, plan = self.views[name].spec.run, self.runs[pod.step].plan
        # These two are passes after all, where `compute` does the CUDA work or there is no adapter.
        if (how == "no CUDA" and names.COMPUTE in plan.checks) or (how == "no traffic" and not pod.rdma):
            how = "healthy"
        if run and run.step == pod.step and run.ended is None:
            if how == "unhealthy":
                self.failed_own_check.add(name)
                if names.DRIVER_UPGRADE_LABEL not in self.views[name].node.labels:
                    self.needs_pass.add(name)
            elif how == "healthy":
                self.needs_pass.discard(name)
            if how in ("healthy", "unhealthy", "no traffic"):
                self.untested[name] = {uid: at for uid, at in self.untested[name].items() if at > run.started}
        passed = (LOCAL, OVER_RDMA) if pod.rdma else (LOCAL,)
        self.answer(name, **EMPTY_PASSES.get(how, {"verdict": how, "passed": passed}))

    def end_job(self, name, succeeded=True):
        view = self.views[name]
        if view.spec.state is State.REPAIRING and succeeded:
            self.failed_own_check.discard(name)
        if "powercycle" in view.repairs[-1].step:
            self.power_cycles[name].append(self.launched_at[view.repairs[-1].step])
        super().end_job(name, succeeded)

    def damage(self, name, **fields):
        self.power_cycles.pop(name, None)  # the record is all that remembers them
        super().damage(name, **fields)

    def delete_record(self, name):
        self.power_cycles.pop(name, None)
        super().delete_record(name)

    def check_repair(self, name, view, action):
        assert self.settings.mode == "repair"
        assert names.DRIVER_UPGRADE_LABEL not in view.node.labels
        # Judged by what happened to the node, never by the controller's own record of it.
        assert (
            name in self.failed_own_check
            or any(
                finding.remedy in ("reset", "reboot", "powerCycle", "replace")
                for finding in view.record.findings
            )
            or view.node.conditions[Condition.XID].status == "Unknown"
            or (view.node.platform.silent and name in self.proven)
        )
        if view.node.platform.silent and action.attempt.method != "command":
            self.check_repair_from_outside(name, view.node.platform.silent_since)
        if action.attempt.method == "deleteNode":
            assert FINALIZER in view.node.platform.finalizers
        assert not self.holds_in_effect(name), "a repair during maintenance"
        for pod in view.pods:
            elsewhere = pod.uid in self.gpus_of and self.gpus_of[pod.uid].isdisjoint(
                action.attempt.gpus or GPUS
            )
            assert not is_harmed_by(action, pod) or (elsewhere and action.attempt.repair == "reset")
        if action.attempt.repair == "powerCycle" and not action.only_evidence:
            since = self.now - self.settings.quarantine.relapse_window
            earlier = sum(at > since for at in self.power_cycles[name])
            assert earlier < self.settings.repair.power_cycle.cap, "a power cycle beyond the cap"
        self.launched_at[action.step] = action.attempt.at
        self.launched[action.step] += 1
        assert self.launched[action.step] == 1

    def check_repair_from_outside(self, name, since):
        """The site has asked for it, the node has had its time, and no network fault explains its silence."""
        assert self.settings.repair.unresponsive.enabled
        assert self.now >= since + 10 * MINUTE
        bystanders = [
            other
            for other, view in self.views.items()
            if view.node.platform.silent_since == since
            and view.spec.state is State.HEALTHY
            and not (view.maintenances or view.damage or self.is_hands_off(view) or other in self.stale)
        ]
        assert len(bystanders) < 2, "a repair in the middle of a network fault"

    def check_room(self, name):
        """A hold begins only where the budgets have room. Holds on reports keep no failure waiting."""
        if name in self.beyond_budget:
            return
        others = {other for other, view in self.views.items() if view.node.held} - self.beyond_budget - {name}
        if self.views[name].node.labels[names.HELD_LABEL] != "Suspect":
            others &= self.proven
        assert len(others) < 4
        assert name not in POOL or len(others & POOL) < 2

    def check_fleet(self):
        busy = {name for name, view in self.views.items() if is_disrupted(view.spec)}
        assert len(busy) <= 2
        assert len(busy & POOL) <= 1
        assert sum(self.now < at + HOUR for at in self.drained_at.values()) <= 4
        times = sorted(self.replacements.values())
        assert all(later - earlier >= HOUR for earlier, later in pairwise(times))
        for name in self.foreign:
            node = self.views[name].node
            assert node.cordoned
            assert FOREIGN_TAINT in node.taints
            assert node.annotations[SCALE_DOWN_DISABLED] == "theirs"
