"""A fleet in memory for the pure planner. A node is decided only when it changed or asked to be woken."""

import itertools
import math
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

from gpugate.api import names
from gpugate.api.baselines import Baselines, new_entries
from gpugate.api.findings import Part, Verdict
from gpugate.api.history import History
from gpugate.api.names import Condition
from gpugate.api.operator_action import OperatorAction
from gpugate.api.report import DeviceUser, ReportedFinding
from gpugate.api.request import RequestSpec
from gpugate.api.result import CheckResult
from gpugate.api.stored import open_spec
from gpugate.config.root import Settings
from gpugate.kube.events import timestamp
from monitor.controller.cache.read_platform import read_platform
from monitor.controller.cache.snapshot import (
    GpuNode,
    Node,
    NodeCondition,
    NodeMaintenance,
    NodeSnapshot,
    Outcome,
    Owner,
    Pod,
    RepairWork,
    Request,
)
from monitor.controller.history.gpu_faults import note_gpu_faults, unresolved
from monitor.controller.node import actions, methods, seen
from monitor.controller.node.breaker import fault_key
from monitor.controller.node.eviction import Circumstances, Evict, objection
from monitor.controller.node.methods.base import Target
from monitor.controller.node.planner import Planner

GPU = "nvidia.com/gpu"
GPUS = tuple(f"GPU-{index}" for index in range(4))
MINUTE, HOUR = 60, 3600
UNVERIFIED = {"key": names.UNVERIFIED_TAINT, "effect": "NoSchedule"}


def patched(present, changes):
    return {key: value for key, value in {**present, **changes}.items() if value is not None}


def outcome(check, verdict, at, gpus=GPUS, **fields):
    result = CheckResult(check=check, verdict=verdict, gpus=gpus, **{"remedy": "reset", **fields})
    code = names.EXIT_UNHEALTHY if verdict == "unhealthy" else 0
    return Outcome(
        check, at, code, Verdict(verdict), result=result, tests_passed=tuple(result.tests_passed())
    )


def is_blocked(node):
    return node.has_taint(names.UNHEALTHY_TAINT) or (node.held and node.cordoned)


def as_json(node):
    """The Node as the API server has it, as far as a repair method and `read_platform` look."""
    metadata = {
        "labels": node.labels,
        "annotations": node.annotations,
        "finalizers": node.platform.finalizers,
    }
    if node.platform.deleting:
        metadata["deletionTimestamp"] = timestamp(0)
    conditions = [
        {
            "type": name,
            "status": state.status,
            "reason": state.reason,
            "lastTransitionTime": timestamp(state.since),
        }
        for name, state in node.conditions.items()
        if name not in names.AGENT_CONDITIONS
    ]
    return {"metadata": metadata, "spec": {"taints": node.taints}, "status": {"conditions": conditions}}


