"""When a replica leaves its Service, and when it returns."""

from dataclasses import replace

import pytest

from gpugate.api import names
from gpugate.api.names import Condition
from gpugate.api.serving import Reason, ServingStatus, serving_status_of
from gpugate.config.root import Settings
from gpugate.hardware.codes import FAULT_CODES
from gpugate.hardware.kernel_log.judge import LogJudge
from gpugate.hardware.unusable import UNUSABLE, makes_gpu_unusable
from gpugate.kube.client import ApiError
from monitor.controller.node.context import Context
from monitor.controller.serving.guards import owners_objection
from monitor.controller.serving.plan import plan_for
from monitor.controller.serving.replica import Replica, read_replica
from tests.unit.controller.model import GPUS, HOUR, Model


class Tenant:
    """One replica. It takes on each plan, as the reconciler would write it."""

    def __init__(self, model, node="n0", gpu=GPUS[0], label="true"):
        self.model, self.pod = model, model.add_pod(node)
        if gpu:
            model.place(self.pod, gpu)
        self.replica = Replica(self.pod.uid, node, label, running_since=model.now - HOUR)

    def change(self, **changes):
        self.replica = replace(self.replica, **changes)

    def plan(self):
        model = self.model
        ctx = Context.of(model.look(self.pod.node), model.planner.fleet, model.settings, model.now)
        return plan_for(ctx, self.pod, self.replica).status

    def state(self):
        self.model.settle()
        old, new, label = self.replica.status, self.plan(), self.replica.label
        if new and new.is_out:
            label = "false"
        elif old and old.is_out and label == "false":
            label = "true"
        self.change(status=new, label=label)
        assert self.plan() == new
        return label, new and new.reason


SERVES, OUT = ("true", None), ("false", Reason.GPU_UNUSABLE)


def lose_gpu(model, node="n0"):
    model.fail(node, "reboot", Condition.DEVICE, "GpuLost")


def fall_off_the_bus(model, node="n0"):
    model.fail(node, "reboot", Condition.XID, "Xid79")


@pytest.mark.parametrize("mode", ["block", "drain", "repair"])
def test_only_the_replica_that_is_known_to_have_the_gpu_leaves(mode):
    model = Model(mode=mode)
    tenants = [Tenant(model), Tenant(model, gpu=GPUS[1]), Tenant(model, gpu=None), Tenant(model, "n1")]
    fall_off_the_bus(model)
    assert [tenant.state() for tenant in tenants] == [OUT, SERVES, SERVES, SERVES]


@pytest.mark.parametrize(
    ("remedy", "condition", "code", "gpu"),
    [
        ("wait", Condition.THERMAL, "ThermalSlowdown", GPUS[0]),
        ("wait", Condition.POWER, "PowerBrake", GPUS[0]),
        ("reboot", Condition.LINK, "PcieWidthReduced", GPUS[0]),
        ("reset", Condition.LINK, "NvLinkErrors", GPUS[0]),
        ("reset", Condition.MEMORY, "RowRemapPending", GPUS[0]),
        ("reset", Condition.XID, "Xid31", GPUS[0]),  # a site has made it a fault
        ("wait", Condition.XID, "Xid119", GPUS[0]),  # a site has made it milder
        ("reboot", Condition.RDMA_PORT, "PortDown", None),
        ("reboot", Condition.DEVICE, "NvmlHung", None),
        ("reboot", Condition.DEVICE, "GpuLost", None),
    ],
)
def test_a_gpu_that_still_works_or_a_fault_that_names_none_takes_no_replica_out(remedy, condition, code, gpu):
    model = Model()
    tenant = Tenant(model)
    model.fail("n0", remedy, condition, code, gpu)
    assert (tenant.state(), model.held()) == (SERVES, {"n0"})


def test_maintenance_and_a_pods_own_report_take_no_replica_out():
    model = Model(mode="drain")
    in_maintenance, reported = Tenant(model), Tenant(model, "n1")
    model.hold("n0", drain=True)
    model.claim("n1", code="GpuLost")
    assert (in_maintenance.state(), reported.state(), model.held()) == (SERVES, SERVES, {"n0", "n1"})


@pytest.mark.parametrize(("action", "is_unusable"), [(1, True), (2, True), (3, False), (4, False)])
def test_the_drivers_recovery_action_says_whether_running_work_can_go_on(action, is_unusable):
    line = f"NVRM: Xid (PCI:0000:18:00): 154, GPU recovery action changed from 0x0 (None) to 0x{action} (X)"
    (finding,) = LogJudge(Settings().agent.kernel_log).judge(line, 0)
    assert makes_gpu_unusable(finding.code, finding.remedy, finding.message) is is_unusable


def test_every_code_that_makes_a_gpu_unusable_exists():
    assert UNUSABLE - set(FAULT_CODES) == set()


def test_a_gpu_that_answers_again_brings_its_replica_back_but_an_unavailable_watch_does_not():
    model = Model()
    tenant = Tenant(model)
    lose_gpu(model)
    assert tenant.state() == OUT

    model.set_condition("n0", Condition.DEVICE, "Unknown")
    model.edit_record("n0", findings=(), users=())
    model.restart()
    assert tenant.state() == OUT

    model.recover("n0")
    assert tenant.state() == SERVES


def test_a_record_that_is_lost_puts_no_replica_back():
    model = Model()
    tenant = Tenant(model)
    lose_gpu(model)
    assert tenant.state() == OUT

    model.edit_record("n0", findings=(), users=())
    model.delete_record("n0")
    assert tenant.state() == OUT


@pytest.mark.parametrize("end", ["restart", "forced release", "label"])
def test_a_program_from_before_an_xid_stays_out_after_the_repair(end):
    model = Model()
    tenant = Tenant(model)
    lose_gpu(model)
    assert tenant.state() == OUT
    fall_off_the_bus(model)
    assert tenant.state() == OUT
    model.recover("n0")
    model.wait(60)
    assert tenant.state() == ("false", Reason.AWAITS_RESTART)

    match end:
        case "restart":
            tenant.change(running_since=model.now)
        case "forced release":
            model.release("n0")
        case "label":
            tenant.change(label="true")
    assert tenant.state() == SERVES


def test_a_restart_does_not_bring_a_replica_back_while_the_fault_lasts():
    model = Model()
    tenant = Tenant(model)
    fall_off_the_bus(model)
    assert tenant.state() == OUT
    tenant.change(running_since=model.now + 5)
    assert tenant.state() == OUT


@pytest.mark.parametrize("label", ["false", "True", ""])
def test_any_other_value_is_the_owners_own(label):
    model = Model()
    tenant = Tenant(model, label=label)
    lose_gpu(model)
    assert tenant.state() == (label, None)
    model.recover("n0")
    assert tenant.state() == (label, None)


def test_an_owner_who_sets_the_label_back_wins_and_then_owns_its_value():
    model = Model()
    tenant = Tenant(model)
    lose_gpu(model)
    assert tenant.state() == OUT

    tenant.change(label="true")
    assert tenant.state() == ("true", Reason.SET_BY_OWNER)
    tenant.change(label="false")
    model.recover("n0")
    assert tenant.state() == ("false", None)


@pytest.mark.parametrize("how", ["observe", "unmanaged"])
def test_where_gpugate_may_not_act_it_takes_no_replica_out_and_puts_its_own_back(how):
    model = Model()
    before = Tenant(model)
    fall_off_the_bus(model)
    assert before.state() == OUT

    if how == "observe":
        model.configure(mode="observe")
    else:
        model.label("n0", names.MANAGED_LABEL, "false")
    assert (before.state(), Tenant(model).state()) == (SERVES, SERVES)


def test_a_pause_takes_no_replica_out_and_keeps_none_out_for_longer():
    model = Model()
    before, during = Tenant(model), Tenant(model, "n1")
    lose_gpu(model)
    assert before.state() == OUT

    model.pause()
    lose_gpu(model, "n1")
    assert (before.state(), during.state()) == (OUT, SERVES)
    model.recover("n0")
    assert before.state() == SERVES
    model.pause(False)
    assert during.state() == OUT


def test_a_gpu_that_goes_missing_in_a_driver_upgrade_takes_no_replica_out():
    model = Model()
    tenant = Tenant(model)
    model.label("n0", names.DRIVER_UPGRADE_LABEL, "pod-restart-required")
    lose_gpu(model)
    assert tenant.state() == SERVES