class Model:
    expects_errors = False

    def __init__(self, nodes=10, **values):
        self.now, self.serial = 1_000_000.0, itertools.count(1)
        self.views, self.taken, self.replacements, self.runs = {}, [], {}, {}
        self.dirty, self.wakes, self.protected, self.silent = set(), {}, set(), set()
        self.baselines = {}  # the data of the ConfigMap
        self.boards = {}  # by node, which set of GPUs it has. All sets have the same UUIDs
        self.histories = defaultdict(lambda: defaultdict(History))  # by board and node
        self.left_behind = {}  # by the name of a deleted Node, its GpuMaintenances and GpuRequests
        self.skew = {}  # by node, how far its clock is ahead
        self.pods_known, self.demand = True, False
        self.wait_began = self.wait_ends = self.now
        self.configure(**values)
        for index in range(nodes):
            self.add_node(f"n{index}")

    def configure(self, **values):
        self.settings = Settings.model_validate(values)
        self.restart()

    def restart(self):
        self.planner = Planner(self.settings, self.look)
        self.planner.fleet.replacements = dict(self.replacements)
        self.dirty, self.wakes = set(self.views), {}

    def start_cold(self):
        self.pods_known = False
        self.restart()

    def list_pods(self):
        self.pods_known = True
        self.dirty |= self.views.keys()

    def look(self, name):
        return self.with_heartbeat(name, self.views.get(name))

    def with_heartbeat(self, name, view):
        if view is None:
            return None
        histories = self.histories[self.boards[name]].values()
        faults = (fault for history in histories for fault in history.gpu_faults)
        view = replace(view, unresolved=unresolved(view.record.gpus, faults))
        if not self.pods_known:
            view = replace(view, pods=(), check_pods=(), pods_known=False, unresolved=None)
        if name in self.silent:
            return view
        record = replace(view.record, heartbeat=self.clock(name))
        return replace(view, heard=self.agent_answers_until(), record=record)

    def agent_answers_until(self):
        """Returns the time that the planner is given as a working agent's last heartbeat.

        The planner wakes each node one `agentTimeout` after that time, so a wait of days would cost
        hundreds of equal decisions. A time ahead spaces them out. The last one comes just before the
        wait ends, so a test still sees what a needless decision would do at that time.
        """
        spaced_out = self.now + 3 * (self.now - self.wait_began)
        latest = self.wait_ends - 1.5 * self.settings.controller.agent_timeout
        return max(self.now, min(spaced_out, latest))

    def clock(self, name):
        return self.now + self.skew.get(name, 0)

    def add_node(self, name, pool=None, **fields):
        conditions = {str(condition): NodeCondition("False") for condition in names.AGENT_CONDITIONS}
        fields = {"conditions": conditions, "allocatable": {GPU: len(GPUS)}, "gpu_resource": GPU, **fields}
        node = Node(name, f"uid-{next(self.serial)}", "1", self.settings.pool_for({"pool": pool}), **fields)
        record = GpuNode("record", "1", node.uid, boot_id="boot-0", gpus=GPUS, driver_released=True)
        self.views[name] = NodeSnapshot(
            node,
            record,
            heard=self.now,
            baselines=Baselines.read({"data": self.baselines}),
            **self.left_behind.pop(name, {}),
        )
        self.fit(name, next(self.serial))

    def fit(self, name, board):
        """Puts a set of GPUs into a node."""
        self.boards[name] = board
        self.dirty.add(name)

    def remove_node(self, name):
        view = self.views.pop(name)
        self.left_behind[name] = {"maintenances": view.maintenances, "requests": view.requests}
        self.dirty.add(name)

    def edit(self, name, **changes):
        self.views[name] = replace(self.views[name], **changes)
        self.dirty.add(name)

    def edit_node(self, name, **changes):
        node = replace(self.views[name].node, **changes)
        self.edit(name, node=replace(node, platform=read_platform(as_json(node), self.settings)))

    def edit_record(self, name, **changes):
        self.edit(name, record=replace(self.views[name].record, version=str(next(self.serial)), **changes))

    def edit_pod(self, pod, **changes):
        """With no changes, the pod is gone."""
        key = "check_pods" if pod.step else "pods"
        pods = getattr(self.views[pod.node], key)
        others = [other for other in pods if other.uid != pod.uid]
        edited = [replace(other, **changes) for other in pods if other.uid == pod.uid and changes]
        self.edit(pod.node, **{key: (*others, *edited)})

    # What agents, kubelets, users and operators do.

    def set_condition(self, name, condition, status):
        conditions = self.views[name].node.conditions
        if condition not in conditions or conditions[condition].status != status:
            self.now += 0.001
            self.edit_node(
                name, conditions={**conditions, str(condition): NodeCondition(status, self.clock(name))}
            )

    def fail(self, name, remedy="reboot", condition=Condition.XID, code="Broken", gpu=GPUS[0]):
        self.set_condition(name, condition, "True")
        self.now += 0.001
        finding = ReportedFinding(
            code=code,
            verdict="unhealthy",
            message="it broke",
            evidence="the log line",
            condition=condition,
            remedy=remedy,
            part=Part(uuid=gpu),
            since=self.clock(name),
            last_seen=self.clock(name),
        )
        others = [other for other in self.views[name].record.findings if other.key != finding.key]
        self.edit_record(name, findings=(*others, finding))

    def heat(self, name):
        self.fail(name, "wait", Condition.THERMAL, "Hot")

    def recover(self, name):
        for condition in names.AGENT_CONDITIONS:
            self.set_condition(name, condition, "False")
        self.edit_record(name, findings=())

    def reboot(self, name):
        self.edit_record(name, boot_id=f"boot-{next(self.serial)}")

    def set_answering(self, name, answers):
        """What Kubernetes says of the kubelet. Its times are the control plane's."""
        node = self.views[name].node
        if node.platform.silent == answers:
            ready = NodeCondition("True" if answers else "Unknown", self.now)
            self.edit_node(name, conditions={**node.conditions, "Ready": ready})

    def label(self, name, key, value):
        self.edit_node(name, labels=patched(self.views[name].node.labels, {key: value}))

    def hold(self, name, **fields):
        """Creates a GpuMaintenance, and returns its name. With a `start` it is a window."""
        self.now += 0.001
        uid = f"hold-{next(self.serial)}"
        fields = {
            key: float(int(value)) if key in ("start", "end") else value for key, value in fields.items()
        }
        maintenance = NodeMaintenance(uid, uid, name, self.now, "by ops: a hunch", **fields)
        self.edit(name, maintenances=(*self.views[name].maintenances, maintenance))
        return uid

    def cancel(self, name, hold):
        self.edit(name, maintenances=tuple(m for m in self.views[name].maintenances if m.name != hold))

    def request(self, name, action, **fields):
        """Creates a GpuRequest for what can be seen of the node now, and returns its name."""
        self.now += 0.001
        view, uid = self.views[name], f"request-{next(self.serial)}"
        as_seen = {"incident": seen.incident_of(view), "faults": seen.faults_of(view, self.settings)}
        fields = {"requested_by": "ops", "reason": "a hunch", **as_seen, **fields}
        request = Request(uid, uid, RequestSpec(node=name, action=action, **fields), self.now)
        self.edit(name, requests=(*view.requests, request))
        return uid

    def release(self, name, force=True, accept=True, **fields):
        view = self.views[name]
        begun = [m.name for m in view.maintenances if (m.start or 0) <= self.now]
        announced = [window.source for window in view.spec.maintenance if window.near and not window.uid]
        fields = {"maintenance": (*begun, *announced), "reason": "cable swapped", **fields}
        return self.request(name, "release", force=force, accept_hardware=accept, **fields)

    def resume(self, code):
        self.now += 0.001
        for name, view in self.views.items():
            self.edit(name, resumed={**view.resumed, fault_key(code): OperatorAction(at=self.now, by="ops")})

    def write_spec(self, name, text):
        spec, damage = open_spec(text)
        self.edit(name, spec=spec, damage=damage)
        self.edit_record(name)

    def damage(self, name, **changes):
        self.write_spec(name, self.views[name].spec.to_json() | changes)

    def delete_record(self, name):
        """The controller creates another, which the agent fills in."""
        self.write_spec(name, {})
        self.edit_record(name, created=self.now + 1)

    def pause(self, paused=True):
        for name in self.views:
            self.edit(name, pause=OperatorAction(by="ops") if paused else None)

    def add_pod(self, node, gpus=1, namespace="team", workload="train", **fields):
        name = f"pod-{next(self.serial)}"
        owner = Owner("apps/v1", "ReplicaSet", workload, workload) if workload else None
        fields = {"created": self.now - 5, "uses_gpus": bool(gpus), **fields}
        pod = Pod(namespace, name, name, node, owner=owner, gpus=((GPU, gpus),), **fields)
        self.edit(node, pods=(*self.views[node].pods, pod))
        return pod

    def place(self, pod, *gpus, **fields):
        """The agent tells which devices the pod has."""
        record = self.views[pod.node].record
        user = DeviceUser(uid=pod.uid, gpus=gpus, **fields)
        others = [other for other in record.users if other.uid != pod.uid]
        self.edit_record(pod.node, users=(*others, user), resets_alone=record.resets_alone is not False)
        return pod

    def claim(self, node, gpus=GPUS[:1], check=names.NCCL_LOOPBACK, code="", **pod):
        failure = outcome(check, "unhealthy", self.clock(node), gpus, code=code)
        return self.add_pod(node, max(1, len(gpus)), outcomes=(failure,), **pod)

    def end_pods(self, name):
        for pod in self.views[name].pods:
            if pod.deletion_deadline:
                self.edit_pod(pod)

    def unfinished_checks(self, name):
        return [pod for pod in self.views[name].check_pods if not pod.finished]

    def answer(self, name, verdict="healthy", gpus=GPUS, only=None, **fields):
        """Ends gpugate's pod. With `only`, which is a check or several, the other checks pass."""
        [pod] = self.unfinished_checks(name)
        only = (only,) if isinstance(only, str) else only or ()
        outcomes = tuple(
            outcome(check, verdict if check in only or not only else "healthy", self.now, gpus, **fields)
            for check in self.runs[pod.step].plan.checks
        )
        outcomes = tuple(
            ended._replace(not_run=bool(ended.result.not_run) and ended.check in only) for ended in outcomes
        )
        self.edit_pod(pod, finished=True, outcomes=outcomes)

    def end_job(self, name, succeeded=True):
        repairs = self.views[name].repairs
        self.edit(name, repairs=(*repairs[:-1], replace(repairs[-1], succeeded=succeeded)))

    # The controller.

    def turn(self, crash_after=math.inf):
        changed, self.dirty = self.dirty | {name for name, at in self.wakes.items() if at <= self.now}, set()
        self.wakes = {name: at for name, at in self.wakes.items() if at > self.now}
        changed |= self.planner.fleet.set_demand(self.demand)
        for view, decision in self.planner.plan(sorted(changed), self.now):
            assert decision.wake > self.now
            assert view.node.name not in self.planner.set_aside or view.damage or self.expects_errors
            refused = any(isinstance(action, Evict) for action in decision.actions)
            self.wakes[view.node.name] = min(decision.wake, self.now + MINUTE if refused else math.inf)
            for action in decision.actions:
                if (crash_after := crash_after - 1) < 0:
                    self.restart()
                    return
                if self.refuses(view, action):
                    break
                self.apply(view.node.name, action)
        assert not self.planner.errors
        if self.planner.fleet.take_affects_all():
            self.dirty |= self.views.keys()

    def refuses(self, seen, action):
        """Whether the API server would. This model's cache is never behind, so it never does."""
        return False

    def settle(self):
        for _ in range(40):
            self.turn()
            if not self.dirty:
                return
        raise AssertionError(f"the controller never comes to rest on {self.dirty}")

    def wait(self, seconds=0):
        end = self.now + seconds
        self.wait_began, self.wait_ends = self.now, end
        self.settle()
        while (wake := min(self.wakes.values(), default=math.inf)) <= end:
            self.now = max(self.now, wake)
            self.settle()
        self.now = end

    def apply(self, name, action):
        if isinstance(action, actions.Step):
            hash(action)  # as the writer does
        view = self.views[name]
        self.taken.append((name, action))
        match action:
            case actions.PatchNode(patch):
                self.patch_node(name, patch)
            case actions.SetConditions(conditions):
                self.edit_node(name, conditions={**view.node.conditions, **conditions})
            case actions.Save(spec):
                self.write_spec(name, spec.to_json())
                assert self.views[name].damage is None
                note_gpu_faults(
                    self.histories[self.boards[name]][name], view.record.gpus, spec, next(self.serial)
                )
            case actions.CountReplacement(step, at):
                self.replacements[step] = at
            case Evict(pod):
                assert not objection(action, Circumstances.of(view, pod, self.settings), self.settings)
                if pod.uid not in self.protected:
                    self.edit_pod(pod, deletion_deadline=self.now + 30)
            case actions.SetRequestStatus(_, uid, status):
                requests = (replace(r, status=status) if r.uid == uid else r for r in view.requests)
                self.edit(name, requests=tuple(requests))
            case actions.SetMaintenanceProgress(hold, progress):
                holds = (replace(m, progress=progress) if m.name == hold else m for m in view.maintenances)
                self.edit(name, maintenances=tuple(holds))
            case actions.ForceDelete(pod) | actions.StopChecks(pod):
                self.edit_pod(pod)
            case actions.RunChecks(step):
                self.runs[step] = action
                self.edit(
                    name,
                    check_pods=(
                        *view.check_pods,
                        Pod("gpugate", step, step, name, created=self.now, rdma=action.rdma, step=step),
                    ),
                )
            case actions.StartRepair():
                self.launch(name, action)
            case actions.WithdrawRepair(_, method):
                methods.BY_NAME[method].withdraw(self.target(name))
            case actions.RecordBaselines(node_type, tests, forget):
                changes = dict.fromkeys(forget) | new_entries(node_type, tests, self.now)
                self.baselines = patched(self.baselines, changes)
                for other in self.views:
                    self.edit(other, baselines=Baselines.read({"data": self.baselines}))
            case actions.Delete(path):
                self.edit(name, repairs=tuple(work for work in view.repairs if work.path != path))

    def patch_node(self, name, patch):
        metadata, spec, node = patch.get("metadata", {}), patch.get("spec", {}), self.views[name].node
        conditions = {
            new["type"]: NodeCondition(new["status"], self.now, new["reason"]) if "status" in new else None
            for new in patch.get("status", {}).get("conditions", ())
        }
        self.edit_node(
            name,
            labels=patched(node.labels, metadata.get("labels", {})),
            annotations=patched(node.annotations, metadata.get("annotations", {})),
            conditions=patched(node.conditions, conditions),
            taints=tuple(spec.get("taints", node.taints)),
            cordoned=bool(spec.get("unschedulable", node.cordoned)),
        )

    def target(self, name):
        view = self.views[name]
        api = SimpleNamespace(get=lambda path: as_json(view.node), now=lambda: self.now)
        return Target(
            api, self.settings, "gpugate", view, None, lambda patch: self.patch_node(name, patch), None
        )

    def launch(self, name, start):
        """A mark is written by its own method. For the others, this does what the API server would."""
        view, method = self.views[name], "" if start.only_evidence else start.attempt.method
        if method == "mark":
            step = self.settings.repair_step(start.attempt.repair, view.node.pool)
            methods.BY_NAME[method].launch(self.target(name), start, step)
        elif method == "deleteNode":
            self.edit_node(name, platform=view.node.platform._replace(deleting=True))
        else:
            work = RepairWork(start.step, start.step, name, start.step, runs_elsewhere=method == "job")
            self.edit(name, repairs=(*view.repairs, work))

    # What came of it. Each of these first lets the controller finish.

    def spec(self, name="n0"):
        self.settle()
        return self.views[name].spec

    def state(self, name="n0"):
        return self.spec(name).state

    def node(self, name="n0"):
        self.settle()
        return self.views[name].node

    def status(self, request=None, name="n0"):
        """The answer to a GpuRequest, by default to the latest."""
        self.settle()
        return [r.status for r in self.views[name].requests if request in (None, r.name)][-1]

    def phase(self, hold, name="n0"):
        self.settle()
        return next(m.progress.phase for m in self.views[name].maintenances if m.name == hold)

    def held(self):
        self.settle()
        return {name for name, view in self.views.items() if is_blocked(view.node)}

    def done(self, kind):
        self.settle()
        return [action for _, action in self.taken if isinstance(action, kind)]

    def evicted(self):
        return {eviction.pod.name for eviction in self.done(Evict)}

    def repairs(self):
        return [start.attempt.repair for start in self.done(actions.StartRepair)]

    def told(self, reason):
        published = [news.entry for news in self.done(actions.Publish)]
        return [event for event in (*published, *self.done(actions.EmitEvent)) if event.reason == reason]