def test_a_fault_that_trips_the_circuit_breaker_puts_the_replicas_back_until_it_is_resumed():
    model = Model(mode="drain")
    tenants = [Tenant(model, f"n{index}") for index in range(3)]
    fall_off_the_bus(model, "n0")
    assert tenants[0].state() == OUT

    for node in ("n1", "n2"):
        fall_off_the_bus(model, node)
    assert tenants[2].plan() is None  # the circuit breaker has yet to be asked
    assert [tenant.state() for tenant in tenants] == [("true", Reason.WIDESPREAD)] * 3

    model.resume("Xid79")
    assert [tenant.state() for tenant in tenants] == [OUT] * 3


def pod(**metadata):
    labels = {"app": "model", names.SERVING_LABEL: "true"}
    containers = [{"name": "model", "resources": {"limits": {"nvidia.com/gpu": "1"}}}, {"name": "proxy"}]
    return {
        "metadata": {"namespace": "team", "name": "model", "uid": "uid", "labels": labels, **metadata},
        "spec": {"nodeName": "n0", "containers": containers},
        "status": {"phase": "Running"},
    }


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{",
        "[]",
        '{"uid": "uid"}',
        "[" * 5000,
        ServingStatus(uid="other", reason="GpuUnusable", code="X", since=1).encode(),
    ],
)
def test_an_annotation_that_is_damaged_or_another_pods_is_not_gpugates(text):
    assert serving_status_of(pod(annotations={names.SERVING_ANNOTATION: text})) is None


def test_only_the_containers_with_gpus_must_restart():
    def running(name, year):
        return {"name": name, "state": {"running": {"startedAt": f"{year}-01-01T00:00:00Z"}}}

    found = pod() | {"status": {"containerStatuses": [running("proxy", 1970), running("model", 1971)]}}
    assert read_replica(found, Settings().resource_names).running_since == 365 * 86400


class OwnerApi:
    """An API server with one owner, which may be an error, and no Service."""

    def __init__(self, owner):
        self.owner, self.asked = owner, []

    def find(self, path):
        self.asked.append(path)
        if isinstance(self.owner, ApiError):
            raise self.owner
        return self.owner

    def items(self, path):
        return []


def owned(kind="StatefulSet", version="apps/v1"):
    owner = {"apiVersion": version, "kind": kind, "name": "model", "uid": "owner", "controller": True}
    return pod(ownerReferences=[owner])


def rule(operator, *values):
    return {"matchExpressions": [{"key": names.SERVING_LABEL, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("selector", "reason"),
    [
        ({"matchLabels": {"app": "model"}}, None),
        ({"matchLabels": {names.SERVING_LABEL: "true"}}, Reason.IN_SELECTOR),
        ({names.SERVING_LABEL: "true"}, Reason.IN_SELECTOR),
        (rule("In", "true"), Reason.IN_SELECTOR),
        (rule("NotIn", "false"), Reason.IN_SELECTOR),
        (rule("In", "true", "false"), None),
        (rule("Exists"), None),
        (None, None),
    ],
)
def test_the_label_stays_if_the_owner_would_let_the_pod_go(selector, reason):
    objection = owners_objection(OwnerApi({"spec": {"selector": selector}}), owned())
    assert (objection and objection.reason) is reason


def test_an_owner_that_cannot_be_read_keeps_the_label_and_an_outage_is_retried():
    for answer in (None, ApiError(403, "forbidden")):
        assert owners_objection(OwnerApi(answer), owned()).reason is Reason.OWNER_UNREADABLE
    with pytest.raises(ApiError):
        owners_objection(OwnerApi(ApiError(503, "unavailable")), owned())


@pytest.mark.parametrize("owner", [{"kind": "../Secret"}, {"version": "../v1"}, {"version": "apps/.."}])
def test_an_owner_with_a_strange_kind_is_never_asked_for(owner):
    api = OwnerApi({})
    assert (owners_objection(api, owned(**owner)).reason, api.asked) == (
        Reason.OWNER_UNREADABLE,
        [],
    )
